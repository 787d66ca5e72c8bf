"""Bodies are cut into chunks that each decompress and decode alone, so any range is cheap to read."""

import struct
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import zstandard

from counterfoil.values import to_text

CHUNK_BYTES = 128 * 1024
_BLOCK_BYTES = 8 * 1024


class _Contexts(threading.local):
    """A zstandard context serves one thread at a time."""

    def __init__(self) -> None:
        self.thorough, self.quick = zstandard.ZstdCompressor(level=3), zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress(data: bytes) -> bytes:
    # A large result holds up its reply. The quick level saves a quarter of the time, for 5% more bytes.
    return (_contexts.quick if len(data) > CHUNK_BYTES // 2 else _contexts.thorough).compress(data)


def decompress(data: bytes) -> bytes:
    return _contexts.decompressor.decompress(data)


def expanded_bytes(compressed: bytes) -> int:
    return zstandard.frame_content_size(compressed)


@dataclass(frozen=True)
class Chunk:
    """A piece of a body, and how many bytes, characters and line feeds come before it."""

    data: bytes
    first_byte: int
    first_char: int
    first_line: int
    compressed: bytes | None = None  # where an earlier body had the same piece

    @cached_property
    def text(self) -> str:
        """May hold lone surrogates. Bytes that are not UTF-8 read as U+FFFD."""
        return to_text(self.data)

    @cached_property
    def end(self) -> tuple[int, int, int]:
        """The offsets at which the next chunk starts."""
        chars = len(self.data) if self.data.isascii() else len(self.text)
        return (
            self.first_byte + len(self.data),
            self.first_char + chars,
            self.first_line + self._line_feeds[-1],
        )

    @cached_property
    def _line_feeds(self) -> list[int]:
        """How many come before each block, so that no later count has to start at the beginning."""
        starts = range(0, len(self.data), _BLOCK_BYTES)
        return [0, *accumulate(self.data.count(b"\n", at, at + _BLOCK_BYTES) for at in starts)]

    def line_at(self, byte: int) -> int:
        """The line, counted from 1 in the body, that holds this byte of the chunk."""
        block, rest = divmod(byte, _BLOCK_BYTES)
        return 1 + self.first_line + self._line_feeds[block] + self.data.count(b"\n", byte - rest, byte)


class Compression:
    """Compresses on a second core while the caller does other work. `finish` shares what is left."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._done = [chunk.compressed for chunk in chunks]
        to_do = [at for at, done in enumerate(self._done) if done is None]
        self._chunks, self._unclaimed = chunks, iter(to_do)
        self._helper: threading.Thread | None = None
        if len(to_do) > 2:  # fewer would not pay for the thread
            with suppress(RuntimeError):  # no thread can be started
                helper = threading.Thread(target=self._work, daemon=True)
                helper.start()
                self._helper = helper

    def _work(self) -> None:
        for at in self._unclaimed:
            self._done[at] = compress(self._chunks[at].data)

    def pause(self) -> None:
        """It will probably not be needed, so leave the rest for `finish`."""
        deque(self._unclaimed, maxlen=0)

    def finish(self) -> list[bytes]:
        self._work()
        if self._helper:
            self._helper.join()
        return [done or compress(chunk.data) for done, chunk in zip(self._done, self._chunks, strict=True)]


def checksum(offsets: tuple[int, int, int], compressed: bytes) -> int:
    return zlib.crc32(compressed, zlib.crc32(struct.pack(">3q", *offsets)))


def cut(pieces: Iterable[bytes]) -> Iterator[Chunk]:
    """The same chunks for the same bytes, however they arrive."""
    return in_a_row((data, None) for data in _even_pieces(pieces))


def in_a_row(pieces: Iterable[tuple[bytes, bytes | None]]) -> Iterator[Chunk]:
    offsets = (0, 0, 0)
    for data, compressed in pieces:
        chunk = Chunk(data, *offsets, compressed)
        offsets = chunk.end
        yield chunk


def _even_pieces(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held: list[bytes] = []
    held_bytes = 0
    for piece in pieces:
        held.append(piece)
        held_bytes += len(piece)
        if held_bytes > CHUNK_BYTES:
            data, start = b"".join(held), 0
            while len(data) - start > CHUNK_BYTES:
                end = character_edge(data, start + CHUNK_BYTES)
                yield data[start:end]
                start = end
            held, held_bytes = [data[start:]], len(data) - start
    if held_bytes:
        yield b"".join(held)


def character_edge(data: bytes, at: int) -> int:
    return next((edge for edge in range(at, at - 4, -1) if data[edge] & 0xC0 != 0x80), at)
