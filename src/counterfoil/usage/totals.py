"""Each session's totals, kept so that a query reads only the sessions that have grown. No call writes them.

A request can stand in several sessions, as in a fork or a resumed log. Of its copies the whole one is the
original, and of those the earliest, in the oldest session. When that changes, all who hold it count again.
"""

import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.formats import format_named
from counterfoil.ledger import text_index
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import SPENT_KEYS, Ledger
from counterfoil.ledger.text_index import among
from counterfoil.usage.estimates import Estimator, Largest, Part
from counterfoil.usage.prices import FREE, price_of
from counterfoil.usage.requests import KINDS, Request, requests_in
from counterfoil.values import digest, pack, unpack

_QUARTER_MS = 15 * 60_000  # in every time zone, a day starts on a quarter of an hour
_BATCH_REQUESTS, _BATCH_SESSIONS = 1_000, 100
_METHOD = zlib.crc32(f"{version('counterfoil')} {version('genai-prices')}".encode())

# The start of a quarter of an hour, the model, the requests, four counts of tokens, and dollars or None.
Total = Sequence[Any]
Rank = tuple[int, int, int]  # the original's is the least

_HOLDERS = """SELECT a.identity, a.lack, a.at_ms, (
        SELECT b.session FROM usage_requests b WHERE b.identity = a.identity
        ORDER BY b.lack, b.at_ms, b.session LIMIT 1)
    FROM usage_requests a WHERE a.session = ?"""


class Summary(NamedTuple):
    totals: Sequence[Total]
    parts: Sequence[Part]
    largest: Sequence[Largest]


class Stored(NamedTuple):
    """`sources` are the sessions with the originals of its copies, which `own` leaves out."""

    first_ms: int
    last_ms: int
    sources: Sequence[int]
    own: Summary
    whole: Summary


class Counted:
    """A session's requests, read from its events."""

    def __init__(self, ledger: Ledger, id: int, name: str, format: str, head: int) -> None:
        self.id, self.head = id, head
        events = Journal(ledger.db, id, name).records(until=head, kinds=KINDS)
        self._requests = requests_in(events, format_named(format))
        self._prices = [price_of(request) for request in self._requests]
        self._best: dict[int, Request] = {}
        for request in self._requests:
            identity = int.from_bytes(digest(ledger.tenant, request.identity)[:8], signed=True)
            self._best[identity] = min(self._best.get(identity, request), request, key=self._rank)
        self.ranks = {identity: self._rank(request) for identity, request in self._best.items()}

    def _rank(self, request: Request) -> Rank:
        return -request.tokens.output, request.at_ms, self.id

    def summary(self, copies: Collection[int] = (), since_ms: int = 0) -> Summary:
        counts = {
            id(request)
            for identity, request in self._best.items()
            if identity not in copies and request.at_ms >= since_ms
        }
        totals: dict[tuple[int, str | None, bool], list[Any]] = {}
        prices = []
        for request, price in zip(self._requests, self._prices, strict=True):
            prices.append((price or FREE) if id(request) in counts else None)
            if id(request) in counts:
                key = (request.at_ms - request.at_ms % _QUARTER_MS, request.model, price is None)
                more = (1, *request.tokens[:4], (price or FREE).dollars)
                totals[key] = [a + b for a, b in zip(totals.get(key, (0,) * 6), more, strict=True)]
        estimator = Estimator(self._requests, prices)
        rows = [
            (at_ms, model, *sums[:5], None if is_unpriced else sums[5])
            for (at_ms, model, is_unpriced), sums in totals.items()
        ]
        return Summary(rows, estimator.parts(), estimator.largest)


def counted(ledger: Ledger, sessions: Iterable[Sequence[Any]], damaged: list[str]) -> Iterator[Counted]:
    for id, name, format, head in sessions:
        try:
            yield Counted(ledger, id, name, format, head)
        except CounterfoilError as error:
            if error.code == "damaged":
                damaged.append(name)
            elif error.code != "session_deleted":
                raise


def _of_tenant(columns: str, session_ids: Sequence[int] | None) -> str:
    return (
        f"SELECT s.id, s.name, s.format, s.head{columns}"
        " FROM sessions s LEFT JOIN usage_totals u ON u.session = s.id"
        f" WHERE s.tenant || '' = ? AND s.name <> ?{among('s.id', session_ids)}"
    )


