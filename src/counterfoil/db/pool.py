"""SQLite connections for any number of threads, none of which is carried across a fork.

A child that inherits an open connection believes that it holds the parent's file locks. The parent may
then delete the log that the child is writing. So every connection is closed just before a fork.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from counterfoil import disk
from counterfoil.errors import CounterfoilError

_MOST_IDLE = 8
_FORK_WAIT_SECONDS = 30


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)


class Pool(Generic[C]):
    def __init__(self, connect: Callable[[], C]) -> None:
        self._connect = connect
        self._idle: list[C] = []
        self._closed = False
        self._reset()
        with _registering:
            _pools.add(self)

    def _reset(self) -> None:
        self._lent: dict[int, int] = {}  # by thread
        self._draining = False
        self._changed = threading.Condition(threading.Lock())
        self.writer = threading.Lock()  # threads queue here, and not in SQLite's sleeping retry loop

    def take(self) -> C:
        thread = threading.get_ident()
        with self._changed:
            while self._draining and thread not in self._lent:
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

    def give_back(self, connection: C | None) -> None:
        thread = threading.get_ident()
        with self._changed:
            if connection and (self._closed or len(self._idle) >= _MOST_IDLE):
                connection.close()
            elif connection:
                self._idle.append(connection)
            if (count := self._lent.pop(thread, 1)) > 1:
                self._lent[thread] = count - 1
            if self._draining:
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _drain(self) -> None:
        with self._changed:
            self._draining = True
            self._changed.wait_for(lambda: not self._lent, _FORK_WAIT_SECONDS)
            self._close_idle()

    def _resume(self) -> None:
        with self._changed:
            self._draining = False
            self._changed.notify_all()


_pools: weakref.WeakSet[Pool[Any]] = weakref.WeakSet()
_registering = threading.Lock()


def _before_fork() -> None:
    _registering.acquire()
    for pool in _pools:
        pool._drain()


def _in_parent() -> None:
    for pool in _pools:
        pool._resume()
    _registering.release()


def _in_child() -> None:
    for pool in _pools:
        pool._reset()
    _registering.release()


disk.around_fork(before=_before_fork, in_parent=_in_parent, in_child=_in_child)
