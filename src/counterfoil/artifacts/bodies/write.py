"""A body on its way in.

A small body commits with the event that names it. A large one, and any that goes to a backend, is first
staged in short transactions, so that no writer waits on it. The event's transaction only gives it its hash.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, pairwise, takewhile
from typing import NamedTuple

from counterfoil.artifacts.bodies.chunk_store import ChunkStore
from counterfoil.artifacts.bodies.chunks import (
    CHUNK_BYTES,
    Chunk,
    Compression,
    character_edge,
    checksum,
    expanded_bytes,
    in_a_row,
)
from counterfoil.artifacts.bodies.collect import lock_body, remove, supersede
from counterfoil.artifacts.bodies.read import Body, MemoryBody, StoredBody, Tally
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB

_log = logging.getLogger("counterfoil")

_TWIN = "SELECT id FROM bodies WHERE tenant = ? AND sha256 = ?"


class NewBody:
    """`publish` it in a transaction, and `close` it afterwards whatever happened.

    One that `is_irreplaceable`, as the result of an effect is, stays in the database if its backend fails.
    """

    def __init__(
        self, chunk_store: ChunkStore, tenant: str, chunks: Iterator[Chunk], is_irreplaceable: bool = False
    ) -> None:
        self._is_irreplaceable = is_irreplaceable
        self._chunk_store, self._db, self._tenant = chunk_store, chunk_store.db, tenant
        self._stager: int | None = None
        self._staged_id: int | None = None
        first: list[Chunk] = []
        size_bytes = 0
        while size_bytes <= MIB and (chunk := next(chunks, None)):
            first.append(chunk)
            size_bytes += len(chunk.data)
        self.start = first[0].data if first else b""
        # It goes on while the bytes are hashed and the stub is made.
        self._compression = Compression([] if size_bytes > MIB or chunk_store.is_external else first)
        try:
            self.body: Body = MemoryBody(first) if size_bytes <= MIB else self._stage(first, chunks)
            if first and chunk_store.is_external and self._stager is None:
                self._stage(first, chunks)
            with self._db.read() as tx:
                twin = tx.one(_TWIN, self._tenant, self.body.sha256)
            self._damaged_twin = twin[0] if twin and self._is_damaged(twin[0]) else None
            if twin and self._damaged_twin is None:
                self._compression.pause()
        except BaseException:
            self.close()
            raise

    def _stage(self, first: list[Chunk], rest: Iterator[Chunk]) -> StoredBody:
        self._stager = self._db.owners.claim()
        chunks, tally, place = chain(first, rest), Tally(), self._chunk_store
        while batch := list(islice(chunks, place.batch_chunks)):
            compression = Compression(batch)
            for chunk in batch:
                tally.count(chunk)
            compressed = compression.finish()
            planned = place.plan(compressed)
            body_id = self._stage_rows(batch, compressed, planned)
            try:
                place.put(body_id, planned, compressed)
            except CounterfoilError as error:
                if not self._is_irreplaceable:
                    raise
                _log.warning("A result is kept in the database instead. %s", error)
                place = ChunkStore(self._db)
                self._stage_rows(batch, compressed, compressed)
        return StoredBody(self._chunk_store, body_id, *tally.totals())

    def _stage_rows(
        self, batch: list[Chunk], compressed: list[bytes], planned: list[bytes], tries: int = 2
    ) -> int:
        body_id = self._staged_id
        try:
            # Rows that a power loss takes are never published, and their objects are swept as strays.
            with self._db.write(synced=False) as tx:
                if body_id is None:
                    body_id = self._insert(tx, None, self._stager, 0, 0, 0)
                else:
                    self._update_staged(tx, "stager = stager")
                _insert_chunks(tx, body_id, batch, compressed, planned)
        except CounterfoilError as error:
            # A server that was cut off cannot repeat the insert by itself, since it gives another id.
            if error.code != "busy" or tries == 1:
                raise
            return self._stage_rows(batch, compressed, planned, tries - 1)
        self._staged_id = body_id
        return body_id

    def _is_damaged(self, twin_id: int) -> bool:
        """A new handle must not share a body that has been lost. Ours then mends the old handles too."""
        try:
            for _ in StoredBody(
                self._chunk_store, twin_id, self.body.sha256, self.body.size_bytes, 0, 0
            ).stream():
                pass
        except CounterfoilError as error:
            return error.code == "damaged"
        return False

    def _insert(self, tx: Transaction, sha256: bytes | None, stager: int | None, *sizes: int) -> int:
        columns = "tenant, sha256, stager, size_bytes, chars, lines"
        sql = f"INSERT INTO bodies ({columns}) VALUES (?, ?, ?, ?, ?, ?) RETURNING id"
        return int(tx.all(sql, self._tenant, sha256, stager, *sizes)[0][0])

    def _update_staged(self, tx: Transaction, changes: str, *values: object) -> None:
        sql = f"UPDATE bodies SET {changes} WHERE id = ? AND stager = ?"
        if not tx.run(sql, *values, self._staged_id, self._stager):
            raise CounterfoilError(
                "collected", "The body was collected before it was complete. Store it again."
            )

    def publish(self, tx: Transaction) -> int:
        """Return the id of the tenant's one body with these bytes."""
        lock_body(tx, self.body.sha256)  # `collect` takes this before it looks for handles
        twin = tx.one(_TWIN, self._tenant, self.body.sha256)
        if twin is None:
            return self._become_published(tx)
        if twin[0] != self._damaged_twin:
            return int(twin[0])
        tx.run("UPDATE bodies SET sha256 = NULL WHERE id = ?", twin[0])
        body_id = self._become_published(tx)
        supersede(tx, twin[0], body_id)
        return body_id

    def _become_published(self, tx: Transaction) -> int:
        body = self.body
        sizes = (body.size_bytes, body.chars, body.lines)
        if self._staged_id is not None:
            changes = "sha256 = ?, stager = NULL, size_bytes = ?, chars = ?, lines = ?"
            self._update_staged(tx, changes, body.sha256, *sizes)
            return self._staged_id
        body_id = self._insert(tx, body.sha256, None, *sizes)
        chunks, compressed = list(body.chunks()), self._compression.finish()
        _insert_chunks(tx, body_id, chunks, compressed, compressed)
        return body_id

    def close(self) -> None:
        """Remove what was staged and not published. What cannot be removed now is left for `gc`."""
        stager, self._stager = self._stager, None
        if stager is None:
            return
        try:
            with suppress(CounterfoilError):
                if self._staged_id is not None:
                    remove(self._chunk_store, self._staged_id, stager)
        finally:
            self._db.owners.release(stager)


