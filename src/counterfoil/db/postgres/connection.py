"""Transactions that wait for the server only when they need an answer, and that outlast their connection.

A write is logged as it goes. When its connection is lost, or it loses a deadlock, it is run again on a new
one. If every reply is the same as before, so is all that the caller decided from them, and it goes on.
"""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from typing import Any, cast

from counterfoil.db.interface import Row
from counterfoil.db.postgres.server import Server
from counterfoil.db.postgres.wire import Failure, Reply, Statement, Wire
from counterfoil.errors import CounterfoilError

NOW_MS = "(date_part('epoch', clock_timestamp()) * 1000)::bigint"

_BEGIN = ("BEGIN ISOLATION LEVEL READ COMMITTED", ())
_BEGIN_SNAPSHOT = ("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY", ())
_COMMIT, _ROLLBACK, _CLOCK = ("COMMIT", ()), ("ROLLBACK", ()), (f"SELECT {NOW_MS}", ())
# The second lock is the connection's own. Whoever gets it knows that its transaction has ended.
_LOCK = f"SELECT {NOW_MS} FROM pg_advisory_xact_lock(?) a, pg_advisory_xact_lock(?) b"
_STAMP = f"""INSERT INTO commits VALUES (?, ?, {NOW_MS})
    ON CONFLICT (connection) DO UPDATE SET number = excluded.number, at_ms = excluded.at_ms"""

_MOST_QUEUED, _MOST_LOGGED = 200, 500


class Connection:
    """Connects on first use, and again whenever it must."""

    _begin: Statement | None

    def __init__(self, server: Server) -> None:
        self._server = server
        self._wire: Wire | None = None
        self._id, self._commits = secrets.randbits(63), 0
        self.finish()

    def begin_snapshot(self) -> None:
        self._begin = _BEGIN_SNAPSHOT

    def begin_write(self) -> None:
        self._begin = _BEGIN

    def finish(self) -> None:
        """Roll back whatever is open, and be ready for the next user."""
        self._begin = None
        self._has_begun = self._has_written = False
        self._queued: list[Statement] = []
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
        self._has_written = True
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

    def _ask(self, sql: str, parameters: Sequence[Any]) -> Reply:
        self._has_written = self._has_written or not sql.lstrip().startswith("SELECT")
        self._queued.append((sql, parameters))
        return self._flush()

    def lock(self, name: bytes) -> None:
        hashed = hashlib.blake2b(name, digest_size=8, key=self._server.address.schema.encode()).digest()
        self._queued.append((_LOCK, (int.from_bytes(hashed, signed=True), self._id)))

    def now_ms(self) -> int:
        """In a write, the time when it last got a lock."""
        if self._now_ms is None or self._begin is not _BEGIN:
            self._queued.append(_CLOCK)
            self._flush()
        return cast(int, self._now_ms)

    def maintain(self, sql: str) -> None:
        """Run a statement that cannot be in a transaction, however long it takes. It must name its schema."""
        self._connected().exchange([(sql, ())], None)

    def _flush(self) -> Reply:
        batch, self._queued = self._queued, []
        if self._begin is _BEGIN and not self._has_begun and not (batch and batch[0][0] is _LOCK):
            batch.insert(0, (_LOCK, (self._id, self._id)))
        deadline = None
        while True:
            try:
                replies = self._exchange(batch, again=deadline is not None)
                break
            except Failure as failure:
                deadline = self._before_retrying(failure, deadline)
        for statement, reply in zip(batch, replies, strict=True):
            if statement is _CLOCK or statement[0] is _LOCK:
                self._now_ms = cast(list[Row], reply)[0][0]
        if self._begin:
            self._has_begun = True
            if self._begin is _BEGIN and self._log is not None and len(self._log) < _MOST_LOGGED:
                self._log += zip(batch, replies, strict=True)
            else:
                self._log = None
        return replies[-1]

    def _before_retrying(self, failure: Failure, deadline: float | None) -> float:
        """Raise unless the transaction can be run again. Return the time at which to give up."""
        if self._log is None:
            raise failure
        deadline = self._server.pause_after(failure, deadline)
        self.close()
        return deadline

    def _exchange(self, batch: list[Statement], *, again: bool) -> list[Reply]:
        if self._has_begun and not again:
            assert self._wire
            return self._wire.exchange(batch, self._server.silence_seconds)
        wire = self._connected()
        opening = [self._begin] if self._begin else []
        if not wire.is_direct:
            opening.append(self._server.for_transaction)
        if self._begin is _BEGIN_SNAPSHOT:  # it blocks nobody, so it may be as slow as it likes
            opening.append(("SET LOCAL idle_in_transaction_session_timeout = 0", ()))
        if self._log:
            self._run_again(wire, opening, self._log)
            opening = []
        return wire.exchange(opening + batch, self._server.silence_seconds)[len(opening) :]

    def _run_again(self, wire: Wire, opening: list[Statement], log: list[tuple[Statement, Reply]]) -> None:
        replies = wire.exchange(opening + [statement for statement, _ in log], self._server.silence_seconds)
        for (statement, before), now in zip(log, replies[len(opening) :], strict=True):
            if now != before and statement is not _CLOCK and statement[0] is not _LOCK:
                raise CounterfoilError(
                    "busy",
                    f"A change to the store at {self._server.address.location} was interrupted, and "
                    "another writer came first. Nothing was changed. Retry.",
                )

    def commit(self) -> None:
        if not self._has_written:
            return
        if not self._has_begun:
            self._flush()
        self._commits += 1
        batch, deadline = [*self._queued, (_STAMP, (self._id, self._commits)), _COMMIT], None
        while True:
            try:
                if deadline is not None:
                    self._exchange([_CLOCK], again=True)
                self._exchange(batch, again=False)
                return
            except Failure as failure:
                if failure.is_lost and self._did_commit():
                    return
                deadline = self._before_retrying(failure, deadline)

    def _did_commit(self) -> bool:
        """Each commit stamps its number on the connection's row. A transaction's id would not do for this:
        after a crash the server can give it out again."""
        self.close()
        asking = Connection(self._server)
        try:
            asking.begin_write()
            asking._queued.append((_LOCK, (self._id, asking._id)))
            return asking.one("SELECT number FROM commits WHERE connection = ?", self._id) == (self._commits,)
        except Failure as failure:
            self._id = secrets.randbits(63)
            raise CounterfoilError(
                "commit_unknown",
                f"The store at {self._server.address.location} went away during a commit, which may or may "
                f"not have happened. When it is back, ask again under the same id or key. ({failure})",
            ) from None
        finally:
            asking.close()

    def _connected(self) -> Wire:
        if self._wire is None or self._wire.is_closed:
            self._wire = self._server.connect()
        return self._wire
