"""Tokens and dollars, from what providers reported."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.labels import Labels
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.text_index import among
from counterfoil.upkeep.children import family
from counterfoil.usage.estimates import LARGEST, Estimates, LargeResult, Share
from counterfoil.usage.totals import Rank, Stored, Summary, Total, catch_up, copies_in, counted, stored
from counterfoil.values import to_text

__all__ = ["UsageReport", "UsageRow", "costs", "usage"]

NO_MODEL = "(not recorded)"


@dataclass(kw_only=True)
class UsageRow:
    """`input_tokens` are those that were neither read from the cache nor written to it.

    `unpriced` counts the requests to each model that has no price. `dollars` leaves those out, and is None
    if that leaves none. `models` gives the dollars of each of the others.
    """

    key: str | None = None
    requests: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = 0.0
    unpriced: dict[str, int] = field(default_factory=dict)
    models: dict[str, float] = field(default_factory=dict)

    def _add(self, total: Total) -> None:
        _, model, requests, plain, read, written, output, dollars = total
        if dollars is not None:
            self.dollars = (self.dollars or 0.0) + dollars
            self.models[model] = self.models.get(model, 0.0) + dollars
        else:
            self.unpriced[model or NO_MODEL] = self.unpriced.get(model or NO_MODEL, 0) + requests
            self.dollars = self.dollars if self.requests else None
        self.requests += requests
        self.input_tokens += plain
        self.cache_read_tokens += read
        self.cache_write_tokens += written
        self.output_tokens += output


@dataclass(kw_only=True)
class UsageReport:
    """`rows` are in the order of their days, or else the dearest first. `damaged` sessions are left out."""

    by: str
    total: UsageRow = field(default_factory=UsageRow)
    rows: list[UsageRow] = field(default_factory=list)
    estimates: Estimates = field(default_factory=Estimates)
    damaged: list[str] = field(default_factory=list)


def usage(ledger: Ledger, by: str, session: Journal | None, having: Labels, since_ms: int) -> UsageReport:
    """Of one session and its descendants, or of all that have the labels."""
    scope, report = _chosen(ledger, session, having), UsageReport(by=by)
    key_of, rows = _grouping(ledger, by, scope), dict[str | None, UsageRow]()
    is_stored = catch_up(ledger, scope)
    found = stored(ledger, scope, since_ms if is_stored and scope is None else 0)
    estimates = _Estimates()
    for id, name, summary in _summaries(ledger, found, scope, since_ms, is_stored, report.damaged):
        estimates.add(name, summary)
        for total in summary.totals:
            if (key := key_of(id, name, total)) not in rows:
                rows[key] = UsageRow(key=key)
            rows[key]._add(total)
            report.total._add(total)
    report.estimates, report.rows = estimates.whole(), sorted(rows.values(), key=lambda row: row.key or "")
    if by != "day":
        report.rows.sort(key=lambda row: (row.dollars or 0, row.requests), reverse=True)
    return report


def costs(ledger: Ledger, names: Iterable[str]) -> dict[str, UsageRow]:
    """The `total` of each one's usage. One that is gone is left out."""
    with ledger.db.read() as tx:
        eldest = [Journal(ledger.db, row.id, name) for name in names if (row := ledger.named(tx, name))]
        families = {
            each.name: [member.id for member in family(ledger, tx, each, past_damage=True)] for each in eldest
        }
    everyone = [id for members in families.values() for id in members]
    is_stored, rows = catch_up(ledger, everyone), {name: UsageRow() for name in families}
    found = {session[0]: (session, kept) for session, kept in stored(ledger, everyone)}
    for name, members in families.items():
        own = [found[id] for id in members if id in found]
        for _, _, summary in _summaries(ledger, own, members, 0, is_stored, []):
            for total in summary.totals:
                rows[name]._add(total)
    return rows


def _chosen(ledger: Ledger, session: Journal | None, having: Labels) -> list[int] | None:
    with ledger.db.read() as tx:
        labelled = {row.id for row in ledger.newest(tx, having)} if having else None
        if session is None:
            return None if labelled is None else sorted(labelled)
        members = [each.id for each in family(ledger, tx, session, past_damage=True)]
    return [id for id in members if labelled is None or id in labelled]


