"""Pipes that carry lines."""

import fcntl
import os
import select
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

READ_BYTES = 1024 * 1024


def widen(descriptor: int) -> None:
    """Where the system allows it, so that a large message crosses in a few steps."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, READ_BYTES)


def has_room(descriptor: int, size: int) -> bool:
    """Whether a write of this many bytes is sure not to block."""
    return size <= select.PIPE_BUF and bool(select.select([], [descriptor], [], 0)[1])


def read_chunks(descriptor: int) -> Iterator[bytes]:
    while True:
        try:
            chunk = os.read(descriptor, READ_BYTES)
        except BlockingIOError:  # some hosts hand over non-blocking descriptors
            select.select([descriptor], [], [])
            continue
        except OSError:
            break
        if not chunk:
            break
        yield chunk
    yield b"\n"  # the last line may lack its own


def _write_all(descriptor: int, data: bytes | memoryview) -> None:
    unwritten = memoryview(data)
    while unwritten:
        try:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class FlushingWriter:
    """Returns from `send` once the line is in the pipe, so that it can count as delivered."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lock = threading.Lock()

    def send(self, data: bytes) -> bool:
        try:
            with self._lock:
                _write_all(self._descriptor, data + b"\n")
        except OSError:
            return False
        return True


class QueueingWriter:
    """Never blocks, so that a stalled reader cannot stall whoever writes to it. Owns its descriptor."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._lock = threading.Lock()
        self._backlog: deque[memoryview] = deque()
        self._closed = False

    def send(self, data: bytes) -> None:
        line = memoryview(data + b"\n")
        with self._lock:
            if self._closed:
                return
            if self._backlog:
                self._backlog.append(line)
                return
            try:
                line = line[os.write(self._descriptor, line) :]
            except BlockingIOError:
                pass
            except OSError:
                return  # the reader has gone, which its exit will show
            if line:
                self._backlog.append(line)
                threading.Thread(target=self._drain, daemon=True).start()

    def close(self) -> None:
        """Takes effect after the backlog."""
        with self._lock:
            if not self._closed and not self._backlog:
                os.close(self._descriptor)
            self._closed = True

    def _drain(self) -> None:
        while True:
            with suppress(OSError):
                _write_all(self._descriptor, self._backlog[0])
            with self._lock:
                self._backlog.popleft()
                if not self._backlog:
                    if self._closed:
                        os.close(self._descriptor)
                    return
