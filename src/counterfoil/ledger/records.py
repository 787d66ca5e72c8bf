"""Events as rows: packed, compressed and checksummed on the way in, verified on the way out."""

import struct
import zlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec

from counterfoil.artifacts.bodies.chunks import compress, decompress
from counterfoil.db import Transaction
from counterfoil.db.interface import Row
from counterfoil.db.schema import COMMON_KINDS, IS_RARE
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import checkpoints
from counterfoil.ledger.events import KINDS, StoredEvent
from counterfoil.values import pack, unpack

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no MessagePack map starts with this
_COMPRESS_OVER_BYTES = 256
_BATCH = 500


class Record(NamedTuple):
    """An event in its place. Positions count from 1, without gaps."""

    position: int
    at_ms: int
    event: StoredEvent


def encode(event: StoredEvent) -> bytes:
    packed = pack(event)
    return compress(packed) if len(packed) > _COMPRESS_OVER_BYTES else packed


def checksum(position: int, kind: str, at_ms: int, payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(struct.pack(">2q", position, at_ms) + kind.encode()))


def lock(tx: Transaction, session_id: int) -> None:
    """Held by whoever changes a session's events."""
    tx.lock(b"session %d" % session_id)


def insert(tx: Transaction, session_id: int, record: Record) -> None:
    position, at_ms, event = record
    payload = encode(event)
    row = (session_id, position, event.kind, at_ms, checksum(position, event.kind, at_ms, payload), payload)
    tx.queue("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", *row)


def overwrite(tx: Transaction, session_id: int, record: Record) -> None:
    tx.run("DELETE FROM events WHERE session = ? AND position = ?", session_id, record.position)
    insert(tx, session_id, record)
    checkpoints.mark_stale(tx, session_id)


def decode(position: int, kind: str, at_ms: int, expected: int, payload: Any) -> Record:
    is_whole = isinstance(payload, bytes) and isinstance(at_ms, int) and kind in KINDS
    if not is_whole or checksum(position, kind, at_ms, payload) != expected:
        raise damaged(position, "fails its checksum")
    packed = decompress(payload) if payload.startswith(_ZSTD_MAGIC) else payload
    return Record(position, at_ms, msgspec.convert(unpack(packed), KINDS[kind], builtin_types=(bytes,)))


def read(
    tx: Transaction, session_id: int, after: int, until: int, kinds: Collection[str] | None = None
) -> Iterator[Record]:
    """The events past `after`, up to and including `until`. Others than `kinds` are only counted."""
    if kinds is not None and until - after > _BATCH and not any(kind in kinds for kind in COMMON_KINDS):
        sql = "SELECT COUNT(*) FROM events WHERE session = ? AND position > ? AND position <= ?"
        if tx.one(sql, session_id, after, until) == (until - after,):  # or else the gap is found below
            yield from _rare(tx, session_id, after, until, kinds)
            return
    wanted = "payload"
    if kinds is not None:
        wanted = f"CASE WHEN kind IN ({', '.join('?' * len(kinds))}) THEN payload END"
    while after < until:
        last = min(after + _BATCH, until)
        rows = tx.all(
            f"SELECT position, kind, at_ms, checksum, {wanted} FROM events"
            " WHERE session = ? AND position > ? AND position <= ? ORDER BY position",
            *(*(kinds or ()), session_id, after, last),
        )
        for row in rows:
            if row[0] != after + 1:
                break
            after += 1
            if kinds is None or row[1] in kinds or row[1] not in KINDS:
                yield decode(*row)
        if after < last:
            raise damaged(after + 1, "is missing")


def _rare(
    tx: Transaction, session_id: int, after: int, until: int, kinds: Collection[str]
) -> Iterator[Record]:
    while rows := tx.all(
        "SELECT position, kind, at_ms, checksum, payload FROM events"
        f" WHERE session = ? AND position > ? AND position <= ? AND {IS_RARE} ORDER BY position LIMIT ?",
        *(session_id, after, until, _BATCH),
    ):
        yield from (decode(*row) for row in rows if row[1] in kinds or row[1] not in KINDS)
        after = rows[-1][0]


def at(tx: Transaction, session_id: int, position: int) -> Record:
    return next(read(tx, session_id, position - 1, position))


def undecoded(tx: Transaction, session_id: int, after: int, most: int) -> list[Row]:
    """Rows for `decode`, for those who must get past a gap or a damaged event."""
    return tx.all(
        "SELECT position, kind, at_ms, checksum, payload FROM events"
        " WHERE session = ? AND position > ? ORDER BY position LIMIT ?",
        *(session_id, after, most),
    )


def any_of_kind(tx: Transaction, session_id: int, kind: str, after: int = 0) -> bool:
    sql = "SELECT 1 FROM events WHERE session = ? AND position > ? AND kind = ? LIMIT 1"
    return tx.one(sql, session_id, after, kind) is not None


def position_at(tx: Transaction, session_id: int, at_ms: int) -> int:
    """That of the last event written by then, or 0."""
    sql = "SELECT MAX(position) FROM events WHERE session = ? AND at_ms <= ?"
    return tx.all(sql, session_id, at_ms)[0][0] or 0


def damaged(position: int, how: str) -> CounterfoilError:
    return CounterfoilError(
        "damaged", f"Event {position} of the session {how}. Run `counterfoil check`, or restore a backup."
    )
