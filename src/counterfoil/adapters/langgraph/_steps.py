"""One request of a graph to its model. A graph has no hook around a whole run, so each step stands alone."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage
from langchain_core.runnables import ensure_config

from counterfoil.adapters._binding import OwnTools
from counterfoil.adapters._errands import Errand
from counterfoil.adapters._messages import Agent, Entry, tool
from counterfoil.adapters._prefix import Converter
from counterfoil.adapters._seats import Seat
from counterfoil.adapters._turn import Turn
from counterfoil.adapters.langgraph import _messages as messages
from counterfoil.adapters.langgraph import _values as values
from counterfoil.adapters.langgraph._stops import Streamed, listener, stop_of

CHILD = "counterfoil_child"  # in a reply's metadata: the child session in which its run is recorded
_GIVEN = "the last reply that this process has given, and to which run"


class Step:
    """`recorded` is the response that this history has had before. `repairs` mend the graph's state.

    A run with no new message is `supplied` with those that its state lacks.
    """

    def __init__(self, seat: Seat, tools: OwnTools, history: Sequence[BaseMessage], agent: Agent) -> None:
        self._turn = turn = seat.turn()
        self._child, self._streamed = seat.child, Streamed()
        own = tools.beside(list(agent.tool_names))
        self.definitions = [
            {"type": "function", "function": {"name": name, "description": text, "parameters": schema}}
            for name, text, schema in own
        ]
        self._agent = _kept(turn, replace(agent, tools=[*agent.tools, *(tool(*each) for each in own)]))
        entries = turn.kept("read the state", lambda: Converter(messages.read))(history)
        self.supplied = [_named(message) for message in messages.write(turn.missing(entries, agent.name))]
        entries += messages.read(self.supplied)
        end = min(_without_a_second_start(turn, entries), _without_calls_cut_off(turn, entries))
        kept, self._repeats = entries, list[BaseMessage]()
        if end < len(entries):  # the guesses among them go too
            whole = [*history, *self.supplied]
            places = [at for at, message in enumerate(whole) if messages.read([message])]
            kept, self._repeats = entries[:end], whole[places[end] :]
        self.recorded: ModelResponse[Any] | None = None
        native = turn.recorded_reply(kept, self._agent)
        if isinstance(native, Errand):
            self.recorded = ModelResponse([_named(message) for message in messages.write([native.entry])])
            self.recorded.result[0].response_metadata[CHILD] = self._child
        elif native is not None:
            self.recorded = ModelResponse(**values.load(native))
            self._note_given(self.recorded)
        # A reply that is given again has its old id, and so takes its old place.
        again = [message.id for message in self.recorded.result] if self.recorded else []
        self.repairs: list[BaseMessage] = [
            RemoveMessage(m.id) for m in self._repeats if m.id and m.id not in again
        ]
        self._kept = kept
        if self.recorded:
            self._stub()

    def _stub(self) -> None:
        """Only a state that knows its messages by their ids can have one replaced."""
        self.repairs += [message for message in messages.write(self._turn.stubbed(self._kept)) if message.id]

    def request(self, given: Sequence[BaseMessage]) -> list[Any]:
        if self._repeats:
            given = [message for message in given if not any(message is repeat for repeat in self._repeats)]
        given = [*given, *self.supplied] if self.supplied else given
        read = self._turn.kept("read the request", lambda: Converter(messages.read))
        write = self._turn.kept("write the request", lambda: Converter(messages.write))
        return write(self._turn.request(read(given), self._agent))

    @contextmanager
    def listening(self) -> Iterator[None]:
        """The model is asked within this."""
        token = listener.set(self._streamed)
        try:
            yield
        finally:
            listener.reset(token)

    def replied(self, response: ModelResponse[Any], tools: Sequence[Any]) -> None:
        for message in response.result:
            _named(message)
        reply = next(message for message in response.result if isinstance(message, AIMessage))
        if self._child:
            reply.response_metadata[CHILD] = self._child
        entry, native = messages.entry_of(reply), values.dump(vars(response))
        model = reply.response_metadata.get("model_name") or reply.response_metadata.get("model")
        model = model or self._agent.model
        stop = stop_of(reply, self._streamed, tools)
        self._turn.replied(entry, native, messages.usage_of(reply), stop, model)
        self._stub()
        self._note_given(response)

    def _note_given(self, response: ModelResponse[Any]) -> None:
        self._turn.kept(_GIVEN, dict[str, object]).update(reply=self._turn.reply, run=_this_run())
        if response.structured_response is not None or (self._turn.reply and self._turn.reply.is_final):
            self._turn.end(messages.read(response.result))


def _kept(turn: Turn, agent: Agent) -> Agent:
    """The last step's, if it is the same, whose digests are known."""
    last = turn.kept("the agent", lambda: [agent])
    if (known := last[0]) == agent:
        return known
    last[0] = agent
    return agent


def _named(message: BaseMessage) -> BaseMessage:
    message.id = message.id or str(uuid.uuid4())
    return message


def _this_run() -> object:
    """The step at which a run must stop differs for each run on a thread."""
    return getattr(ensure_config()["configurable"].get("__pregel_scratchpad"), "stop", None)


def _without_calls_cut_off(turn: Turn, entries: list[Entry]) -> int:
    """Given no new message, a graph starts at its model and forgets the calls that it had still to make."""
    end = _before_unanswered(entries) if any(entry.role != "tool" for entry in entries) else len(entries)
    if end == len(entries):
        return end
    reply = turn.named(entries[end].id)
    is_routed_past = turn.kept(_GIVEN, dict[str, object]) == {"reply": reply, "run": _this_run()}
    with turn.record() as record:
        is_open = reply is not None and reply is record.open_reply and reply.native is not None
    return end if is_open and not is_routed_past else len(entries)


def _without_a_second_start(turn: Turn, entries: list[Entry]) -> int:
    """How many of a thread's messages to keep.

    Given its input again after a kill, a graph appends that to its checkpoint and forgets the calls that it
    had still to make. So the input goes, and so does the reply that asked for them, to be given again.
    """
    for end in reversed(range(1, len(entries))):
        if entries[end].role != "user":
            break
        if turn.cut_off_at(entries[:end], entries[end:]) is not None:
            end = _without_a_second_start(turn, entries[:end])  # it may have been killed more than once
            return _before_unanswered(entries[:end])
    return len(entries)


def _before_unanswered(entries: list[Entry]) -> int:
    last = next(at for at in reversed(range(len(entries))) if entries[at].role != "tool")
    results = len(entries) - last - 1
    return last if results < len(entries[last].message.get("tool_calls", ())) else len(entries)
