"""Connections for any number of threads, none of which is used on both sides of a fork.

A child that inherits an open SQLite connection believes that it holds the parent's file locks. The parent
may then delete the log that the child is writing. So those are closed just before a fork. A child simply
forgets its connections to a server.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from counterfoil import disk
from counterfoil.errors import CounterfoilError

_MOST_IDLE = 8
_MOST_TO_SERVER = 12
_FORK_WAIT_SECONDS = 30


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)


class Pool(Generic[C]):
    def __init__(self, connect: Callable[[], C], *, to_server: bool = False) -> None:
        self._connect, self._to_server = connect, to_server
        self._most_idle = _MOST_TO_SERVER if to_server else _MOST_IDLE
        self._idle: list[C] = []
        self._closed = False
        self._reset()
        with _registering:
            _pools.add(self)

    def _reset(self) -> None:
        self._lent: dict[int, int] = {}  # by thread
        self._draining = False
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self.writer = threading.Lock()  # threads queue here, and not in SQLite's sleeping retry loop

    def take(self, *, urgent: bool = False) -> C:
        """A thread that is `urgent`, or has one already, never waits: others may be waiting for it."""
        thread = threading.get_ident()
        with self._lock:
            while self._must_wait() and not urgent and thread not in self._lent:
                self._changed.wait()
            if self._closed:
                raise CounterfoilError("closed", "The store is closed. Open it again to use it.")
            self._lent[thread] = self._lent.get(thread, 0) + 1
            if self._idle:
                return self._idle.pop()
        try:
            return self._connect()
        except BaseException:
            self.give_back(None)
            raise

    def _must_wait(self) -> bool:
        return self._draining or (self._to_server and not self._closed and len(self._lent) >= _MOST_TO_SERVER)

    def give_back(self, connection: C | None) -> None:
        thread = threading.get_ident()
        with self._lock:
            if connection and (self._closed or len(self._idle) >= self._most_idle):
                connection.close()
            elif connection:
                self._idle.append(connection)
            if (count := self._lent.pop(thread, 1)) > 1:
                self._lent[thread] = count - 1
            if self._draining:
                self._changed.notify_all()
            elif self._to_server:
                self._changed.notify()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._changed.notify_all()
            self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _drain(self) -> None:
        with self._lock:
            self._draining = True
            self._changed.wait_for(lambda: not self._lent, _FORK_WAIT_SECONDS)
            self._close_idle()

    def _resume(self) -> None:
        with self._lock:
            self._draining = False
            self._changed.notify_all()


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
        pool._resume()
    _registering.release()


def _in_child() -> None:
    for pool in _pools:
        pool._reset()
        _inherited.extend(pool._idle)
        pool._idle.clear()
    _registering.release()


disk.around_fork(before=_before_fork, in_parent=_in_parent, in_child=_in_child)
