"""How long a caller waits: `busy_seconds` from when it asked, however many queues lie on its way."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

from counterfoil.errors import CounterfoilError
from counterfoil.system.interrupts import Setting, contextmanager

# Threads that share a store take turns even where `busy_seconds` is 0.
_LEAST_FOR_THREADS_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 0.005

# When the work in hand joined a queue for a thread or a lock, and when it left it.
queued: ContextVar[tuple[float, float]] = ContextVar("counterfoil_queued", default=(0, 0))

_jitter = random.SystemRandom()  # leaves the program's own seeded generator alone


class Deadline(NamedTuple):
    """Times on the monotonic clock. Past them, a lock is still tried once."""

    at: float
    for_threads: float

    @classmethod
    def after(cls, seconds: float, start: float | None = None) -> "Deadline":
        start = time.monotonic() if start is None else start
        return cls(start + seconds, start + max(seconds, _LEAST_FOR_THREADS_SECONDS))

    def pause(self, tries: int) -> bool:
        """Say whether to try again. Pauses stay short: SQLite's own grow so long that writers starve."""
        if time.monotonic() >= self.at:
            return False
        time.sleep(_jitter.uniform(0.0001, min(0.0003 * (tries + 1), _LONGEST_PAUSE_SECONDS)))
        return True


def longest_pause(waited_seconds: float) -> float:
    """About how soon whoever has waited that long will try again."""
    return min(waited_seconds, _LONGEST_PAUSE_SECONDS)


def keep_trying(attempt: Callable[[], object], seconds: float) -> bool:
    """For upkeep, which is in no hurry. Say whether an attempt succeeded in time. There is at least one."""
    deadline, pause_seconds = time.monotonic() + seconds, 0.002
    while not attempt():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause_seconds)
        pause_seconds = min(2 * pause_seconds, 0.05)
    return True


class Patience:
    """One open store's. Time in a queue counts only from its last write, since a long queue is no fault."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._written_at = time.monotonic()

    def note_write(self) -> None:
        self._written_at = time.monotonic()

    def deadline(self) -> Deadline:
        joined_at, left_at = queued.get()
        waited_seconds = max(left_at - max(joined_at, self._written_at), 0)
        return Deadline.after(self._seconds, time.monotonic() - waited_seconds)


@contextmanager
def in_turn(lock: AbstractContextManager[object]) -> Iterator[None]:
    """Hold a lock whose holder may be waiting for the store. The wait for it counts as part of one's own."""
    joined_at, left_at = queued.get()
    joined_at = time.monotonic() - (left_at - joined_at)
    with lock, Setting(queued, (joined_at, time.monotonic())):
        yield


def busy(location: str) -> CounterfoilError:
    return CounterfoilError(
        "busy", f"The store at {location} stayed locked by another process or thread. Retry, or end it."
    )
