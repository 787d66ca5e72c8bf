"""Owners on many machines: a process holds one lease, on the database's clock, and counts tokens off it.

A renewal says how many tokens had been claimed by then, and which of those are still held. One claimed since
lives by default, so neither `claim` nor `release` waits for the server. A lapsed lease is never renewed.
"""

import os
import secrets
import struct
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from queue import Empty, SimpleQueue

from counterfoil.db.interface import Transaction
from counterfoil.db.postgres.server import NOW_MS
from counterfoil.db.waiting import Deadline
from counterfoil.errors import CounterfoilError
from counterfoil.system.processes import around_fork, has_ended, this_machine

_COUNT_BITS = 24
_HEARTBEAT_SECONDS = 1.0
_LEAST_PAUSE_SECONDS = 0.1
_KEEP_STAMPS_MS = 24 * 60 * 60 * 1000


class _Lease:
    def __init__(self) -> None:
        self.id = secrets.randbits(62 - _COUNT_BITS)
        self.claimed = 0
        self.held: set[int] = set()
        self.is_stale = False  # a token was released since the last renewal
        self._renewed_at = (0.0, 0.0)

    def age_seconds(self) -> float:
        """Each clock catches what the other misses: a suspended machine, and a clock set back."""
        return max(time.monotonic() - self._renewed_at[0], time.time() - self._renewed_at[1])

    def write(self, tx: Transaction, sql: str, *parameters: object) -> bool:
        asked_at = time.monotonic(), time.time()
        if is_written := tx.run(sql, *parameters) > 0:
            self._renewed_at = asked_at
        return is_written


