"""Finding where in the record a framework's history stands. No I/O happens here."""

from collections.abc import Callable, Sequence

from counterfoil.adapters._messages import Entry
from counterfoil.adapters._prefix import catch_up
from counterfoil.adapters._record import Node, Record

SPOKEN = ("user", "assistant")


class Alignment:
    """Gives each entry's node, or None for a result or for what is not recorded. It keeps the last answer."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._start: Node | None = None
        self._entries: list[Entry] = []
        self._nodes: list[Node | None] = []

    def __call__(self, entries: Sequence[Entry], start: Node | None) -> list[Node | None]:
        """`start` may be the first. The answer is good until the next is asked for."""
        same, nodes = catch_up(self._entries, entries), self._nodes
        same, self._start = min(same, len(nodes)) if start is self._start else 0, start
        # What follows the last reply may have been recorded since, or recorded again.
        while same and not ((node := self._nodes[same - 1]) and node.is_reply):
            same -= 1
        del nodes[same:]
        previous = nodes[-1] if nodes else None
        for entry in entries[same:]:
            node = None
            if entry.role in SPOKEN:
                followers = previous.children if previous else [start] if start else []
                node = _known(self._record, entry, followers)
                previous = node or previous
            nodes.append(node)
        return nodes


def _known(record: Record, entry: Entry, followers: list[Node]) -> Node | None:
    if entry.role == "assistant" and entry.id in record.by_id:
        return record.by_id[entry.id]
    if follower := next((node for node in reversed(followers) if is_for(entry, node)), None):
        return follower
    # Its past was trimmed or summarised. A user's words alone say too little to be found again.
    return next((record.by_mark[mark][-1] for mark in entry.marks if mark in record.by_mark), None)


def is_for(entry: Entry, node: Node) -> bool:
    return entry.message == node.message or any(mark in node.marks for mark in entry.marks)


def since(entries: Sequence[Entry], node: Node) -> Sequence[Entry]:
    """The entries from the last one that is for a node, if any is."""
    found = (at for at in reversed(range(len(entries))) if is_for(entries[at], node))
    return entries[next(found, len(entries)) :]


def root_for(
    record: Record, entries: Sequence[Entry], key: str | None, is_own: Callable[[Node], bool] = bool
) -> Node | None:
    """The recorded run that these messages begin again or go on with, or None if they begin a new one."""
    first = next((entry for entry in entries if entry.role in SPOKEN), None)
    has_history = any(entry.role == "assistant" for entry in entries)
    roots = record.roots if has_history else list(filter(is_own, record.roots))
    alike = [root for root in roots if first and is_for(first, root)]
    if key is not None and not has_history:
        return next((root for root in reversed(alike) if root.key == key), None)
    tip = record.tip if record.tip and record.tip.root in roots else None
    owed = [root for root in roots if not root.is_delivered]
    last = [root for root in ([tip.root] if tip else roots[-1:]) if root in owed]
    # The run that was cut off; or the next one of a program that has started over; or the last one.
    for root in [*last, *owed[:1]] if tip and not tip.is_final else [*owed[:1], *last]:
        if root in alike:
            return root
    return alike[-1] if alike and has_history else None


def cut_off_at(record: Record, history: Sequence[Entry], new: Sequence[Entry]) -> int | None:
    """Where a saved history begins a run on these same messages that it does not finish, if it does."""
    end = next((at + 1 for at in reversed(range(len(history))) if history[at].role == "user"), 0)
    start = end - len(new)
    if (
        not new
        or start < 0
        or [entry.marks for entry in history[start:end]] != [entry.marks for entry in new]
    ):
        return None
    nodes = Alignment(record)(history, root_for(record, history, None))
    replies = [nodes[at] for at in range(end, len(history)) if history[at].role == "assistant"]
    return start if all(reply and not reply.is_final for reply in replies[-1:]) else None
