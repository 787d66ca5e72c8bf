"""A framework's request, brought in line with the session's view. No I/O happens here.

The framework chooses what to send, and its filters stand. Counterfoil shortens what the session has pruned,
answers what has no answer, and adds what the framework never saved.
"""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import msgspec

from counterfoil import Policy
from counterfoil.adapters._messages import Content, Entry, Message, calls_in, media_in, result, text_of, user
from counterfoil.adapters._prefix import catch_up
from counterfoil.adapters._record import Ask, Node, Record
from counterfoil.adapters._sight import Sight
from counterfoil.formats.alternation import MODELS_FILLER, fillers
from counterfoil.formats.chat import OpenAIChat

NOT_SHOWN = "[The framework handled this call, and did not show its result to the model.]"

_REDONE = "[This call had not happened, so it was run again. It has ended.]"


@dataclass
class _Round:
    """A reply and its results as the view shows them."""

    reply: Message
    results: dict[str, Content] = field(default_factory=dict)


class _Done(NamedTuple):
    """How far the work had come after a message and its results."""

    given: int = 0
    sent: int = 0
    reach: int = 0  # the last position that it drew on
    is_past_summary: bool = False


@dataclass
class LastRequest:
    """The next one mostly begins as this did."""

    sight: Sight | None = None
    given: list[Entry] = field(default_factory=list)
    nodes: list[Node | None] = field(default_factory=list)
    sent: list[Entry] = field(default_factory=list)
    sources: list[Node | None] = field(default_factory=list)  # of each entry that was sent
    steps: list[_Done] = field(default_factory=lambda: [_Done()])


class Request:
    """`nodes` are those of the entries that the framework has `given`."""

    def __init__(
        self,
        record: Record,
        view: list[Message],
        sight: Sight,
        screened: Collection[str],
        given: Sequence[Entry],
        nodes: Sequence[Node | None],
    ) -> None:
        self._record, self._view, self._sight, self._screened = record, view, sight, screened
        self._given, self._nodes = given, nodes
        self._unread, self._read = _rounds_from_the_end(view), list[_Round]()

    def entries(self, last: LastRequest, at: Node | None, policy: Policy) -> list[Entry]:
        """`at` is the message that the model is to follow. This becomes the `last` request."""
        done = self._rewind(last)
        for end, node, entry, results in _with_results(self._given, self._nodes, done.given):
            sent = self._unsaved(node.parent, node.index) if node else []
            if node and node.shown and entry.message == node.message:
                entry = entry.showing(node.shown)
            entries = self._round(node, entry, results) if node and self._shows(node) else [entry, *results]
            is_past = self._send(last, [*sent, *((node, each) for each in entries)], done.is_past_summary)
            done = _Done(end, len(last.sent), max(done.reach, node.position if node else 0), is_past)
            last.steps.append(done)
        is_past = self._send(last, self._unsaved(at, len(self._record.nodes)), done.is_past_summary)
        entries = last.sent.copy() if is_past or not self._record.summarized else last.sent + self._summary()
        if not policy.alternate_roles:
            return entries
        pairs = zip(fillers((entry.message for entry in entries), OpenAIChat()), entries, strict=True)
        return [each for filler, entry in pairs for each in ([Entry(filler), entry] if filler else [entry])]

    def _rewind(self, last: LastRequest) -> _Done:
        """Keep as much of the last request as nothing has changed."""
        same = min(catch_up(last.given, self._given), catch_up(last.nodes, self._nodes))
        changed = self._record.changed_from if last.sight == self._sight else 0
        while len(last.steps) > 1 and (last.steps[-1].given >= same or last.steps[-1].reach >= changed):
            last.steps.pop()
        done, reply = last.steps[-1], self._record.open_reply
        del last.sent[done.sent :], last.sources[done.sent :]
        last.sight = self._sight
        self._record.changed_from = reply.position if reply else math.inf
        return done

    def _send(self, last: LastRequest, sent: Sequence[tuple[Node | None, Entry]], is_past: bool) -> bool:
        """A summary stands for all before the first round that the view shows, instructions aside."""
        for node, entry in sent:
            entries = [entry]
            if self._record.summarized and not is_past:
                is_past = node is not None and self._shows(node)
                entries = [*self._summary(), entry] if is_past else entries if entry.role == "system" else []
            last.sent += entries
            last.sources += [node] * len(entries)
        return is_past

    def _summary(self) -> list[Entry]:
        """With what was said between it and the first reply."""
        record, opening = self._record, list[Entry]()
        at = bisect_right(record.replies, record.summarized, key=attrgetter("position"))
        end = record.replies[at].index if at < len(record.replies) else None
        between = record.nodes[record.replies[at - 1].index + 1 if at else 0 : end]
        for message in self._view:
            if message["role"] == "assistant" and message != MODELS_FILLER:
                break
            if message["role"] != "user":
                continue
            said = msgspec.to_builtins(message)
            node = next((each for each in between if _is_shown_as(each, said)), None)
            if node is None:
                opening.append(Entry(said))
                continue
            between.remove(node)
            # The view holds it as it was recorded, whatever the framework has made of it since.
            if node in self._present or self._may_tell(node):
                opening += self._from_view(node)
        return opening

    def _shows(self, node: Node) -> bool:
        return node.is_reply and node.position > self._record.summarized

    def _shown(self, node: Node) -> _Round:
        back = len(self._record.replies) - 1 - node.number
        while len(self._read) <= back:
            self._read.append(next(self._unread, None) or _Round(node.message))
        return _as_the_framework_knows(self._read[back], node)

    @cached_property
    def _present(self) -> set[Node | None]:
        return set(self._nodes)

    def _may_tell(self, node: Node) -> bool:
        return self._sight.sees(node) or bool(
            node.asker and node.asker in self._present and not node.is_dropped
        )

    def _unsaved(self, after: Node | None, until: int) -> Sequence[tuple[Node, Entry]]:
        between = self._record.nodes[after.index + 1 if after else 0 : until]
        missing = [node for node in between if node not in self._present and self._may_tell(node)]
        if after and after.is_reply and not any(node.asks for node in missing):
            # Only talk lies between, which a user may have taken back by editing a message.
            missing = [node for node in missing if node.is_notice]
        return [(node, entry) for node in missing for entry in self._from_view(node)]

    def _from_view(self, node: Node) -> list[Entry]:
        if self._record.is_unscreened(node, self._screened):
            heading = node.message["content"].partition("\n")[0]
            return [Entry(user(f"{heading}\n{NOT_SHOWN}"))]
        if not self._shows(node):
            return [Entry(node.told or node.shown or node.message)]
        reply = self._shown(node).reply
        return self._round(node, Entry(reply | {"content": node.told["content"]} if node.told else reply), [])

    def _round(self, node: Node, reply: Entry, results: list[Entry]) -> list[Entry]:
        shown, asks = self._shown(node), {ask.id: ask for ask in node.asks}
        if reply.native is not None and _form(shown.reply) != _form(node.message):
            reply = reply.showing(shown.reply)
        entries = [reply]
        for entry in results:
            id = entry.message["tool_call_id"]
            if id in asks and asks[id].is_doubled and _answers(entries, id) >= _asks_for(shown.reply, id):
                continue
            if id in shown.results and self._outranks(shown.results[id], asks[id], entry):
                entry = entry.showing(result(id, shown.results[id]), is_error=asks[id].status != "completed")
            entries.append(entry)
        answered = {entry.message["tool_call_id"] for entry in results}
        if answered >= shown.results.keys():
            return entries
        return entries + [
            Entry(result(id, shown.results[id]), is_error=asks[id].status != "completed")
            for id, _, _ in calls_in(reply.message)
            if id in shown.results and id not in answered
        ]

    def _outranks(self, shown: Content, ask: Ask, entry: Entry) -> bool:
        """Whether the view's result must be sent. Others may have edited the framework's, so mostly not."""
        given, output = entry.message["content"], ask.told or ask.output or {}
        if shown == given or ask.is_redone:
            return False
        if ask.status == "unknown" or ask.was_in_doubt or ask.is_cut_off:
            return text_of(shown) not in text_of(given)
        # The view shows a recalled image apart from its result, so there only the text can tell.
        first = output.get("blocks") or output.get("text", "")
        is_pruned = text_of(shown) != text_of(first) if ask.tool == "recall" else shown != first
        is_unstubbed = "handle" in output and text_of(first) not in text_of(given)
        return (is_pruned or is_unstubbed) and _size(shown) < _size(given)


