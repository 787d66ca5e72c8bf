"""Splitting a stream into lines, with bounded memory however long one is."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import IO

from counterfoil.limits import Limits

_END_BYTES = 64 * 1024


class Lines:
    """Unless it `keeps_whole`, it drops the middle of a line that is over the limit."""

    def __init__(self, limits: Limits, *, keeps_whole: bool = True) -> None:
        self._limits, self._keeps_whole = limits, keeps_whole
        self._pieces: list[bytes] = []
        self._size_bytes = 0
        self._overflow: _Overflow | None = None

    def feed(self, chunk: bytes) -> Iterator[bytes | IO[bytes]]:
        """The lines that this chunk ends. One over the limit comes as a file, open until the next."""
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:  # many times faster than `split` on a long line
            self._add(chunk[start:end])
            start = end + 1
            line, overflow = b"".join(self._pieces), self._overflow
            self._pieces, self._size_bytes, self._overflow = [], 0, None
            if overflow:
                with overflow.whole() as file:
                    yield file
            else:
                yield line.removesuffix(b"\r")
        if start < len(chunk):
            self._add(chunk[start:])

    def _add(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._size_bytes += len(piece)
        if self._size_bytes > self._limits.message_bytes:
            self._overflow = self._overflow or _Overflow(
                self._limits.artifact_bytes if self._keeps_whole else 0
            )
            for held in self._pieces:
                self._overflow.add(held)
            self._pieces = []


class _Overflow:
    """A line in a private, nameless file. If it cannot be kept whole, its ends still name its request."""

    def __init__(self, most_bytes: int) -> None:
        self._room_bytes = most_bytes
        self._head = self._tail = b""
        self._file: IO[bytes] | None = None
        with suppress(OSError):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, piece: bytes) -> None:
        self._head += piece[: _END_BYTES - len(self._head)]
        self._tail = (self._tail + piece[-_END_BYTES:])[-_END_BYTES:]
        self._room_bytes -= len(piece)
        if self._file is None:
            return
        with suppress(OSError):
            if self._room_bytes >= 0:
                self._file.write(piece)
                self._file.flush()
                return
        with suppress(OSError):
            self._file.close()
        self._file = None

    def whole(self) -> IO[bytes]:
        file = self._file or BytesIO(
            self._head + b"\n[The middle is lost: there was no room.]\n" + self._tail
        )
        file.seek(0)
        return file
