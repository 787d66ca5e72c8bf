"""Events as rows: packed, compressed and checksummed on the way in, verified on the way out."""

import struct
import zlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec

from counterfoil.artifacts.chunks import compress, decompress
from counterfoil.db import Transaction
from counterfoil.db.migrations import COMMON_KINDS, IS_RARE
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import KINDS, Event
from counterfoil.values import pack, unpack

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no MessagePack map starts with this
_COMPRESS_OVER_BYTES = 256
_BATCH = 500


class Record(NamedTuple):
    """An event in its place. Positions count from 1, without gaps."""

    position: int
    at_ms: int
    event: Event


def encode(event: Event) -> bytes:
    packed = pack(event)
    return compress(packed) if len(packed) > _COMPRESS_OVER_BYTES else packed


def checksum(position: int, kind: str, at_ms: int, payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(struct.pack(">2q", position, at_ms) + kind.encode()))


def insert(tx: Transaction, session_id: int, record: Record) -> None:
    position, at_ms, event = record
    payload = encode(event)
    row = (session_id, position, event.kind, at_ms, checksum(position, event.kind, at_ms, payload), payload)
    tx.queue("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", *row)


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


def damaged(position: int, how: str) -> CounterfoilError:
    return CounterfoilError(
        "damaged", f"Event {position} of the session {how}. Run `counterfoil check`, or restore a backup."
    )