def _is_shown_as(node: Node, message: Message) -> bool:
    return text_of((node.shown or node.message)["content"]) == text_of(message["content"])


def _rounds_from_the_end(view: list[Message]) -> Iterator[_Round]:
    """Copies, since the view is the session's own."""
    results: dict[str, Content] = {}
    for message in map(msgspec.to_builtins, reversed(view)):
        if message["role"] == "tool":
            results.setdefault(message["tool_call_id"], message["content"])
        elif message["role"] == "assistant" and message != MODELS_FILLER:
            yield _Round(message, results)
            results = {}


def _as_the_framework_knows(shown: _Round, node: Node) -> _Round:
    """Under its own ids, and under the names of the tools that it has, whatever a provider would allow."""
    redone: dict[str, Content] = {ask.id: _REDONE for ask in node.asks if ask.is_redone}
    if shown.reply.get("tool_calls") == node.message.get("tool_calls"):
        return _Round(shown.reply, shown.results | redone)
    asks = {ask.shown_id or ask.id: ask for ask in node.asks}
    calls = []
    for call in shown.reply.get("tool_calls") or ():
        if (ask := asks.get(call["id"])) and "function" in call:
            name = ask.tool if ask.status == "completed" else call["function"]["name"]
            call = call | {"id": ask.id, "function": call["function"] | {"name": name}}
        calls.append(call)
    results = {asks[id].id if id in asks else id: content for id, content in shown.results.items()}
    return _Round(shown.reply | {"tool_calls": calls} if calls else shown.reply, results | redone)


def _answers(entries: list[Entry], id: str) -> int:
    return sum(entry.message.get("tool_call_id") == id for entry in entries)


def _asks_for(reply: Message, id: str) -> int:
    return sum(call[0] == id for call in calls_in(reply))


def _with_results(
    entries: Sequence[Entry], nodes: Sequence[Node | None], first: int
) -> Iterator[tuple[int, Node | None, Entry, list[Entry]]]:
    """From the `first` on, each message with its results, after the index at which they end."""
    starts = [at for at in range(first, len(entries)) if at == first or entries[at].role != "tool"]
    for start, end in zip(starts, [*starts[1:], len(entries)], strict=False):
        yield end, nodes[start], entries[start], list(entries[start + 1 : end])


def _form(reply: Message) -> tuple[object, bool]:
    return reply.get("tool_calls"), "thinking_blocks" in reply


def _size(content: Content) -> tuple[int, int]:
    return len(media_in(content)), len(text_of(content))
