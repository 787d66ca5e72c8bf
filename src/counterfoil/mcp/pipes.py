"""Messages as lines on a pipe."""

import os
import select
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import IO

_READ_BYTES = 256 * 1024


def read_lines(descriptor: int, max_bytes: int) -> Iterator[bytes | IO[bytes]]:
    """Each line that is not blank. One over `max_bytes` comes as a file, open until the next is read."""
    pieces: list[bytes] = []
    size_bytes = 0
    chunks = _chunks(descriptor)
    chunk = b""
    while chunk or (chunk := next(chunks, b"")):
        *ended, chunk = chunk.split(b"\n")
        for piece in ended:
            line = b"".join([*pieces, piece]) if pieces else piece
            pieces, size_bytes = [], 0
            if len(line) > max_bytes:
                yield _at_end(line)
            elif line and not line.isspace():
                yield line.removesuffix(b"\r")
        if chunk:
            pieces.append(chunk)
            size_bytes += len(chunk)
            chunk = b""
        if size_bytes > max_bytes:
            spool, chunk = _spool(pieces, chunks)
            pieces, size_bytes = [], 0
            with spool:
                yield spool


def _chunks(descriptor: int) -> Iterator[bytes]:
    while True:
        try:
            chunk = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:  # some hosts hand over non-blocking descriptors
            select.select([descriptor], [], [])
            continue
        except OSError:
            break
        if not chunk:
            break
        yield chunk
    yield b"\n"  # the last line may lack its own


def _at_end(data: bytes) -> IO[bytes]:
    file = BytesIO(data)
    file.seek(0, os.SEEK_END)
    return file


def _spool(pieces: list[bytes], chunks: Iterator[bytes]) -> tuple[IO[bytes], bytes]:
    """The line in a private, nameless file, and what followed it. Without disk space, only its two ends."""
    head = b"".join(piece[:_READ_BYTES] for piece in pieces[:8])
    rest = tail = b""

    def remainder() -> Iterator[bytes]:
        nonlocal rest, tail
        for chunk in chunks:
            piece, ended, rest = chunk.partition(b"\n")
            tail = tail[-_READ_BYTES:] + piece
            yield piece
            if ended:
                return

    unread = remainder()
    try:
        spool = tempfile.TemporaryFile()  # noqa: SIM115
        spool.writelines(pieces)
        spool.writelines(unread)
        spool.flush()
    except OSError:
        deque(unread, maxlen=0)
        return _at_end(head + b"\n[The middle is lost: there was no room for it on disk.]\n" + tail), rest
    return spool, rest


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
