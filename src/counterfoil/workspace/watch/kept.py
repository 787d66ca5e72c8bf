"""What is kept for the owner's undo: contents by their hash, and what each look found changed.

None of it is an artifact or an event. So it has no handle, no search, snapshot or export holds it, and it
may expire.
"""

import hashlib
import socket
import stat
import zlib
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

import msgspec
import zstandard

from counterfoil.artifacts.bodies.chunks import compress, decompress
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import Ledger
from counterfoil.limits import MIB
from counterfoil.values import pack, unpack

T = TypeVar("T")

LINK = b"link\x00"  # a link's content is this and then its target, as in a workspace
SCRUBBED = b""  # in the place of a content, so that the next look does not store it again

_BATCH_FILES, _BATCH_BYTES = 500, 8 * MIB


class State(msgspec.Struct, frozen=True, array_like=True):
    """What a path holds. `mode` has the file's type too. `sha256` is empty for a directory, and None for
    whatever is not covered."""

    mode: int
    sha256: bytes | None

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Difference(msgspec.Struct, frozen=True, array_like=True):
    """`path` is relative to the root. None stands for nothing there."""

    path: str
    before: State | None
    after: State | None
    is_ignored: bool = False

    @property
    def is_covered(self) -> bool:
        return all(state.sha256 is not None for state in (self.before, self.after) if state)


class Found(msgspec.Struct, frozen=True):
    """The differences that one look found, and the session and key of each call under way till then."""

    root: str
    machine: str
    look: int  # the time in milliseconds, but always later than the tree's look before
    differences: list[Difference]
    calls: list[tuple[int, str]] = []

    def hashes(self) -> set[bytes]:
        states = (state for each in self.differences for state in (each.before, each.after))
        return {state.sha256 for state in states if state and state.sha256}


def this_machine(ledger: Ledger) -> str:
    """In a shared store, one path on two machines is two directories."""
    return "" if ledger.db.directory else socket.gethostname()


def sealed(value: Any) -> bytes:
    packed = pack(value)
    return zlib.crc32(packed).to_bytes(4) + packed


def is_whole(data: object) -> bool:
    return isinstance(data, bytes) and len(data) > 4 and zlib.crc32(data[4:]).to_bytes(4) == data[:4]


def unsealed(data: bytes, kind: type[T]) -> T:
    if not is_whole(data):
        raise CounterfoilError("damaged", "A record that is kept for undo fails its checksum.")
    return msgspec.convert(unpack(data[4:]), kind, builtin_types=(bytes,))


def add_found(ledger: Ledger, tx: Transaction, receipt: str, session_id: int, found: Found) -> None:
    row = (ledger.tenant, receipt, found.look, session_id, sealed(found))
    tx.queue("INSERT INTO kept_changes VALUES (?, ?, ?, ?, ?)", *row)


def found_for(ledger: Ledger, tx: Transaction, receipt: str) -> list[Found]:
    sql = "SELECT data FROM kept_changes WHERE tenant = ? AND receipt = ? ORDER BY look"
    return [unsealed(data, Found) for (data,) in tx.all(sql, ledger.tenant, receipt)]


def drop_found(ledger: Ledger, tx: Transaction, receipt: str) -> None:
    tx.queue("DELETE FROM kept_changes WHERE tenant = ? AND receipt = ?", ledger.tenant, receipt)


class Keeper:
    """Stores contents in short transactions. Hold a tree's lock until something names them.

    They are not synced: the commit that names them is, and takes them along.
    """

    def __init__(self, ledger: Ledger, *, revives: bool = False) -> None:
        self._ledger, self._revives = ledger, revives
        self._waiting: dict[bytes, bytes] = {}
        self._waiting_bytes = self.added_bytes = 0

    def keep(self, data: bytes) -> bytes:
        self._waiting[sha256 := hashlib.sha256(data).digest()] = data
        self._waiting_bytes += len(data)
        if len(self._waiting) >= _BATCH_FILES or self._waiting_bytes >= _BATCH_BYTES:
            self.flush()
        return sha256

    def flush(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        known = sizes(self._ledger, waiting)
        new = [each for each in waiting if each not in known or (self._revives and not known[each])]
        rows = [(self._ledger.tenant, each, len(data := compress(waiting[each])), data) for each in new]
        if rows:
            with self._ledger.db.write(synced=False) as tx:
                tx.run_many(
                    "INSERT INTO kept_contents VALUES (?, ?, ?, ?) ON CONFLICT (tenant, sha256)"
                    " DO UPDATE SET size_bytes = excluded.size_bytes, data = excluded.data",
                    sorted(rows),  # so that two writers take their rows' locks in one order
                )
            self.added_bytes += sum(row[2] for row in rows)


def batches(items: Collection[T]) -> Iterator[list[T]]:
    every = list(items)
    return (every[at : at + _BATCH_FILES] for at in range(0, len(every), _BATCH_FILES))


def sizes(ledger: Ledger, hashes: Collection[bytes]) -> dict[bytes, int]:
    """The room that each of these takes, if it is stored. One that was scrubbed takes none."""
    found: dict[bytes, int] = {}
    for some in batches(hashes):
        with ledger.db.read() as tx:
            sql = "SELECT sha256, size_bytes FROM kept_contents WHERE tenant = ? AND sha256 IN"
            found.update(tx.all(f"{sql} ({', '.join('?' * len(some))})", ledger.tenant, *some))
    return found


def content(ledger: Ledger, sha256: bytes) -> bytes | None:
    """None if it has expired, or was scrubbed or damaged."""
    with ledger.db.read() as tx:
        row = tx.one("SELECT data FROM kept_contents WHERE tenant = ? AND sha256 = ?", ledger.tenant, sha256)
    return expanded(sha256, row[0]) if row else None


def expanded(sha256: bytes, stored: bytes) -> bytes | None:
    try:
        data = decompress(stored)
    except (zstandard.ZstdError, TypeError, MemoryError):
        return None
    return data if hashlib.sha256(data).digest() == sha256 else None
