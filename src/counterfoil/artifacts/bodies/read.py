"""Bodies: bytes stored once in each tenant, under their SHA-256, and read by range or as text.

Offsets in text count characters from 0, lines count from 1, and only a line feed ends a line.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from counterfoil.artifacts.bodies.chunk_store import ChunkStore
from counterfoil.artifacts.bodies.chunks import CHUNK_BYTES, Chunk, checksum, cut, decompress, expanded_bytes
from counterfoil.errors import CounterfoilError
from counterfoil.values import to_bytes, valid_unicode


class Body(ABC):
    """Bytes that can be read from any byte, character or line without reading what comes before."""

    sha256: bytes
    size_bytes: int
    chars: int
    lines: int  # a last line counts whether or not it ends in a line feed

    @abstractmethod
    def chunks(self, *, byte: int = 0, char: int = 0, line: int = 0) -> Iterator[Chunk]:
        """Chunks in order, from the one that holds the given offset. Give one; all count from 0.

        For a `line`, the first chunk holds the line feed that comes just before it.
        """

    def stream(self, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
        end = self.size_bytes if size is None else min(offset + size, self.size_bytes)
        if offset < end:
            for chunk in self._covering(offset, end):
                yield chunk.data[max(offset - chunk.first_byte, 0) : end - chunk.first_byte]
                if chunk.first_byte + len(chunk.data) >= end:
                    return

    def _covering(self, start: int, end: int) -> Iterator[Chunk]:
        return self.chunks(byte=start)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        return b"".join(self.stream(offset, size))


class StoredBody(Body):
    def __init__(
        self, chunk_store: ChunkStore, id: int, sha256: bytes, size_bytes: int, chars: int, lines: int
    ) -> None:
        self._chunk_store, self.id, self.sha256 = chunk_store, id, sha256
        self.size_bytes, self.chars, self.lines = size_bytes, chars, lines

    def chunks(self, *, byte: int = 0, char: int = 0, line: int = 0) -> Iterator[Chunk]:
        return self._chunks(self._start(byte, char, line), self.size_bytes, batch=1)

    def _covering(self, start: int, end: int) -> Iterator[Chunk]:
        return self._chunks(self._start(start, 0, 0), end, batch=(end - start) // CHUNK_BYTES + 2)

    def _chunks(self, at: int, end: int, batch: int) -> Iterator[Chunk]:
        return (Chunk(decompress(data), *offsets) for offsets, data in self.compressed(at, end, batch))

    def compressed(self, at: int, end: int, batch: int) -> Iterator[tuple[tuple[int, int, int], bytes]]:
        """The chunks from the one that starts `at`, as they are stored, each with its offsets."""
        while at < end:
            batch = min(batch, self._chunk_store.batch_chunks)
            with self._chunk_store.db.read() as tx:
                rows = tx.all(
                    "SELECT first_byte, first_char, first_line, checksum, data FROM chunks"
                    " WHERE body = ? AND first_byte >= ? AND first_byte < ? ORDER BY first_byte LIMIT ?",
                    *(self.id, at, end, batch),
                )
            if not rows:
                raise self._damaged(at, "are missing")
            stored = self._chunk_store.fetch(self.id, [row[-1] for row in rows])
            for (first_byte, first_char, first_line, expected, _), data in zip(rows, stored, strict=True):
                offsets = (first_byte, first_char, first_line)
                if first_byte != at or data is None:
                    raise self._damaged(at, "are missing")
                if not isinstance(data, bytes) or checksum(offsets, data) != expected:
                    raise self._damaged(at, "fail their checksum")
                at += expanded_bytes(data)
                yield offsets, data
            batch *= 2  # a page needs a chunk or two; a scan soon gets whole batches

    def _start(self, byte: int, char: int, line: int) -> int:
        if line:
            where, offset = "first_line < ? ORDER BY first_line DESC, first_byte DESC", line
        elif char:
            where, offset = "first_char <= ? ORDER BY first_char DESC", char
        elif byte:
            where, offset = "first_byte <= ? ORDER BY first_byte DESC", byte
        else:
            return 0
        with self._chunk_store.db.read() as tx:
            sql = f"SELECT first_byte FROM chunks WHERE body = ? AND {where} LIMIT 1"
            row = tx.one(sql, self.id, min(offset, self.size_bytes + 1))
        return int(row[0]) if row else 0

    def _damaged(self, at: int, how: str) -> CounterfoilError:
        return CounterfoilError(
            "damaged",
            f"The bytes from offset {at:,}, stored in {self._chunk_store.name}, {how}. "
            "Other parts may still be readable. Run `counterfoil check` to see what is damaged.",
        )


class MemoryBody(Body):
    def __init__(self, chunks: Iterable[Chunk]) -> None:
        tally = Tally()
        self._chunks = [tally.count(chunk) for chunk in chunks]
        self.sha256, self.size_bytes, self.chars, self.lines = tally.totals()

    def chunks(self, *, byte: int = 0, char: int = 0, line: int = 0) -> Iterator[Chunk]:
        for chunk in self._chunks:
            end_byte, end_char, end_line = chunk.end
            if end_byte > byte and end_char > char and end_line >= line:
                yield chunk


class Tally:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._last: Chunk | None = None

    def count(self, chunk: Chunk) -> Chunk:
        self._hash.update(chunk.data)
        self._last = chunk
        return chunk

    def totals(self) -> tuple[bytes, int, int, int]:
        if self._last is None:
            return self._hash.digest(), 0, 0, 0
        size_bytes, chars, line_feeds = self._last.end
        return self._hash.digest(), size_bytes, chars, line_feeds + (not self._last.data.endswith(b"\n"))


def text_body(text: str) -> Body:
    """Text that is not stored, in a form that can be paged, searched and previewed."""
    return MemoryBody(cut([to_bytes(text)]))


def read_text(body: Body, start: int, stop: int) -> tuple[str, int]:
    """The characters from `start` up to `stop`, as valid Unicode, and the line on which they start."""
    pieces: list[str] = []
    line = 1
    for chunk in body.chunks(char=start):
        skipped = max(start - chunk.first_char, 0)
        if not pieces:
            line += chunk.first_line + chunk.text.count("\n", 0, skipped)
        pieces.append(chunk.text[skipped : stop - chunk.first_char])
        if chunk.first_char + len(chunk.text) >= stop:
            break
    return valid_unicode("".join(pieces)), line


def line_start(body: Body, line: int) -> int:
    """The offset at which a line starts; past the last line, the end of the body."""
    if line <= 1:
        return 0
    if line > body.lines:
        return body.chars
    chunk = next(body.chunks(line=line - 1))
    rest = chunk.text.split("\n", line - 1 - chunk.first_line)[-1]
    return chunk.first_char + len(chunk.text) - len(rest)


def clip(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else text[: max(max_chars - 1, 0)] + "…"[:max_chars]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def weight(text: str) -> int:
    """What a text counts for against a limit in characters. Hosts cut by bytes, so three count as two."""
    return max(len(text), -(-2 * len(text.encode("utf-8", "surrogatepass")) // 3))


def start_within(text: str, most: int) -> str:
    """As much of its start as weighs at most this, and never nothing."""
    data = text[:most].encode("utf-8", "surrogatepass")[: most * 3 // 2 + 1]
    if len(data) <= most * 3 // 2:
        return text[:most]
    return text[: max(sum(byte & 0xC0 != 0x80 for byte in data) - 1, 1)]