class Leases:
    def __init__(
        self,
        connection: Callable[..., AbstractContextManager[Transaction]],
        deadline: Callable[[], Deadline],
        seconds: float,
    ) -> None:
        self._deadline = deadline
        self._connection, self._seconds = connection, min(max(seconds, 0.05), 1e9)
        self._expiry = f"{NOW_MS} + {int(self._seconds * 1000)}"
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._leases: dict[int, _Lease] = {}
        self._current: _Lease | None = None
        self._is_renewing = False
        self._wakes: SimpleQueue[None] = SimpleQueue()  # takes no lock, so a finalizer may use it
        self._watched: dict[int, tuple[int, float]] = {}

    def claim(self) -> int:
        deadline, token = self._deadline(), 0  # the thread before this one may be waiting for the server
        try:
            with self._lock:
                lease = self._current
                if not lease or self._is_spent(lease):
                    lease = self._current = self._acquire(deadline)
                if not self._is_renewing:
                    self._start_renewing()
                    self._is_renewing = True
                token = lease.id << _COUNT_BITS | lease.claimed + 1
                try:
                    lease.held.add(lease.claimed + 1)
                finally:
                    lease.claimed += 1
            return token
        except BaseException:
            self.release(token)
            raise

    def _is_spent(self, lease: _Lease) -> bool:
        return lease.age_seconds() > self._seconds * 2 / 3 or bool((lease.claimed + 1) >> _COUNT_BITS)

    def _start_renewing(self) -> None:
        threading.Thread(target=self._keep_renewing, name="counterfoil-lease", daemon=True).start()

    def _acquire(self, deadline: Deadline) -> _Lease:
        sql = f"INSERT INTO leases VALUES (?, {self._expiry}, ?, ?, 0, ?) ON CONFLICT DO NOTHING"
        with self._connection(deadline) as tx:
            tx.run(f"DELETE FROM leases WHERE expires_ms < {NOW_MS}")
            tx.run(f"DELETE FROM commits WHERE at_ms < {NOW_MS} - ?", _KEEP_STAMPS_MS)
            while not (lease := _Lease()).write(tx, sql, lease.id, this_machine(), os.getpid(), b""):
                continue
        self._leases[lease.id] = lease
        return lease

    def release(self, token: int) -> None:
        lease_id, count = divmod(token, 1 << _COUNT_BITS)
        if (lease := self._leases.get(lease_id)) and count in lease.held:
            try:
                lease.held.discard(count)
            finally:
                if not lease.is_stale:
                    lease.is_stale = True
                    self._wakes.put(None)

    def _keep_renewing(self) -> None:
        """A release is told at once, but a stream of them less and less often, down to one a heartbeat."""
        heartbeat_seconds = min(self._seconds / 4, _HEARTBEAT_SECONDS)
        pause_seconds = 0.0
        while True:
            is_stream = not self._wakes.empty()
            with suppress(Empty):
                self._wakes.get(timeout=heartbeat_seconds - pause_seconds)
            with self._lock:
                due = [lease for lease in self._leases.values() if lease.held or lease.is_stale]
                self._leases = {lease.id: lease for lease in (*due, self._current) if lease}
                if not due:
                    self._is_renewing = False
                    return
            for lease in due:
                self._renew(lease)
            pause_seconds = min(_LEAST_PAUSE_SECONDS + (pause_seconds if is_stream else 0), heartbeat_seconds)
            time.sleep(pause_seconds)

    def _renew(self, lease: _Lease) -> None:
        lease.is_stale = False
        claimed = lease.claimed  # before `held`, which a claim joins first
        held = tuple(lease.held)
        sql = f"UPDATE leases SET expires_ms = {self._expiry}, claimed = ?, held = ?"
        try:
            with self._connection() as tx:
                row = (claimed, struct.pack(f">{len(held)}I", *held), lease.id)
                stands = lease.write(tx, f"{sql} WHERE id = ? AND expires_ms > {NOW_MS}", *row)
        except CounterfoilError:
            lease.is_stale = True
            stands = lease.age_seconds() < self._seconds
        if not stands:
            with self._lock:
                self._leases.pop(lease.id, None)
                if self._current is lease:
                    self._current = None

    def lives(self, tx: Transaction, token: int) -> bool:
        return self._look_up(tx, token) is not False

    def surely_lives(self, tx: Transaction, token: int) -> bool:
        expires_ms = self._look_up(tx, token)
        if isinstance(expires_ms, bool):
            return expires_ms
        now = time.monotonic()
        self._watched = {
            t: seen for t, seen in self._watched.copy().items() if now - seen[1] < _HEARTBEAT_SECONDS
        }
        first_seen_ms = self._watched.get(token, (expires_ms,))[0]
        if expires_ms > first_seen_ms:
            self._watched.pop(token, None)
            return True
        self._watched[token] = first_seen_ms, now
        return False

    def _look_up(self, tx: Transaction, token: int) -> bool | int:
        """Whether the token lives, where that is certain. Otherwise when its lease will lapse."""
        lease_id, count = divmod(token, 1 << _COUNT_BITS)
        own = self._leases.get(lease_id)
        if own and (count not in own.held or own.age_seconds() < self._seconds):
            return count in own.held
        sql = "SELECT expires_ms, machine, process, claimed, held FROM leases"
        if (row := tx.one(f"{sql} WHERE id = ? AND expires_ms > {NOW_MS}", lease_id)) is None:
            return False
        expires_ms, machine, process, claimed, held = row
        if count <= claimed and (count,) not in struct.iter_unpack(">I", held):
            return False
        return not has_ended(process) if machine and machine == this_machine() else int(expires_ms)

    def end(self) -> None:
        leases, self._leases, self._current = self._leases, {}, None
        self._wakes.put(None)
        with suppress(CounterfoilError), self._connection() as tx:
            tx.run_many("DELETE FROM leases WHERE id = ?", [(id,) for id in leases])


_all: weakref.WeakSet[Leases] = weakref.WeakSet()


def _forget_the_parents_leases() -> None:
    for leases in _all:
        leases._reset()


around_fork(in_child=_forget_the_parents_leases)
