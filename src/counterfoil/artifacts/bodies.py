"""Bodies: bytes stored once in each tenant, under their SHA-256.

A small body commits with the event that names it. A large one is first staged in short transactions, so
that no writer waits on it, and the event's transaction only gives it its hash.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from counterfoil.artifacts.chunks import CHUNK_BYTES, Chunk, checksum, compress, cut, decompress
from counterfoil.db import Database, Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB

_BATCH_CHUNKS = MIB // CHUNK_BYTES
_ChunkRow = tuple[int, int, int, int, bytes]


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
            for chunk in self.chunks(byte=offset):
                yield chunk.data[max(offset - chunk.first_byte, 0) : end - chunk.first_byte]
                if chunk.first_byte + len(chunk.data) >= end:
                    return

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        return b"".join(self.stream(offset, size))


class StoredBody(Body):
    def __init__(self, db: Database, id: int, sha256: bytes, size_bytes: int, chars: int, lines: int) -> None:
        self._db, self.id, self.sha256 = db, id, sha256
        self.size_bytes, self.chars, self.lines = size_bytes, chars, lines

    def chunks(self, *, byte: int = 0, char: int = 0, line: int = 0) -> Iterator[Chunk]:
        at = self._start(byte, char, line)
        batch = 1  # a page needs a chunk or two; a scan soon gets whole batches
        while at < self.size_bytes:
            with self._db.read() as tx:
                rows = tx.all(
                    "SELECT first_byte, first_char, first_line, checksum, data FROM chunks"
                    " WHERE body = ? AND first_byte >= ? ORDER BY first_byte LIMIT ?",
                    *(self.id, at, batch),
                )
            if not rows:
                raise self._damaged(at, "are missing")
            for first_byte, first_char, first_line, expected, data in rows:
                offsets = (first_byte, first_char, first_line)
                if first_byte != at:
                    raise self._damaged(at, "are missing")
                if not isinstance(data, bytes) or checksum(offsets, data) != expected:
                    raise self._damaged(at, "fail their checksum")
                chunk = Chunk(decompress(data), *offsets)
                at += len(chunk.data)
                yield chunk
            batch = min(batch * 2, _BATCH_CHUNKS)

    def _start(self, byte: int, char: int, line: int) -> int:
        if line:
            where, offset = "first_line < ? ORDER BY first_line DESC, first_byte DESC", line
        elif char:
            where, offset = "first_char <= ? ORDER BY first_char DESC", char
        elif byte:
            where, offset = "first_byte <= ? ORDER BY first_byte DESC", byte
        else:
            return 0
        with self._db.read() as tx:
            sql = f"SELECT first_byte FROM chunks WHERE body = ? AND {where} LIMIT 1"
            row = tx.one(sql, self.id, min(offset, self.size_bytes + 1))
        return int(row[0]) if row else 0

    def _damaged(self, at: int, how: str) -> CounterfoilError:
        return CounterfoilError(
            "damaged",
            f"The stored bytes from offset {at:,} {how}. Other parts may still be readable. "
            "Run `counterfoil check` to see what is damaged.",
        )


class MemoryBody(Body):
    def __init__(self, chunks: Iterable[Chunk]) -> None:
        tally = _Tally()
        self._chunks = [tally.count(chunk) for chunk in chunks]
        self.sha256, self.size_bytes, self.chars, self.lines = tally.totals()

    def chunks(self, *, byte: int = 0, char: int = 0, line: int = 0) -> Iterator[Chunk]:
        for chunk in self._chunks:
            end_byte, end_char, end_line = chunk.end
            if end_byte > byte and end_char > char and end_line >= line:
                yield chunk


class _Tally:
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


class NewBody:
    """A body on its way in. `publish` it in a transaction, and `close` it afterwards whatever happened."""

    def __init__(self, db: Database, tenant: str, pieces: Iterable[bytes]) -> None:
        self._db, self._tenant = db, tenant
        self._stager: int | None = None
        self._staged_id: int | None = None
        chunks = cut(pieces)
        first = list(islice(chunks, _BATCH_CHUNKS + 1))
        if len(first) <= _BATCH_CHUNKS:
            self.body: Body = MemoryBody(first)
            return
        try:
            self.body = self._stage(chain(first, chunks))
        except BaseException:
            self.close()
            raise

    def _stage(self, chunks: Iterator[Chunk]) -> StoredBody:
        self._stager = self._db.owners.claim()
        with self._db.write(synced=False) as tx:
            body_id = self._staged_id = self._insert(tx, None, self._stager, 0, 0, 0)
        tally = _Tally()
        while batch := [_row(tally.count(chunk)) for chunk in islice(chunks, _BATCH_CHUNKS)]:
            with self._db.write(synced=False) as tx:
                _insert_chunks(tx, body_id, batch)
        return StoredBody(self._db, body_id, *tally.totals())

    def _insert(self, tx: Transaction, sha256: bytes | None, stager: int | None, *sizes: int) -> int:
        sql = (
            "INSERT INTO bodies (tenant, sha256, stager, size_bytes, chars, lines) VALUES (?, ?, ?, ?, ?, ?)"
        )
        return int(tx.all(f"{sql} RETURNING id", self._tenant, sha256, stager, *sizes)[0][0])

    def publish(self, tx: Transaction) -> int:
        """Return the id of the tenant's one body with these bytes."""
        body = self.body
        sizes = (body.size_bytes, body.chars, body.lines)
        tx.lock(body.sha256)
        if known := tx.one(
            "SELECT id FROM bodies WHERE tenant = ? AND sha256 = ?", self._tenant, body.sha256
        ):
            return int(known[0])
        if self._staged_id is None:
            body_id = self._insert(tx, body.sha256, None, *sizes)
            _insert_chunks(tx, body_id, map(_row, body.chunks()))
            return body_id
        sql = "UPDATE bodies SET sha256 = ?, stager = NULL, size_bytes = ?, chars = ?, lines = ?"
        if not tx.run(
            f"{sql} WHERE id = ? AND stager = ?", body.sha256, *sizes, self._staged_id, self._stager
        ):
            raise CounterfoilError(
                "collected", "The body was collected before it was complete. Store it again."
            )
        return self._staged_id

    def close(self) -> None:
        """Remove what was staged and not published. What cannot be removed now is left for `gc`."""
        if self._stager is None:
            return
        with suppress(CounterfoilError):
            with self._db.read() as tx:
                unused = tx.one("SELECT id FROM bodies WHERE id = ? AND sha256 IS NULL", self._staged_id)
            if unused:
                remove_unpublished(self._db, unused[0])
        self._db.owners.release(self._stager)
        self._stager = None


def remove_unpublished(db: Database, body_id: int) -> None:
    """Remove a body that has no hash, in short transactions. A kill leaves one that still has none."""
    while True:
        with db.write(synced=False) as tx:
            some = "SELECT first_byte FROM chunks WHERE body = ? ORDER BY first_byte LIMIT 64"
            if not tx.run(f"DELETE FROM chunks WHERE body = ? AND first_byte IN ({some})", body_id, body_id):
                tx.run("DELETE FROM bodies WHERE id = ?", body_id)
                return


def _row(chunk: Chunk) -> _ChunkRow:
    offsets = (chunk.first_byte, chunk.first_char, chunk.first_line)
    compressed = compress(chunk.data)
    return (*offsets, checksum(offsets, compressed), compressed)


def _insert_chunks(tx: Transaction, body_id: int, rows: Iterable[_ChunkRow]) -> None:
    tx.run_many("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)", [(body_id, *row) for row in rows])
