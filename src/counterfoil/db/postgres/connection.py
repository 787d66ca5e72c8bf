"""Transactions that wait for the server only when they need an answer, and that outlast their connection.

A write is logged as it goes. When its connection is lost, or it loses a deadlock, it is run again on a new
one. If every reply is the same as before, so is all that the caller decided from them, and it goes on.
"""

import hashlib
import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, cast

from counterfoil.db.interface import Query, Row
from counterfoil.db.postgres.server import NOW_MS, Server
from counterfoil.db.postgres.stamps import Stamps
from counterfoil.db.postgres.wire import Failure, Reply, Statement, Wire
from counterfoil.db.waiting import Deadline

_BEGIN = ("BEGIN ISOLATION LEVEL READ COMMITTED", ())
_BEGIN_SNAPSHOT = ("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY", ())
_NO_IDLE_TIMEOUT = ("SET LOCAL idle_in_transaction_session_timeout = 0", ())
_UNSYNCED = ("SELECT WHERE set_config('synchronous_commit', 'off', true) IS NULL", ())
_COMMIT, _ROLLBACK = ("COMMIT", ()), ("ROLLBACK", ())
_CLOCK = f"SELECT {NOW_MS}"
_LOCK = f"SELECT {NOW_MS}, pg_advisory_xact_lock(?) IS NULL"
_DUPLICATE = "23505"

_MOST_QUEUED, _MOST_LOGGED = 200, 500
_NOTICEABLE_SECONDS = 0.05


@lru_cache(256)
def _locking(schema: str, name: bytes) -> Statement:
    hashed = hashlib.blake2b(name, digest_size=8, key=schema.encode()).digest()
    return _LOCK, (int.from_bytes(hashed, signed=True),)


