"""A page of a tenant's sessions, at a cost that follows the page and not the store."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import labels
from counterfoil.ledger.labels import Labels
from counterfoil.ledger.sessions import SPENT_KEYS, Ledger, SessionInfo, SessionRow, checked_name, parent_of
from counterfoil.values import moment

_MOST = 2**62
_FEW, _MOST_WORDS = 200, 8
# The match that ignores case, a label's bytes as text, and how that text spells ß.
_IN_SQLITE = "LIKE", "CAST(value AS TEXT)", "'ß'"
_IN_POSTGRES = "ILIKE", "encode(value, 'escape')", "encode('ß', 'escape')"


@dataclass(frozen=True, kw_only=True)
class SessionQuery:
    labels: Labels
    since_ms: int
    names: Collection[str] | None
    prefix: str
    matching: str
    children: bool
    offset: int
    limit: int | None

    def __post_init__(self) -> None:
        if type(self.offset) is not int or self.offset < 0:
            raise _bad("`offset` is a whole number, 0 or more", self.offset)
        if isinstance(self.names, str) or not isinstance(self.names, Collection | None):
            raise _bad("`names` is a list of sessions' names", self.names)
        for text in (self.prefix, self.matching):
            if not isinstance(text, str):
                raise _bad("`prefix` and `matching` are text", text)


def _bad(rule: str, given: object) -> CounterfoilError:
    return CounterfoilError("invalid_input", f"{rule}, not {str(given)[:60]!a}.")


def find_sessions(ledger: Ledger, query: SessionQuery) -> list[SessionInfo]:
    """The last to change comes first."""
    if not query.prefix.isprintable():  # as every name is
        return []
    asked = end = None if query.limit is None else min(query.offset + query.limit, _MOST)
    with ledger.db.read() as tx:
        parent = cache(partial(parent_of, tx))
        names = _few_that_may_match(ledger, tx, query.matching) if query.names is None else query.names
        while True:  # No index knows a text or a parent, so more rows are asked for until enough are left.
            found = _candidates(ledger, tx, query, names, asked)
            kept = (row for row in _matching(tx, found, query.matching) if query.children or not parent(row))
            rows = list(islice(kept, end))
            if asked is None or names is not None or len(rows) == end or len(found) < asked:
                break
            asked *= 4
        rows = rows[query.offset :]
        labelled = labels.of_sessions(tx, [row.id for row in rows])
        return [
            SessionInfo(
                name=row.name,
                format=row.format,
                position=row.head,
                created=moment(row.created_ms),
                updated=moment(row.updated_ms),
                labels=labelled[row.id],
                parent=parent(row),
            )
            for row in rows
        ]


def _candidates(
    ledger: Ledger, tx: Transaction, query: SessionQuery, names: Collection[str] | None, most: int | None
) -> list[SessionRow]:
    if names is None:
        return ledger.newest(tx, query.labels, query.since_ms, most, query.prefix)
    rows = [
        row
        for name in {checked_name(name, "session") for name in names} - {SPENT_KEYS}
        if name.startswith(query.prefix)
        and (row := ledger.named(tx, name))
        and row.updated_ms >= query.since_ms
        and (not query.labels or query.labels.items() <= labels.of_session(tx, row.id).items())
    ]
    return sorted(rows, key=lambda row: (row.updated_ms, row.id), reverse=True)


def _few_that_may_match(ledger: Ledger, tx: Transaction, text: str) -> list[str] | None:
    """Their names, or None if they are many. Databases agree only on the case of ASCII, so that is sought."""
    if not (words := re.findall("[a-z0-9]+", text.casefold())):
        return None
    pattern, name = f"%{'%'.join(words[:_MOST_WORDS])}%", "name"
    like, title, sharp_s = _IN_POSTGRES if ledger.db.directory is None else _IN_SQLITE
    if "ss" in pattern:
        name, title = "replace(name, 'ß', 'ss')", f"replace({title}, {sharp_s}, 'ss')"
    rows = tx.all(
        f"SELECT name FROM sessions WHERE tenant = ? AND {name} {like} ? UNION ALL"
        " SELECT s.name FROM labels l CROSS JOIN sessions s"
        f" WHERE l.name = 'title' AND {title} {like} ? AND s.id = l.session AND s.tenant = ? LIMIT {_FEW}",
        *(ledger.tenant, pattern, pattern, ledger.tenant),
    )
    return [name for (name,) in rows] if len(rows) < _FEW else None


def _matching(tx: Transaction, rows: list[SessionRow], text: str) -> list[SessionRow]:
    if not (text := text.casefold()):
        return rows
    labelled = labels.of_sessions(tx, [row.id for row in rows])
    return [
        row
        for row in rows
        if text in row.name.casefold() or text in labelled[row.id].get("title", "").casefold()
    ]


def label_values(ledger: Ledger, name: str, limit: int | None) -> list[str]:
    with ledger.db.read() as tx:
        return list(islice(labels.values_of(tx, ledger.tenant, name), limit))