def _insert_chunks(
    tx: Transaction, body_id: int, chunks: list[Chunk], compressed: list[bytes], planned: list[bytes]
) -> None:
    rows = []
    for chunk, data, held in zip(chunks, compressed, planned, strict=True):
        offsets = (chunk.first_byte, chunk.first_char, chunk.first_line)
        rows.append((body_id, *offsets, checksum(offsets, data), held))
    again = "ON CONFLICT (body, first_byte) DO UPDATE SET data = excluded.data"
    tx.run_many(f"INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?) {again}", rows)


class _Piece(NamedTuple):
    at: int
    data: bytes
    compressed: bytes | None = None


@dataclass(frozen=True)
class Earlier:
    """A stored body, and the bytes that it is known to hold."""

    body: StoredBody
    data: bytes

    def recut(self, data: bytes) -> Iterator[Chunk]:
        old, shift = self._stored(), len(data) - len(self.data)
        head = list(takewhile(lambda piece: data.startswith(piece.data, piece.at), old[:-1]))
        start = sum(len(piece.data) for piece in head)
        # The new part is never so short that edit after edit would leave crumbs.
        later = [piece for piece in old if piece.at + shift >= start + CHUNK_BYTES // 2]
        tail = list(takewhile(lambda piece: data.startswith(piece.data, piece.at + shift), reversed(later)))
        end = len(data) - sum(len(piece.data) for piece in tail)
        pieces = [*head, *_evenly(data, start, end), *reversed(tail)]
        return in_a_row((piece.data, piece.compressed) for piece in pieces)

    def _stored(self) -> list[_Piece]:
        try:
            chunks = list(self.body.compressed(0, self.body.size_bytes, batch=self.body.size_bytes))
        except CounterfoilError:  # what is damaged or gone is compressed anew
            return []
        return [_Piece(at, self.data[at : at + expanded_bytes(held)], held) for (at, _, _), held in chunks]


def _evenly(data: bytes, start: int, end: int) -> list[_Piece]:
    count = -(-(end - start) // CHUNK_BYTES)
    edges = (character_edge(data, start + (end - start) * number // count) for number in range(1, count))
    return [_Piece(at, data[at:to]) for at, to in pairwise([start, *edges, end]) if at < to]
