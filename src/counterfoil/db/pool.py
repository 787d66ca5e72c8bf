"""Connections for any number of threads, none of which is used on both sides of a fork.

A child that inherits an open SQLite connection believes that it holds the parent's file locks. The parent
may then delete the log that the child is writing. So those are closed just before a fork. A child simply
forgets its connections to a server.
"""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

from counterfoil.db.waiting import Deadline
from counterfoil.errors import CounterfoilError
from counterfoil.system.processes import around_fork

_MOST_IDLE = 8
_MOST_TO_SERVER = 12
_FORK_WAIT_SECONDS = 30
_LOOK_AGAIN_SECONDS = 0.02


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)


class Loan(Generic[C]):
    """It has its connection from the moment that the pool has not, so no interrupt can fall between."""

    connection: C | None = None


class Pool(Generic[C]):
    def __init__(self, connect: Callable[[Deadline], C], *, to_server: bool = False) -> None:
        self._connect, self._to_server = connect, to_server
        self._most_idle = _MOST_TO_SERVER if to_server else _MOST_IDLE
        self._idle: list[C] = []
        self._closed = False
        self._reset()
        with _registering:
            _pools.add(self)
        if not to_server:  # for a program that never closes its store
            weakref.finalize(self, _close_all, self._idle)

    def _reset(self) -> None:
        self._lent: dict[Loan[C], int] = {}  # to which thread
        self._draining = False
        self._lock = threading.RLock()
        self._returns: SimpleQueue[None] = SimpleQueue()  # unlike a Condition, no interrupt can jam it
        self.writer = threading.RLock()  # threads queue here, and not in a sleeping retry loop

    def lend(self, loan: Loan[C], deadline: Deadline, *, urgent: bool = False) -> C:
        """A thread that is `urgent`, or has one already, never waits: others may be waiting for it."""
        thread = threading.get_ident()
        while True:
            with self._lock:
                if self._closed:
                    raise CounterfoilError("closed", "The store is closed. Open it again to use it.")
                if urgent or not self._must_wait(thread):
                    self._lent[loan] = thread
                    if self._idle:
                        loan.connection = self._idle[-1]
                        del self._idle[-1]
                    break
            if not self._draining and time.monotonic() > deadline.for_threads:
                raise CounterfoilError("busy", "Every connection to the store stayed in use. Retry.")
            self._await_a_return()
        if loan.connection is None:
            loan.connection = self._connect(deadline)
        return loan.connection

    def _must_wait(self, thread: int) -> bool:
        is_short = self._draining or (self._to_server and len(self._lent) >= _MOST_TO_SERVER)
        return is_short and thread not in self._lent.values()

    def _await_a_return(self) -> None:
        with suppress(Empty):
            self._returns.get(timeout=_LOOK_AGAIN_SECONDS)

    def take_back(self, loan: Loan[C]) -> None:
        """Doing it again does nothing."""
        with self._lock:
            connection = loan.connection
            has_room = not self._closed and len(self._idle) < self._most_idle
            if connection and has_room and loan in self._lent:  # or else it was lent before a fork
                loan.connection = None
                self._idle.append(connection)
        if loan.connection:
            loan.connection.close()
            loan.connection = None
        with self._lock:
            self._lent.pop(loan, None)
        if (self._to_server or self._draining) and self._returns.qsize() < _MOST_TO_SERVER:
            self._returns.put(None)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            _close_all(self._idle)

    def _drain(self) -> None:
        self._draining, deadline = True, time.monotonic() + _FORK_WAIT_SECONDS
        while True:
            with self._lock:
                if not self._lent or time.monotonic() > deadline:
                    _close_all(self._idle)
                    return
            self._await_a_return()


def _close_all(connections: list[C]) -> None:
    while connections:
        connection = connections[-1]
        del connections[-1]
        try:
            connection.close()
        except BaseException:
            connection.close()
            raise


_pools: weakref.WeakSet[Pool[Any]] = weakref.WeakSet()
_registering = threading.Lock()
_inherited: list[_Closable] = []  # closing one would end the parent's session


def _before_fork() -> None:
    _registering.acquire()
    for pool in _pools:
        if not pool._to_server:
            pool._drain()


def _in_parent() -> None:
    for pool in _pools:
        pool._draining = False
    _registering.release()


def _in_child() -> None:
    for pool in _pools:
        _inherited.extend(filter(None, (*pool._idle, *(loan.connection for loan in pool._lent))))
        pool._idle.clear()
        pool._reset()
    _registering.release()


around_fork(before=_before_fork, in_parent=_in_parent, in_child=_in_child)
