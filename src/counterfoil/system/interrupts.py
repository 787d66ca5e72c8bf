"""`with` blocks that let go of what they hold, wherever a `KeyboardInterrupt` falls.

Python raises it as a function is entered, as a call into C returns, and where a loop turns. So it can fall
after `__enter__` has taken something and before the block begins, or in `__exit__` before that has done
anything. Nor does garbage collection help, since a program that keeps the traceback keeps every frame's
variables. But it does not keep the `__exit__` that the `with` statement looked up. That is dropped as the
statement ends, however it ends, and here its dropping finishes whatever was cut off.
"""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, Generic, ParamSpec, Self, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def always(leave: F) -> F:
    """For an `__exit__`. Unless it has returned when the statement ends, it is called with `GeneratorExit`.

    So it must do no harm when it is repeated, or when `__enter__` got only part of the way.
    """
    return cast(F, _Always(leave))


class _Always:
    def __init__(self, leave: Callable[..., Any]) -> None:
        self._leave = leave

    def __get__(self, manager: object, _kind: type | None = None) -> Callable[..., Any]:
        if manager is None:
            return self._leave
        watch: list[object] = []
        try:
            leaving = partial(_leave, self._leave, manager, watch)  # the frames that it runs do not hold it
            watch.append(weakref.ref(leaving, partial(_leave_after_all, self._leave, manager)))
        except BaseException:
            del watch[:]
            _leave_after_all(self._leave, manager, None)
            raise
        return leaving


def _leave(leave: Callable[..., Any], manager: object, watch: list[object], *raised: object) -> Any:
    suppresses = leave(manager, *raised)
    del watch[:]
    return suppresses


def _leave_after_all(leave: Callable[..., Any], manager: object, _watch: object) -> None:
    leave(manager, GeneratorExit, GeneratorExit(), None)


def contextmanager(function: Callable[P, Iterator[T]]) -> Callable[P, AbstractContextManager[T]]:
    """As contextlib's, but the generator is never left waiting at its `yield`.

    Its own `finally` can still be cut off, so it must hold each lock through a `with` of its own.
    """
    manager = contextlib.contextmanager(function)

    @wraps(function)
    def block(*args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[T]:
        return _Block(manager(*args, **kwargs))

    return block


class _Block(Generic[T]):
    def __init__(self, manager: AbstractContextManager[T]) -> None:
        self._manager = manager

    def __enter__(self) -> T:
        return self._manager.__enter__()

    @always
    def __exit__(self, *raised: Any) -> bool | None:
        return self._manager.__exit__(*raised)


class LockStack:
    """An `ExitStack` for any number of this module's blocks, none of which may swallow an exception."""

    def __init__(self) -> None:
        self._entered: list[AbstractContextManager[Any]] = []

    def __enter__(self) -> Self:
        return self

    def enter_context(self, manager: AbstractContextManager[T]) -> T:
        self._entered.append(manager)
        return manager.__enter__()

    @always
    def __exit__(self, *raised: Any) -> None:
        while self._entered:
            type(self._entered[-1]).__exit__(self._entered[-1], *raised)
            del self._entered[-1]


class Setting(Generic[T]):
    """A context variable's value for the length of a block."""

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value, self._before = variable, value, variable.get()

    def __enter__(self) -> None:
        self._variable.set(self._value)

    @always
    def __exit__(self, *_: object) -> None:
        if self._variable.get() is self._value:
            self._variable.set(self._before)


class Hold:
    """One hold of a reentrant lock. Only the lock itself can say whether a wait that was cut off got it."""

    def __init__(self, lock: "threading.RLock") -> None:
        self._lock: Any = lock
        self._is_outermost = False

    def take(self, deadline: float) -> bool:
        if self._lock._is_owned():
            return True
        self._is_outermost = True
        return bool(
            self._lock.acquire(False)
            or self._lock.acquire(timeout=min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))
        )

    def let_go(self) -> None:
        if self._is_outermost and self._lock._is_owned():
            self._lock.release()
        self._is_outermost = False
