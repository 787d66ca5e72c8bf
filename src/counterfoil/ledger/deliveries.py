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

_BURST_CALLS, _BURST_GAP_SECONDS = 16, 0.02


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
        self._has_timer = False
        self._burst = (0, 0.0, 0)  # its session, the time of its last mark, and its length

    def mark(self, journal: Journal, ref: str, let_go: Callable[[], object]) -> None:
        """`let_go` is called once the mark is written or given up."""
        mark, now = _Mark(journal, ref, let_go), time.monotonic()
        with self._lock:
            session_id, last, length = self._burst
            length = length + 1 if session_id == journal.id and now - last < _BURST_GAP_SECONDS else 1
            self._burst = journal.id, now, length
            if length > _BURST_CALLS and self._waiting is None and self._set_timer():
                self._waiting = mark
                return
        _write(mark)

    def _set_timer(self) -> bool:
        if not self._has_timer:
            timer = threading.Timer(_BURST_GAP_SECONDS, self._on_timer)
            timer.daemon = False  # so that the program's end waits for it
            with suppress(RuntimeError):  # no thread can be started
                timer.start()
                self._has_timer = True
        return self._has_timer

    def _on_timer(self) -> None:
        with self._lock:
            self._has_timer = False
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
