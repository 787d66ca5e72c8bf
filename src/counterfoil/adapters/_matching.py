"""Finding where in the record a framework's history stands. No I/O happens here."""

from collections.abc import Sequence

from counterfoil.adapters._messages import Entry
from counterfoil.adapters._record import Node, Record

SPOKEN = ("user", "assistant")


def align(record: Record, entries: Sequence[Entry], start: Node | None) -> list[Node | None]:
    """Each entry's node, or None for a result or for what is not recorded. `start` may be the first."""
    nodes: list[Node | None] = []
    previous = None
    for entry in entries:
        node = None
        if entry.role in SPOKEN:
            followers = previous.children if previous else [start] if start else []
            node = _known(record, entry, followers)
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


def root_for(record: Record, entries: Sequence[Entry], key: str | None) -> Node | None:
    """The recorded run that these messages begin again or go on with, or None if they begin a new one."""
    first = next((entry for entry in entries if entry.role in SPOKEN), None)
    alike = [root for root in record.roots if first and is_for(first, root)]
    has_history = any(entry.role == "assistant" for entry in entries)
    if key is not None and not has_history:
        return next((root for root in alike if root.key == key), None)
    owed = [root for root in record.roots if not root.is_delivered]
    last = [record.tip.root] if record.tip and record.tip.root in owed else []
    was_cut_off = record.tip and not record.tip.is_final
    # The run that was cut off; or the next one of a program that has started over; or the last one.
    for root in [*last, *owed[:1]] if was_cut_off else [*owed[:1], *last]:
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
    nodes = align(record, history, root_for(record, history, None))
    replies = [nodes[at] for at in range(end, len(history)) if history[at].role == "assistant"]
    return start if all(reply and not reply.is_final for reply in replies[-1:]) else None
