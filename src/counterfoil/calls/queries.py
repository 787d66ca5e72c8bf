"""Finding recorded calls by their tool, arguments, status, labels and time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, starmap
from typing import Any, NamedTuple, cast

from counterfoil.calls.state import Call, CallRow, copies_of, describe, list_calls, state_of
from counterfoil.db import Query, Transaction
from counterfoil.db.interface import Row
from counterfoil.db.schema import IS_FOUND_BY_STATE
from counterfoil.ledger import call_terms, labels, records
from counterfoil.ledger.call_terms import ANY_CALL, compared_as
from counterfoil.ledger.events import Intent
from counterfoil.ledger.labels import Labels
from counterfoil.ledger.sessions import SPENT_KEYS, Ledger
from counterfoil.values import moment

_FIRST_REACH = 200
_NEVER = 2**62
_PLENTIFUL = (None, "completed", "failed", "denied")  # calls in any other status wait, and are few
_WAITING = ("awaiting_approval", "unknown")


@dataclass(frozen=True, kw_only=True)
class CallQuery:
    status: str | None
    session_id: int | None
    key: str | None
    tool: str | None
    where: Mapping[str, Any]
    labels: Labels
    since_ms: int
    limit: int | None
    waits: bool = False

    def matches(self, call: Call) -> bool:
        given = call.arguments
        return (
            self.status in (None, call.status)
            and (call.waits or not self.waits)
            and self.tool in (None, call.tool)
            and all(
                name in given and compared_as(given[name]) == compared_as(value)
                for name, value in self.where.items()
            )
            and (call.started or moment(0)) >= moment(self.since_ms)
        )


def find_calls(ledger: Ledger, query: CallQuery) -> list[Call]:
    """Oldest first, or with no filter but a status, session by session. A limit keeps the newest."""
    is_narrowed = query.where or query.labels or query.since_ms or query.waits
    if not is_narrowed and query.tool is None and query.limit is None:
        return list_calls(ledger, query.status, query.session_id, query.key)
    if query.key is not None or query.waits or query.status not in _PLENTIFUL:
        few = [
            call
            for status in (_WAITING if query.waits and query.status is None else [query.status])
            for call in list_calls(ledger, status, query.session_id, query.key, waits=query.waits)
        ]
        few.sort(key=lambda call: call.started or moment(0))
        with ledger.db.read() as tx:
            refs = (cast(str, call.key) for call in reversed(few))
            return _newest(query, _described(ledger, tx, query, refs) if query.labels else reversed(few))
    with ledger.db.read(snapshot=True) as tx:
        events = (records.at(tx, session, at).event for _, at, session in _intents(ledger, tx, query))
        return _newest(query, _described(ledger, tx, query, (cast(Intent, each).ref for each in events)))


def _newest(query: CallQuery, newest_first: Iterator[Call]) -> list[Call]:
    return list(islice(filter(query.matches, newest_first), query.limit))[::-1]


def _described(ledger: Ledger, tx: Transaction, query: CallQuery, refs: Iterator[str]) -> Iterator[Call]:
    """A call that was begun again, or that forks share, comes once: under the first session that fits."""

    def fits(row: CallRow) -> bool:
        if row.session_name == SPENT_KEYS or query.session_id not in (None, row.session):
            return False
        return not query.labels or query.labels.items() <= labels.of_session(tx, row.session).items()

    seen = set()
    for ref in refs:
        if ref not in seen:
            seen.add(ref)
            copies = sorted(copies_of(ledger, tx, ref), key=lambda row: row.session)
            if (row := next(filter(fits, copies), None)) and (now := state_of(ledger, tx, ref)):
                yield describe(tx, now, row)


class _Filter(NamedTuple):
    test: Query  # whether it holds for the intent `t`
    # A query for all that it holds for: their times, positions and sessions, or only the sessions.
    holders: Query
    is_of_sessions: bool = False


def _intents(ledger: Ledger, tx: Transaction, query: CallQuery) -> Iterator[Row]:
    """The time, position and session of each intent that the indexes cannot rule out, newest first.

    Only the data can say which filter is the narrowest. So this looks ever further, both back in time and
    along each filter, until the caller has enough or one filter's calls are all in reach. The cost is that of
    the shortest way.
    """
    terms = list(starmap(call_terms.of_argument, query.where.items()))
    first, *others = (
        [*terms, call_terms.of_tool(query.tool)] if query.tool is not None else terms or [ANY_CALL]
    )
    filters = [*(_with_term(term, query.since_ms) for term in others), *_other_filters(ledger, query)]
    last: Row = (_NEVER, 0, 0)
    # It goes as a parameter. PostgreSQL then plans to stop early, even where it expects few rows.
    reach = _FIRST_REACH
    while True:
        test, *values = _all_of(filters)
        rows = tx.all(
            f"""SELECT at_ms, position, session, CASE WHEN {test} THEN 1 END FROM call_terms t
            WHERE term = ? AND at_ms >= ? AND (at_ms, position, session) < (?, ?, ?)
            ORDER BY at_ms DESC, position DESC, session DESC LIMIT ?""",
            *(*values, first, query.since_ms, *last, reach),
        )
        yield from (row[:3] for row in rows if row[3])
        if len(rows) < reach:
            return
        last = rows[-1][:3]
        for each in filters:
            if holders := _within_reach(tx, each, reach):
                test, *values = _all_of([_with_term(first, query.since_ms), *filters])
                rows = tx.all(f"SELECT * FROM ({holders[0]}) t WHERE {test}", *holders[1:], *values)
                yield from sorted((row for row in rows if (query.since_ms,) <= row < last), reverse=True)
                return
        reach *= 4


def _with_term(term: int, since_ms: int) -> _Filter:
    test = "(SELECT 1 FROM call_terms WHERE session = t.session AND position = t.position AND term = ?) = 1"
    holders = "SELECT at_ms, position, session FROM call_terms WHERE term = ? AND at_ms >= ?"
    return _Filter((test, term), (holders, term, since_ms))


def _other_filters(ledger: Ledger, query: CallQuery) -> Iterator[_Filter]:
    """Each test is a subquery with one value, which no planner makes the start of its search."""
    if query.session_id is not None:
        one = "SELECT id FROM sessions WHERE id = ?"
        yield _Filter(("t.session + 0 = ?", query.session_id), (one, query.session_id), True)
    for pair in labels.pairs(query.labels):
        test = "(SELECT value FROM labels WHERE session = t.session AND name = ?) = ?"
        yield _Filter((test, *pair), (labels.HOLDERS, *pair), True)
    if query.status in ("failed", "denied"):
        calls = f"calls c WHERE state = ? AND {IS_FOUND_BY_STATE}"
        test = f"(SELECT 1 FROM {calls} AND session = t.session AND intent = t.position) = 1"
        at_ms = "SELECT at_ms FROM events WHERE session = c.session AND position = c.intent"
        holders = f"SELECT ({at_ms}) AS at_ms, intent AS position, session FROM {calls}"
        yield _Filter((test, query.status), (holders, query.status))
    test = "(SELECT tenant FROM sessions WHERE id = t.session) = ?"
    yield _Filter((test, ledger.tenant), ("SELECT id FROM sessions WHERE tenant = ?", ledger.tenant), True)


def _all_of(filters: list[_Filter]) -> Query:
    return " AND ".join(each.test[0] for each in filters), *(v for each in filters for v in each.test[1:])


def _within_reach(tx: Transaction, filter: _Filter, reach: int) -> Query | None:
    """A query for the filter's intents, unless there are too many."""
    sql, *values = filter.holders
    if tx.one(f"{sql} LIMIT 1 OFFSET ?", *values, reach):
        return None
    if not filter.is_of_sessions:
        return filter.holders
    # Adding 0 keeps the index by term out of the plan.
    sql = (
        f"SELECT at_ms, position, session FROM call_terms WHERE session IN ({sql}) AND term + 0 = {ANY_CALL}"
    )
    return None if tx.one(f"{sql} LIMIT 1 OFFSET ?", *values, reach) else (sql, *values)
