"""A history mostly grows at its end, so a step need only work on what is new."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

A = TypeVar("A")
B = TypeVar("B")

_RECENT = 8


def catch_up(old: list[Any], given: Sequence[Any]) -> int:
    """Make `old` a copy of `given`, and return how many items the two began with alike.

    Comparing whole lists passes over the same objects without touching them, as no loop or copy can.
    """
    new = given if isinstance(given, list) else list(given)
    start = max(min(len(old), len(new)) - _RECENT, 0)
    rest, old[start:] = old[start:], new[start:]
    with suppress(Exception):  # a message may hold what cannot be compared
        if old == new:
            return start + _shared(rest, new[start:])
        same = _shared(old, new)
        old[same:] = new[same:]
        return same
    old[:] = new
    return 0


def _shared(old: list[Any], new: list[Any]) -> int:
    unlike = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a is not b and a != b)
    return next(unlike, min(len(old), len(new)))


class Converter(Generic[A, B]):
    """Converts a list piece by piece, and keeps the pieces that the next list begins with too.

    A piece runs from an item that `starts` one to the next such. Threads may share a converter.
    """

    def __init__(self, convert: Callable[[list[A]], list[B]], starts: Callable[[A], bool] = lambda _: True):
        self._convert, self._starts, self._lock = convert, starts, threading.Lock()
        self._items: list[A] = []
        self._made: list[B] = []
        self._ends = [(0, 0)]  # of each piece, in the two lists

    def __call__(self, given: Sequence[A]) -> list[B]:
        items, made, ends = self._items, self._made, self._ends
        with self._lock:
            same = catch_up(items, given)
            while (start := ends[-1][0]) and (start > same or not self._is_end(start)):
                ends.pop()
            del made[ends[-1][1] :]
            for end in range(start + 1, len(items) + 1):
                if self._is_end(end):
                    made += self._convert(items[ends[-1][0] : end])
                    ends.append((end, len(made)))
            return made.copy()

    def _is_end(self, at: int) -> bool:
        return at == len(self._items) or self._starts(self._items[at])
