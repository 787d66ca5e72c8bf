"""Checkpoints: a fold's state at one position, from which a new process goes on without reading all before.

A session has at most one for each fold, and each replaces the last. They are an index: one that is missing or
damaged costs time, and changes no answer. They hold text, so none outlasts the rewriting of an event.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from counterfoil.artifacts.bodies.chunks import compress, decompress
from counterfoil.db import Transaction

_ONE = "FROM checkpoints WHERE session = ? AND fold = ?"
_STALE = ""  # in place of a fold's name: events were rewritten, and nothing has told the folds so


class Checkpoint(NamedTuple):
    position: int
    state: bytes


def read(tx: Transaction, session_id: int, fold: str) -> Checkpoint | None:
    """None too for one that is damaged."""
    if row := tx.one(f"SELECT position, checksum, data {_ONE}", session_id, fold):
        position, expected, data = row
        if isinstance(position, int) and isinstance(data, bytes) and _checksum(position, data) == expected:
            return Checkpoint(position, decompress(data))
    return None


def of_session(tx: Transaction, session_id: int) -> list[str]:
    return [fold for (fold,) in tx.all("SELECT fold FROM checkpoints WHERE session = ?", session_id)]


def write(tx: Transaction, session_id: int, fold: str, checkpoint: Checkpoint) -> None:
    position, data = checkpoint.position, compress(checkpoint.state)
    tx.queue(
        "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?) ON CONFLICT (session, fold) DO UPDATE"
        " SET position = excluded.position, checksum = excluded.checksum, data = excluded.data",
        *(session_id, fold, position, _checksum(position, data), data),
    )


def drop(tx: Transaction, session_id: int) -> None:
    tx.queue("DELETE FROM checkpoints WHERE session = ?", session_id)


def mark_stale(tx: Transaction, session_id: int) -> None:
    """Drop them, and keep a process that folded the old events from writing their text back."""
    drop(tx, session_id)
    write(tx, session_id, _STALE, Checkpoint(0, b""))


def are_stale(tx: Transaction, session_id: int) -> bool:
    """From `mark_stale` until `drop`."""
    return tx.one(f"SELECT 1 {_ONE}", session_id, _STALE) is not None


def _checksum(position: int, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(struct.pack(">q", position)))


class Positions(bytearray):
    """Where to look for what a checkpoint leaves out: 8 bytes for each name, such as a call's id.

    It holds a short hash of the name, so whoever asks must read the event to be sure.
    """

    _ENTRY = struct.Struct(">II")

    def add(self, name: bytes, position: int) -> None:
        self.extend(self._ENTRY.pack(zlib.crc32(name), position))

    def of(self, name: bytes) -> Iterator[int]:
        """The last to be added comes first."""
        hashed, end = zlib.crc32(name).to_bytes(4), len(self)
        while (at := self.rfind(hashed, 0, end)) >= 0:
            if at % self._ENTRY.size == 0:
                yield self._ENTRY.unpack_from(self, at)[1]
            end = at + len(hashed) - 1