class Connection:
    """Connects on first use, and again whenever it must."""

    _begin: Statement | None

    def __init__(self, server: Server, deadline: Deadline) -> None:
        self._server, self._stamps = server, Stamps(server)
        self._wire: Wire | None = None
        self.wait_until(deadline)
        self.finish()

    def wait_until(self, deadline: Deadline) -> None:
        """What its user has left of `busy_seconds` is how long a lock, or the server, is waited for."""
        self._seconds_left = max(deadline.at - time.monotonic(), 0)

    def begin_snapshot(self) -> None:
        self._begin = _BEGIN_SNAPSHOT

    def begin_write(self) -> None:
        self._begin = _BEGIN
        if self._seconds_left < self._server.busy_seconds - _NOTICEABLE_SECONDS:
            self._queued.append(self._server.waiting_for_locks(self._seconds_left))

    def finish(self) -> None:
        """Roll back whatever is open, and be ready for the next user."""
        self._begin = None
        self._has_begun = self._has_written = self._allows_loss = False
        self._queued: list[Statement] = []
        self._prefetched: dict[Statement, Reply] = {}
        self._log: list[tuple[Statement, Reply]] | None = []
        self._now_ms: int | None = None
        if self._wire and self._wire.in_transaction:
            try:
                self._wire.exchange([_ROLLBACK], self._server.silence_seconds)
            except Failure:
                self.close()

    def close(self) -> None:
        if self._wire:
            self._wire.close()

    def queue(self, sql: str, *parameters: Any) -> None:
        self._note_write()
        self._queued.append((sql, parameters))
        if not self._begin or len(self._queued) >= _MOST_QUEUED:
            self._flush()

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            self.queue(sql, *row)

    def run(self, sql: str, *parameters: Any) -> int:
        return reply if isinstance(reply := self._ask(sql, parameters), int) else len(reply)

    def all(self, sql: str, *parameters: Any) -> list[Row]:
        return [] if isinstance(reply := self._ask(sql, parameters), int) else list(reply)

    def one(self, sql: str, *parameters: Any) -> Row | None:
        reply = self._ask(sql, parameters)
        return reply[0] if reply and not isinstance(reply, int) else None

    def prefetch(self, queries: Sequence[Query]) -> None:
        statements: list[Statement] = [(query[0], query[1:]) for query in queries]
        self._queued += statements
        self._prefetched = dict(zip(reversed(statements), reversed(self._flush()), strict=False))

    def _ask(self, sql: str, parameters: Sequence[Any]) -> Reply:
        if self._prefetched and (sql, parameters) in self._prefetched:
            return self._prefetched.pop((sql, parameters))
        if not sql.lstrip().startswith("SELECT"):
            self._note_write()
        self._queued.append((sql, parameters))
        return self._flush()[-1]

    def _note_write(self) -> None:
        self._has_written = True
        self._prefetched.clear()

    def allow_loss(self) -> None:
        self._allows_loss = True

    def lock(self, name: bytes) -> None:
        self._prefetched.clear()
        self._queued.append(_locking(self._server.address.schema, name))

    def now_ms(self) -> int:
        """In a write, the time when it last got a lock."""
        if self._now_ms is None or self._begin is not _BEGIN:
            self._ask(_CLOCK, ())
        return cast(int, self._now_ms)

    def maintain(self, sql: str) -> Reply:
        """Run a statement outside any transaction, however long it takes. It must name its schema."""
        return self._connected().exchange([(sql, ())], None)[0]

    def commit(self) -> None:
        if not self._has_written:
            return
        deadline = None
        while True:
            batch = [*self._queued, _UNSYNCED if self._allows_loss else self._stamps.next()]
            may_be_sent = False
            try:
                self._connected()
                may_be_sent = True
                self._exchange(batch, again=deadline is not None, commits=True)
                return
            except Failure as failure:
                if failure.is_lost and may_be_sent:
                    self.close()
                    if not self._allows_loss and self._stamps.last_was_committed():
                        return
                deadline = self._before_retrying(failure, deadline)

    def _flush(self) -> list[Reply]:
        batch, self._queued, deadline = self._queued, [], None
        while True:
            try:
                replies = self._exchange(batch, again=deadline is not None)
                break
            except Failure as failure:
                deadline = self._before_retrying(failure, deadline)
        if self._begin:
            self._has_begun = True
            if self._begin is _BEGIN and self._log is not None and len(self._log) < _MOST_LOGGED:
                self._log += zip(batch, replies, strict=True)
            else:
                self._log = None
        return replies

    def _before_retrying(self, failure: Failure, deadline: float | None) -> float:
        """Raise unless the transaction can be run again. Return the time at which to give up."""
        if self._log is None:
            raise failure
        deadline = self._server.pause_after(failure, deadline, self._seconds_left)
        self.close()
        return deadline

    def _exchange(self, batch: list[Statement], *, again: bool, commits: bool = False) -> list[Reply]:
        is_under_way = self._has_begun and not again
        wire = cast(Wire, self._wire) if is_under_way else self._connected()
        is_implicit = commits and wire.is_direct and not self._has_begun  # one exchange is one transaction
        opening = [] if is_under_way or is_implicit else self._opening(wire)
        if again and self._log:
            self._run_again(wire, opening, self._log)
            opening = []
        ending = [_COMMIT] if commits and not is_implicit else []
        replies = wire.exchange(opening + batch + ending, self._server.silence_seconds)[len(opening) :]
        for (sql, _), reply in zip(batch, replies, strict=False):
            if sql is _LOCK or sql is _CLOCK:
                self._now_ms = cast(list[Row], reply)[0][0]
        return replies

    def _opening(self, wire: Wire) -> list[Statement]:
        opening: list[Statement] = [self._begin] if self._begin else []
        if not wire.is_direct:
            opening.append(self._server.for_transaction)
        return [*opening, _NO_IDLE_TIMEOUT] if self._begin is _BEGIN_SNAPSHOT else opening

    def _run_again(self, wire: Wire, opening: list[Statement], log: list[tuple[Statement, Reply]]) -> None:
        statements = opening + [statement for statement, _ in log]
        overtaken = Failure("40001", "the change was interrupted, and another writer came first")
        try:
            replies = wire.exchange(statements, self._server.silence_seconds)
        except Failure as failure:
            raise (overtaken if failure.state == _DUPLICATE else failure) from None
        for ((sql, _), before), now in zip(log, replies[len(opening) :], strict=True):
            if now != before and sql is not _CLOCK and sql is not _LOCK:
                raise overtaken

    def _connected(self) -> Wire:
        if self._wire is None or self._wire.is_closed:
            self._wire = self._server.connect()
        return self._wire
