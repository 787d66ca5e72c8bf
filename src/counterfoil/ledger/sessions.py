"""A tenant's sessions, and their events as programs outside the core read them."""

import weakref
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, cast

import msgspec

from counterfoil.artifacts.bodies.chunk_store import ChunkStore
from counterfoil.artifacts.catalog import Catalog
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import labels, records
from counterfoil.ledger.events import Labelled, Opened
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.labels import Labels
from counterfoil.limits import Limits
from counterfoil.values import moment

# Holds what must outlive deleted sessions: see upkeep/spent_keys.py. It is not listed.
SPENT_KEYS = "(deleted)"

_LONGEST_NAME = 200
_WARM_SESSIONS = 16
_FIRST_REACH, _ALL = 100, 2**62

_BY_NAME = "tenant = ? AND name >= ? AND name < ?"


@dataclass(frozen=True, kw_only=True)
class SessionInfo:
    """`position` is how many events the session holds. `parent` is the session whose `child` it is."""

    name: str
    format: str
    position: int
    created: datetime
    updated: datetime
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    parent: str | None = None


class SessionRow(NamedTuple):
    id: int
    name: str
    tenant: str
    format: str
    head: int  # 0 once its removal has begun
    created_ms: int
    updated_ms: int


class _Filter(NamedTuple):
    """A query for the ids of some sessions, and the same as a test of one row. Both take `values`."""

    ids: str
    test: str
    values: tuple[Any, ...]


def _select(tx: Transaction, where: str, *parameters: Any) -> list[SessionRow]:
    sql = f"SELECT {', '.join(SessionRow._fields)} FROM sessions WHERE {where}"
    return [SessionRow(*row) for row in tx.all(sql, *parameters)]


def parent_of(tx: Transaction, row: SessionRow) -> str | None:
    with suppress(CounterfoilError):  # a damaged session is still listed
        if "/" in row.name:
            return cast(Opened, records.at(tx, row.id, 1).event).parent
    return None


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise CounterfoilError(
            "bad_name",
            f"A {what}'s name is 1 to {_LONGEST_NAME} printable characters, and {str(name)[:60]!a} is not.",
        )
    return name