def catch_up(ledger: Ledger, session_ids: Sequence[int] | None) -> bool:
    """Count these sessions, or all. Return False if the store cannot be written now."""
    sql = f"{_of_tenant('', session_ids)} AND (u.session IS NULL OR u.position <> s.head OR u.method <> ?)"
    with ledger.db.read() as tx:
        epoch = text_index.epoch(tx)
        behind = sorted(tx.all(sql, ledger.tenant, SPENT_KEYS, _METHOD))
    try:
        for batch in _in_batches(counted(ledger, behind, [])):
            with ledger.db.write(synced=False) as tx:
                text_index.lock(tx)
                for session in batch if text_index.epoch(tx) == epoch else ():
                    _store(ledger, tx, session)
    except CounterfoilError as error:
        if error.code not in text_index.UNWRITABLE:
            raise
        return False
    return True


def _in_batches(sessions: Iterable[Counted]) -> Iterator[list[Counted]]:
    batch: list[Counted] = []
    for session in sessions:
        batch.append(session)
        if len(batch) >= _BATCH_SESSIONS or sum(len(each.ranks) for each in batch) >= _BATCH_REQUESTS:
            yield batch
            batch = []
    if batch:
        yield batch


def _store(ledger: Ledger, tx: Transaction, session: Counted) -> None:
    id = session.id
    sql = """SELECT 1 FROM sessions s LEFT JOIN usage_totals u ON u.session = s.id
        WHERE s.id = ? AND s.tenant = ? AND COALESCE(u.position, 0) <= ?"""
    if not tx.one(sql, id, ledger.tenant, session.head):  # it was deleted, or a rival has counted further
        return
    before = tx.all(_HOLDERS, id)
    had, has = {row[:3] for row in before}, {(each, *rank[:2]) for each, rank in session.ranks.items()}
    sql = "DELETE FROM usage_requests WHERE session = ? AND identity = ?"
    tx.run_many(sql, [(id, row[0]) for row in had - has])
    tx.run_many("INSERT INTO usage_requests VALUES (?, ?, ?, ?)", [(id, *row) for row in has - had])
    copies = copies_in(tx, id)
    moved = list({row[0] for row in before if row[3] == id} ^ (session.ranks.keys() - copies.keys()))
    for start in range(0, len(moved), _BATCH_REQUESTS):
        holders = among("identity", moved[start : start + _BATCH_REQUESTS])
        text_index.count_again(tx, f"SELECT session FROM usage_requests WHERE session <> {id:d}{holders}")
    times = [rank[1] for rank in session.ranks.values()] or [0]
    whole = session.summary() if copies else None
    data = pack((min(times), sorted(set(copies.values())), session.summary(copies), whole))
    tx.queue("DELETE FROM usage_totals WHERE session = ?", id)
    row = (id, session.head, _METHOD, max(times), zlib.crc32(data), data)
    tx.queue("INSERT INTO usage_totals VALUES (?, ?, ?, ?, ?, ?)", *row)


def copies_in(tx: Transaction, session_id: int) -> dict[int, int]:
    """For each of its requests that is a copy, the session that has the original."""
    return {identity: first for identity, _, _, first in tx.all(_HOLDERS, session_id) if first != session_id}


def stored(
    ledger: Ledger, session_ids: Sequence[int] | None, since_ms: int = 0
) -> Iterator[tuple[Sequence[Any], Stored | None]]:
    """Each session as `counted` takes it, with its totals if they hold, less those that ended earlier."""
    sql = _of_tenant(", u.position, u.last_ms, u.checksum, u.data", session_ids)
    with ledger.db.read() as tx:
        sql += " AND (COALESCE(u.position, 0) <> s.head OR u.last_ms >= ?)"
        rows = tx.all(sql, ledger.tenant, SPENT_KEYS, since_ms)
    for *session, position, last_ms, checksum, data in rows:
        if position == session[3] and isinstance(data, bytes) and zlib.crc32(data) == checksum:
            first_ms, sources, own, whole = unpack(data)
            yield session, Stored(first_ms, last_ms, sources, own := Summary(*own), Summary(*whole or own))
        else:
            yield session, None
