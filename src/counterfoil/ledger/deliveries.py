"""Marking outcomes as delivered.

A mark is written at once, so that it survives a kill. But in a burst of calls the next intent is about to be
written anyway, and the mark travels with it. Until it is written its call keeps its owner, which tells
everyone that the outcome is taken. A lost mark costs one needless replay, and never a repeated effect.
"""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from counterfoil import disk
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Delivered
from counterfoil.ledger.journal import Journal, Writer

T = TypeVar("T")

_BURST_CALLS, _BURST_GAP_SECONDS = 16, 0.01


class _Mark(NamedTuple):
    journal: Journal
    ref: str
    let_go: Callable[[], object]


class Deliveries:
    def __init__(self) -> None:
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()  # held while the waiting mark is written alone
        self._waiting: _Mark | None = None
        self._last = (0, 0.0)  # the session of the latest mark, and its time
        self._burst_calls = 0  # how many in a row began just after a mark
        self._left_waiting = 0  # how many ever were
        self._is_watched = False

    def mark(self, journal: Journal, ref: str, let_go: Callable[[], object]) -> None:
        """`let_go` is called once the mark is written or given up."""
        mark = _Mark(journal, ref, let_go)
        with self._lock:
            may_wait = self._burst_calls >= _BURST_CALLS and self._waiting is None and self._start_watch()
            if may_wait:
                self._waiting = mark
                self._left_waiting += 1
        if not may_wait:
            _write(mark)
        self._last = journal.id, time.monotonic()  # only now: a slow write is no pause of the caller's

    def _start_watch(self) -> bool:
        if not self._is_watched:
            with suppress(RuntimeError):  # no thread can be started
                # Not a daemon, so that the program's end waits for it.
                threading.Thread(target=self._watch, name="counterfoil-deliveries", daemon=False).start()
                self._is_watched = True
        return self._is_watched

    def _watch(self) -> None:
        """Write the mark that is left waiting when the burst ends."""
        while True:
            before = self._left_waiting
            time.sleep(_BURST_GAP_SECONDS)
            with self._lock:
                if self._left_waiting == before:
                    self._is_watched = False
                    break
        self.flush()

    def flush(self) -> None:
        with self._lock:
            mark, self._waiting = self._waiting, None
            if mark:
                _write(mark)

    def along_with(self, journal: Journal, work: Callable[[Writer], T], *, synced: bool) -> T:
        """`journal.change`, which also writes the journal's mark if one is waiting."""
        mark = self._take(journal)
        if mark is None:
            return journal.change(work, synced=synced)

        def both(writer: Writer) -> T:
            writer.append(Delivered(refs=[mark.ref]))
            return work(writer)

        try:
            result = journal.change(both, synced=synced)
        except BaseException:
            _write(mark)
            raise
        mark.let_go()
        return result

    def _take(self, journal: Journal) -> _Mark | None:
        with self._lock:
            session_id, marked = self._last
            is_prompt = session_id == journal.id and time.monotonic() - marked < _BURST_GAP_SECONDS
            self._burst_calls = self._burst_calls + 1 if is_prompt else 0
            mark = self._waiting
            if mark is None or mark.journal is not journal:
                return None
            self._waiting = None
            return mark


def _write(mark: _Mark) -> None:
    def append(writer: Writer) -> None:
        writer.tx.allow_loss()
        writer.append(Delivered(refs=[mark.ref]))

    try:
        with suppress(CounterfoilError):
            mark.journal.change(append, synced=False)
    finally:
        mark.let_go()


_all: weakref.WeakSet[Deliveries] = weakref.WeakSet()


def _leave_marks_to_the_parent() -> None:
    for deliveries in _all:
        deliveries._reset()


disk.around_fork(in_child=_leave_marks_to_the_parent)
