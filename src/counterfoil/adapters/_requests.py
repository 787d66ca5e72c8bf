"""A framework's request, brought in line with the session's view. No I/O happens here.

The framework chooses what to send, and its filters stand. Counterfoil shortens what the session has pruned,
answers what has no answer, and adds what the framework never saved.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from counterfoil.adapters._messages import Content, Entry, Message, calls_in, media_in, result, text_of
from counterfoil.adapters._record import Ask, Node, Record


@dataclass
class _Round:
    """A reply and its results as the view shows them."""

    reply: Message
    results: dict[str, Content] = field(default_factory=dict)


class Request:
    def __init__(self, record: Record, view: list[Message], inline_chars: int) -> None:
        self._record, self._inline_chars = record, inline_chars
        self._opening, rounds = _split(view)
        # A summary stands for the oldest replies, so those that are left are the last.
        self._rounds = dict(zip(reversed(record.replies), reversed(rounds), strict=False))
        self._order = {node: at for at, node in enumerate(record.nodes)}

    def entries(self, given: Sequence[Entry], nodes: Sequence[Node | None], at: Node | None) -> list[Entry]:
        """`nodes` are those of the entries, and `at` is the message that the model is to follow."""
        present = set(nodes)
        sent: list[tuple[Node | None, Entry]] = []
        for node, entry, results in _with_results(given, nodes):
            if node:
                sent += self._unsaved(node.parent, self._order[node], present)
            if node and node.shown and entry.message == node.message:
                entry = entry.showing(node.shown)
            entries = self._round(node, entry, results) if node in self._rounds else [entry, *results]
            sent += [(node, each) for each in entries]
        sent += self._unsaved(at, len(self._record.nodes), present)
        if len(self._rounds) == len(self._record.replies):
            return [entry for _, entry in sent]
        kept = next((n for n, (node, _) in enumerate(sent) if node in self._rounds), len(sent))
        instructions = [entry for _, entry in sent[:kept] if entry.role == "system"]
        return [*instructions, *map(Entry, self._opening), *(entry for _, entry in sent[kept:])]

    def _unsaved(self, after: Node | None, until: int, present: set[Node | None]) -> list[tuple[Node, Entry]]:
        between = self._record.nodes[self._order[after] + 1 if after else 0 : until]
        if not between:
            return []
        missing = [node for node in between if node not in present and not node.is_dropped]
        if after and after.is_reply and not any(node.asks for node in missing):
            # Only talk lies between, which a user may have taken back by editing a message.
            missing = [node for node in missing if node.is_notice]
        return [(node, entry) for node in missing for entry in self._from_view(node)]

    def _from_view(self, node: Node) -> list[Entry]:
        if node not in self._rounds:
            return [Entry(node.shown or node.message)]
        return self._round(node, Entry(self._rounds[node].reply), [])

    def _round(self, node: Node, reply: Entry, results: list[Entry]) -> list[Entry]:
        shown, asks = self._rounds[node], {ask.id: ask for ask in node.asks}
        if reply.native is not None and _form(shown.reply) != _form(node.message):
            reply = reply.showing(shown.reply)
        entries = [reply]
        for entry in results:
            id = entry.message["tool_call_id"]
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
        given, output = entry.message["content"], ask.output or {}
        if shown == given:
            return False
        if ask.status == "unknown" or ask.was_in_doubt:
            return text_of(shown) not in text_of(given)
        # The view shows a recalled image apart from its result, so there only the text can tell.
        first = output.get("blocks") or output.get("text", "")
        is_pruned = text_of(shown) != text_of(first) if ask.tool == "recall" else shown != first
        is_unstubbed = "handle" in output and len(text_of(given)) > self._inline_chars
        return (is_pruned or is_unstubbed) and _size(shown) < _size(given)


def _split(view: list[Message]) -> tuple[list[Message], list[_Round]]:
    """The messages before the first reply, and the rounds."""
    opening: list[Message] = []
    rounds: list[_Round] = []
    for message in view:
        if message["role"] == "assistant":
            rounds.append(_Round(message))
        elif message["role"] == "tool":
            rounds[-1].results[message["tool_call_id"]] = message["content"]
        elif not rounds and message["role"] == "user":
            opening.append(message)
    return opening, rounds


def _with_results(
    entries: Sequence[Entry], nodes: Sequence[Node | None]
) -> Iterator[tuple[Node | None, Entry, list[Entry]]]:
    starts = [at for at, entry in enumerate(entries) if at == 0 or entry.role != "tool"]
    for start, end in zip(starts, [*starts[1:], len(entries)], strict=False):
        yield nodes[start], entries[start], list(entries[start + 1 : end])


def _form(reply: Message) -> tuple[object, bool]:
    return reply.get("tool_calls"), "thinking_blocks" in reply


def _size(content: Content) -> tuple[int, int]:
    return len(media_in(content)), len(text_of(content))