class Ledger:
    """All that one tenant has in a store.

    A session that is being built or removed is hidden: it is filed under `building` or `removing`, tenants
    that cannot be named. So one small transaction shows or hides a session of any size, the rest of the work
    holds up no writer, and whatever a kill leaves behind is found again.
    """

    def __init__(self, chunk_store: ChunkStore, tenant: str, limits: Limits, *, drafts: bool = False) -> None:
        self.db, self.limits = chunk_store.db, limits
        self.building, self.removing = f"\x1fbuilding\x1f{tenant}", f"\x1fremoving\x1f{tenant}"
        self.tenant = self.building if drafts else checked_name(tenant, "tenant")
        self.shown_or_hidden = (tenant, self.building, self.removing)
        self.catalog = Catalog(chunk_store.db, tenant, limits, chunk_store)
        self._journals: weakref.WeakValueDictionary[int, Journal] = weakref.WeakValueDictionary()
        self._warm: deque[Journal] = deque(maxlen=_WARM_SESSIONS)  # keeps their folds between uses
        self._others: dict[str, Ledger] = {}

    def close(self) -> None:
        self.catalog.chunk_store.close()
        self.db.close()

    def of_tenant(self, tenant: str) -> "Ledger":
        """Another tenant's part of the same store, kept so that its folds last from request to request."""
        if tenant == self.tenant:
            return self
        return self._others.get(tenant) or self._others.setdefault(
            tenant, Ledger(self.catalog.chunk_store, tenant, self.limits)
        )

    def of_drafts(self) -> "Ledger":
        """The sessions being built, whose calls and keys do not count yet, with the tenant's artifacts."""
        return Ledger(self.catalog.chunk_store, self.tenant, self.limits, drafts=True)

    def of_every_tenant(self, *more_tables: str) -> list["Ledger"]:
        """Those with sessions, artifacts or conversations. A name that is not printable is a hidden one."""
        tables = ("sessions", "artifacts", "conversations", *more_tables)
        with self.db.read() as tx:
            rows = tx.all(" UNION ".join(f"SELECT tenant FROM {table}" for table in tables))
        return [self.of_tenant(tenant) for (tenant,) in sorted(rows) if tenant.isprintable()]

    def journal(self, session_id: int, name: str) -> Journal:
        journal = self._journals.get(session_id)
        if journal is None:
            journal = self._journals.setdefault(session_id, Journal(self.db, session_id, name))
            self._warm.append(journal)
        return journal

    def find(self, name: str) -> Journal | None:
        checked_name(name, "session")
        with self.db.read() as tx:
            row = self.named(tx, name)
        return self.journal(row.id, name) if row else None

    def get(self, name: str) -> Journal:
        if journal := self.find(name):
            return journal
        raise CounterfoilError(
            "not_found", f"There is no session {name!r}. `counterfoil sessions` lists them."
        )

    def named(self, tx: Transaction, name: str) -> SessionRow | None:
        return next(iter(_select(tx, "tenant = ? AND name = ?", self.tenant, name)), None)

    def starting_with(self, tx: Transaction, prefix: str) -> list[SessionRow]:
        return _select(tx, _BY_NAME, *self._range(prefix))

    def _range(self, prefix: str) -> tuple[str, str, str]:
        return self.tenant, prefix, f"{prefix}\U0010ffff"  # the last code point is in no name

    def row(self, tx: Transaction, session_id: int) -> SessionRow | None:
        return next(iter(_select(tx, "id = ?", session_id)), None)

    def rows(self, *filed_under: str) -> list[SessionRow]:
        """Oldest first. By default, the sessions that are not hidden."""
        tenants = filed_under or (self.tenant,)
        with self.db.read() as tx:
            return _select(tx, f"tenant IN ({', '.join('?' * len(tenants))}) ORDER BY id", *tenants)

    def newest(
        self, tx: Transaction, having: Labels, since_ms: int = 0, limit: int | None = None, prefix: str = ""
    ) -> list[SessionRow]:
        """The sessions with these labels that have changed since then, the last to change first.

        No index holds both labels and times, since every write would have to move its entries. So this looks
        ever further along each, until one label's sessions are all in reach or the newest fill the page.
        The cost is that of the shorter way.
        """
        filters = [_Filter(labels.HOLDERS, labels.IS_HELD, pair) for pair in labels.pairs(having)]
        if prefix:
            filters.append(
                _Filter(f"SELECT id FROM sessions WHERE {_BY_NAME}", _BY_NAME, self._range(prefix))
            )
        # Given one opaque test, and counts as parameters, PostgreSQL plans to stop early, not to sort.
        tests = " AND ".join(["name <> ?", *(each.test for each in filters)])
        fits = f" AND COALESCE({tests}, FALSE) ORDER BY updated_ms DESC, id DESC LIMIT ?"
        values = [SPENT_KEYS, *(value for each in filters for value in each.values)]
        values.append(_ALL if limit is None else limit)
        by_age, reach = "tenant = ? AND updated_ms >= ?", _FIRST_REACH
        while filters:
            for each in filters:
                if not tx.one(f"{each.ids} LIMIT 1 OFFSET ?", *each.values, reach):
                    # The others are in expressions, so that the search starts with the filter.
                    where = f"id IN ({each.ids}) AND tenant || '' = ? AND updated_ms + 0 >= ?{fits}"
                    return _select(tx, where, *each.values, self.tenant, since_ms, *values)
            sql = f"SELECT updated_ms FROM sessions WHERE {by_age} ORDER BY updated_ms DESC LIMIT ? OFFSET ?"
            if not (edge := tx.one(sql, self.tenant, since_ms, 1, reach)):
                break
            if limit and len(rows := _select(tx, by_age + fits, self.tenant, edge[0], *values)) == limit:
                return rows
            reach *= 4
        return _select(tx, by_age + fits, self.tenant, since_ms, *values)

    def label(self, journal: Journal, given: Labels) -> None:
        """Record those of the labels that the session does not have yet."""
        if not given:
            return
        with self.db.read() as tx:
            news = dict(given.items() - labels.of_session(tx, journal.id).items())
        if news:
            with journal.write() as writer:
                writer.append(Labelled(labels=dict(sorted(news.items()))))

    def create(self, tx: Transaction, name: str, opened: Opened, at_ms: int | None = None) -> int | None:
        """Return the new session's id, or None if the name is taken. `at_ms` dates its first event."""
        now_ms = tx.now_ms()
        row = tx.one(
            "INSERT INTO sessions (tenant, name, format, head, configured, created_ms, updated_ms)"
            " VALUES (?, ?, ?, 1, 1, ?, ?) ON CONFLICT (tenant, name) DO NOTHING RETURNING id",
            *(self.tenant, checked_name(name, "session"), opened.format, now_ms, now_ms),
        )
        if row is None:
            return None
        records.insert(tx, row[0], records.Record(1, now_ms if at_ms is None else at_ms, opened))
        return int(row[0])

    def lock(self, tx: Transaction) -> None:
        """Held, before any session's lock, by all who show or hide a session, or end a handle."""
        tx.lock(b"upkeep " + self.tenant.encode())

    def writer(self, tx: Transaction, session_id: int, name: str) -> Writer:
        """For a transaction that spans sessions. It shares no folds, so a rollback spoils none."""
        records.lock(tx, session_id)
        return Writer(Journal(self.db, session_id, name), tx)

    def show(self, writer: Writer) -> None:
        """End the writing of a hidden session, and give it its journal's name."""
        writer.finish()
        sql = "UPDATE sessions SET tenant = ?, name = ?, updated_ms = ? WHERE id = ?"
        writer.tx.run(sql, self.tenant, writer.journal.name, writer.now_ms, writer.journal.id)

    def hide(self, tx: Transaction, session_id: int) -> None:
        """Free a session's name and stop its writers. `ledger/removal.py` does the rest."""
        sql = "UPDATE sessions SET tenant = ?, name = ?, head = 0 WHERE id = ?"
        tx.run(sql, self.removing, str(session_id), session_id)


@dataclass(frozen=True, kw_only=True)
class Event:
    """`data` holds the fields that the stored format gives for `kind`, less those at their defaults."""

    position: int
    kind: str
    at: datetime
    data: dict[str, Any]


def public_events(
    journal: Journal, after: int, until: int | None, kinds: Collection[str] | None
) -> Iterator[Event]:
    for position, at_ms, event in journal.records(after=max(after, 0), until=until, kinds=kinds):
        data = msgspec.to_builtins(event, builtin_types=(bytes,))
        yield Event(position=position, kind=event.kind, at=moment(at_ms), data=data)