def _grouping(ledger: Ledger, by: object, scope: list[int] | None) -> Callable[[int, str, Total], str | None]:
    match by:
        case "day":
            return lambda id, name, total: date.fromtimestamp(total[0] / 1000).isoformat()
        case "model":
            return lambda id, name, total: total[1]
        case "session":
            return lambda id, name, total: name
        case "project":
            return _grouping(ledger, "label:project", scope)
        case str() if by.startswith("label:") and by.isprintable() and (label := by.removeprefix("label:")):
            with ledger.db.read() as tx:
                sql = f"SELECT session, value FROM labels WHERE name = ?{among('session', scope)}"
                values = {id: to_text(value) for id, value in tx.all(sql, label)}
            return lambda id, name, total: values.get(id)
    raise CounterfoilError(
        "invalid_input", f"Usage is by day, model, project, session or label:KEY, not {str(by)[:60]!a}."
    )


def _summaries(
    ledger: Ledger,
    found: Iterable[tuple[Sequence[Any], Stored | None]],
    scope: Sequence[int] | None,
    since_ms: int,
    is_stored: bool,
    damaged: list[str],
) -> Iterator[tuple[int, str, Summary]]:
    """A request counts once within the scope. Where stored totals cannot tell that, events are read."""
    within, unread = None if scope is None else set(scope), []
    sharers: Counter[int] = Counter()
    if within is not None:
        found = list(found)
        sharers.update(source for _, kept in found if kept for source in kept.sources)
    for session, kept in found:
        if not (kept and is_stored) or kept.first_ms < since_ms <= kept.last_ms:
            unread.append(session)
        elif within is None or within.issuperset(kept.sources):
            if since_ms <= kept.last_ms:
                yield session[0], session[1], kept.own
        elif within.isdisjoint(kept.sources) and all(sharers[source] == 1 for source in kept.sources):
            if since_ms <= kept.last_ms:
                yield session[0], session[1], kept.whole
        else:
            unread.append(session)
    names, read = {id: name for id, name, *_ in unread}, list(counted(ledger, unread, damaged))
    originals: dict[int, Rank] = {}
    for each in read:
        originals |= {key: min(rank, originals.get(key, rank)) for key, rank in each.ranks.items()}
    for each in read:
        copies = {key for key, rank in each.ranks.items() if rank != originals[key]}
        if is_stored:
            with ledger.db.read() as tx:
                elsewhere = copies_in(tx, each.id).items()
            copies.update(key for key, source in elsewhere if within is None or source in within)
        yield each.id, names[each.id], each.summary(copies, since_ms)


class _Estimates:
    def __init__(self) -> None:
        self._shares: defaultdict[str, defaultdict[str, Share]] = defaultdict(lambda: defaultdict(Share))
        self._largest: list[tuple[Any, ...]] = []

    def add(self, session: str, summary: Summary) -> None:
        for topic, name, count, tokens, dollars in summary.parts:
            share = self._shares[topic][name]
            share.count += count
            share.tokens += tokens
            share.dollars += dollars
        if summary.largest and (
            len(self._largest) < LARGEST or summary.largest[0][0] >= self._largest[-1][0]
        ):
            more = [(*each, session) for each in summary.largest]
            self._largest = heapq.nlargest(LARGEST, self._largest + more)

    def whole(self) -> Estimates:
        def dearest_first(topic: str) -> dict[str, Share]:
            shares = self._shares[topic].items()
            return dict(sorted(shares, key=lambda item: (-item[1].dollars, -item[1].tokens, item[0])))

        return Estimates(
            fixed_start=self._shares["start"][""],
            cache_misses=dearest_first("miss"),
            results=dearest_first("result"),
            largest_results=[
                LargeResult(session=session, position=position, tool=tool, tokens=tokens, dollars=dollars)
                for dollars, tokens, position, tool, session in self._largest
            ],
        )
