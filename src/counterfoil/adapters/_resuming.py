"""A run that is given no new message takes up the session's last one. No I/O happens here."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from counterfoil.adapters import _ledger as ledger
from counterfoil.adapters import _matching as matching
from counterfoil.adapters._errands import errand_for
from counterfoil.adapters._messages import Entry, calls_in, result
from counterfoil.adapters._record import Author, Node, Record


def _last_spoken(history: Sequence[Entry]) -> int | None:
    return next((at for at in reversed(range(len(history))) if history[at].role in matching.SPOKEN), None)


def is_mid_turn(history: Sequence[Entry]) -> bool:
    last = _last_spoken(history)
    return last is not None and bool(history[last].role == "user" or history[last].message.get("tool_calls"))


def missing(record: Record, history: Sequence[Entry], agent: str | None) -> list[Entry]:
    """What a framework's history lacks, up to where the run starts again. The rest then replays."""
    if is_mid_turn(history):
        return []
    last = _last_spoken(history)
    tip = next((node for node in reversed(record.nodes) if not (node.is_notice or node.is_dropped)), None)
    if not (tip and tip.turn) or (tip.turn.by and tip.turn.by.is_named_apart_from(Author(agent, ""))):
        return []
    start = tip if tip.is_final and record.owed else tip.turn
    known = (
        None
        if last is None
        else matching.Alignment(record)(history, matching.root_for(record, history, None))[last]
    )
    if last is not None and (known is None or known.index >= start.index):
        return []
    nodes = list(takewhile(lambda node: node is not known, start.lineage()))
    if nodes[-1].parent is not known:  # the history has taken another turning
        return []
    return [entry for node in reversed(nodes) for entry in _entries(node)]


def results_at_pause(record: Record, history: Sequence[Entry]) -> list[Entry]:
    calls = calls_in(history[-1].message) if history else []
    if calls and (errand := errand_for(record, calls[0][0])):
        return [Entry(result(calls[0][0], ledger.awaiting(str(errand.ask.key), errand.ask.tool)))]
    replies = record.by_mark.get(history[-1].marks[0], []) if calls else []
    if not (replies and any(ask.key in record.waited or ask.was_in_doubt for ask in replies[-1].asks)):
        return []
    return list(_entries(replies[-1]))[1:]


def _entries(node: Node) -> Iterator[Entry]:
    yield Entry(node.told or node.message)
    for ask in dict.fromkeys(node.asks):
        output = ask.told or ask.output or {"text": ledger.awaiting(ask.key or ask.id, ask.tool)}
        yield Entry(
            result(ask.id, output.get("blocks") or output["text"]), is_error=ask.status != "completed"
        )
