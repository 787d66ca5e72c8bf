"""What has been synced. It is committed with the events that it stands for, so a kill loses or repeats none.

These rows outlive a delete and a scrub, which is why neither is undone by a later sync. They hold digests,
offsets and a reader's `memory`: no path, no session's name and nobody's words.
"""

from typing import Any, TypeVar

import msgspec

from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.transcripts.readers.base import Seen
from counterfoil.transcripts.sources import Mark
from counterfoil.values import digest, pack, unpack

_PART_BYTES = 8 * 1024  # so that a turn rewrites little of a long conversation's records

T = TypeVar("T")


class Place(msgspec.Struct, array_like=True):
    """Where the reading of one file goes on."""

    mark: Mark = msgspec.field(default_factory=Mark)
    memory: dict[str, Any] = {}


class Synced(msgspec.Struct, array_like=True):
    """Of one conversation, however many files hold it."""

    seen_bytes: int = 0
    imported_until_ms: int = 0  # while a session that came by import or restore is being caught up with


class Cursors:
    def __init__(self, tenant: str) -> None:
        self._tenant = tenant

    def stamps(self, tx: Transaction) -> dict[bytes, bytes]:
        """Of the files that were read to their ends."""
        sql = "SELECT key, stamp FROM log_cursors WHERE tenant = ? AND stamp IS NOT NULL"
        return dict(tx.all(sql, self._tenant))

    def stamp(self, tx: Transaction, key: bytes) -> bytes | None:
        row = tx.one(
            "SELECT stamp FROM log_cursors WHERE tenant = ? AND key = ? AND part = 0", self._tenant, key
        )
        return row[0] if row else None

    def get(self, tx: Transaction, key: bytes, kind: type[T]) -> T | None:
        row = tx.one(
            "SELECT state FROM log_cursors WHERE tenant = ? AND key = ? AND part = 0", self._tenant, key
        )
        try:
            return msgspec.convert(unpack(row[0]), kind) if row else None
        except (msgspec.DecodeError, TypeError):
            raise CounterfoilError(
                "damaged", "The record of what was synced from this log is unreadable. Restore a backup."
            ) from None

    def put(self, tx: Transaction, key: bytes, state: Any, stamp: bytes | None = None) -> None:
        self._put(tx, key, 0, stamp, pack(state))

    def _put(self, tx: Transaction, key: bytes, part: int, stamp: bytes | None, state: bytes) -> None:
        tx.queue(
            "INSERT INTO log_cursors VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (tenant, key, part) DO UPDATE SET stamp = excluded.stamp, state = excluded.state",
            *(self._tenant, key, part, stamp, state),
        )

    def seen(self, tx: Transaction, key: bytes) -> Seen:
        sql = "SELECT state FROM log_cursors WHERE tenant = ? AND key = ? AND part > 0"
        return Seen(b"".join(state for (state,) in tx.all(sql, self._tenant, key)))

    def add_seen(self, tx: Transaction, key: bytes, had_bytes: int, more: bytes) -> None:
        first, kept = divmod(had_bytes, _PART_BYTES)
        if kept and more:
            sql = "SELECT state FROM log_cursors WHERE tenant = ? AND key = ? AND part = ?"
            more = tx.all(sql, self._tenant, key, first + 1)[0][0] + more
        for part, at in enumerate(range(0, len(more), _PART_BYTES), first + 1):
            self._put(tx, key, part, None, more[at : at + _PART_BYTES])


def of_conversation(session: str) -> bytes:
    return digest("conversation", session)


def of_unmatched(session: str) -> bytes:
    return digest("unmatched", session)
