"""Reading a peer's messages, so that one which must wait for the store does not hold up the rest.

Nearly every step is quick, and to hand it to another thread would slow it. So the thread that reads takes
the step, and another takes over the reading only once it is stuck.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from counterfoil.mcp.protocol.exchange import in_background

_Item = TypeVar("_Item")
_STUCK_SECONDS = 0.25

_thread = threading.local()


def may_block(work: Callable[..., object], *arguments: object) -> None:
    """Do work that can wait for the store. While earlier such work is stuck, it gets a thread of its own."""
    if reader := getattr(_thread, "reader", None):
        reader.watch(work, arguments)
    else:
        work(*arguments)


class Reader(Generic[_Item]):
    def __init__(self, items: Iterator[_Item], take: Callable[[_Item], None]) -> None:
        self._items, self._take = items, take
        self._lock = threading.Lock()
        self._step: object | None = None  # stands for the work that the reading thread is in
        self._aside = 0  # how many steps go on without it
        self._has_news, self._is_over = threading.Event(), threading.Event()

    def run(self) -> None:
        """Take the items in order, until they end. The calling thread keeps watch."""
        in_background(self._read)
        while self._has_news.wait():
            self._has_news.clear()
            seen = self._step
            if self._is_over.wait(_STUCK_SECONDS):
                return
            with self._lock:
                if seen and self._step is seen:
                    self._step, self._aside = None, self._aside + 1
                    in_background(self._read)

    def watch(self, work: Callable[..., object], arguments: tuple[object, ...]) -> None:
        with self._lock:
            if self._aside:
                self._aside += 1
                in_background(self._do, work, arguments, object())
                return
            self._step = step = object()
        if not self._has_news.is_set():
            self._has_news.set()
        self._do(work, arguments, step)

    def _do(self, work: Callable[..., object], arguments: tuple[object, ...], step: object) -> None:
        _thread.reader = None
        try:
            work(*arguments)
        finally:
            with self._lock:
                if self._step is step:
                    self._step, _thread.reader = None, self
                else:
                    self._aside -= 1

    def _read(self) -> None:
        _thread.reader = self
        try:
            for item in self._items:
                self._take(item)
                if not _thread.reader:
                    return
        finally:
            if _thread.reader:
                self._is_over.set()
                self._has_news.set()
