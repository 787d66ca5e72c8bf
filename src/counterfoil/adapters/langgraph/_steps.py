"""One request of a graph to its model. A graph has no hook around a whole run, so each step stands alone."""

import uuid
from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage

from counterfoil.adapters._binding import OwnTools
from counterfoil.adapters._messages import Entry, Reader
from counterfoil.adapters._turn import Turn
from counterfoil.adapters.langgraph import _messages as messages
from counterfoil.adapters.langgraph import _values as values


class Step:
    """`recorded` is the response that this history has had before. `removals` mend the graph's state."""

    def __init__(self, turn: Turn, tools: OwnTools, history: Sequence[BaseMessage]) -> None:
        self._turn, self.tools = turn, tools
        self._read = Reader(messages.read)
        entries = self._read(history)
        kept = entries[: _without_a_second_start(turn, entries)]
        self._repeats = [entry.native for entry in entries[len(kept) :]]
        self.recorded: ModelResponse[Any] | None = None
        if (native := turn.recorded_reply(kept)) is not None:
            self.recorded = ModelResponse(**values.load(native))
            self._end_if_final(self.recorded)
        # A reply that is given again has its old id, and so takes its old place.
        again = [message.id for message in self.recorded.result] if self.recorded else []
        self.removals = [RemoveMessage(m.id) for m in self._repeats if m.id and m.id not in again]

    def request(self, given: Sequence[BaseMessage]) -> list[Any]:
        wanted = [message for message in given if not any(message is repeat for repeat in self._repeats)]
        return messages.write(self._turn.request(self._read(wanted)))

    def definitions(self, beside: Sequence[Any]) -> list[dict[str, Any]]:
        taken = [getattr(tool, "name", getattr(tool, "__name__", "")) for tool in beside]
        return [
            {"type": "function", "function": {"name": name, "description": text, "parameters": schema}}
            for name, text, schema in self.tools.beside(taken)
        ]

    def replied(self, response: ModelResponse[Any]) -> None:
        for message in response.result:
            message.id = message.id or str(uuid.uuid4())
        reply = next(message for message in response.result if isinstance(message, AIMessage))
        self._turn.replied(messages.entry_of(reply), values.dump(vars(response)), messages.usage_of(reply))
        self._end_if_final(response)

    def _end_if_final(self, response: ModelResponse[Any]) -> None:
        if response.structured_response is not None or (self._turn.reply and self._turn.reply.is_final):
            self._turn.end(messages.read(response.result))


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
    last = max(at for at, entry in enumerate(entries) if entry.role != "tool")
    results = len(entries) - last - 1
    return last if results < len(entries[last].message.get("tool_calls", ())) else len(entries)
