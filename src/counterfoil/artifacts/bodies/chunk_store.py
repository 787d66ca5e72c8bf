"""Where the bytes of chunks lie: in their own rows, or in a backend's objects, to which the rows then point.

A row is committed before its object is put, and deleted after its object is. Every object has a name that is
never used again, so no removal can hit bytes that someone else has just stored.
"""

import secrets
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

from counterfoil.artifacts.backends.protocol import ArtifactBackend
from counterfoil.artifacts.bodies.chunks import CHUNK_BYTES
from counterfoil.db import Database
from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB

_POINTER = struct.Struct(">x12sII")  # no compressed chunk starts with a zero


class _Pointer(NamedTuple):
    name: bytes
    offset: int
    size: int


class ChunkStore:
    """The default: a row holds its chunk."""

    name = "the database"
    is_external = False
    batch_chunks = MIB // CHUNK_BYTES

    def __init__(self, db: Database) -> None:
        self.db = db

    def plan(self, compressed: list[bytes]) -> list[bytes]:
        """What the rows of a batch of chunks are to hold."""
        return compressed

    def put(self, body_id: int, planned: list[bytes], compressed: list[bytes]) -> None:
        """Called once the rows are committed."""

    def fetch(self, body_id: int, held: Sequence[bytes]) -> Sequence[bytes | None]:
        """The chunks for which consecutive rows hold this. None stands for one that is gone."""
        return held

    def discard(self, body_id: int) -> None:
        """Called before a body's rows are deleted."""

    def discard_strays(self) -> None:
        """Remove what no row points to."""

    def close(self) -> None:
        pass


class BackendChunkStore(ChunkStore):
    """A batch of chunks is one object, with the key STORE/BODY-NAME."""

    is_external = True
    batch_chunks = 8 * MIB // CHUNK_BYTES

    def __init__(self, db: Database, backend: ArtifactBackend, store_id: str, *, is_borrowed: bool) -> None:
        self._is_borrowed = is_borrowed
        self.db, self.backend, self.name, self._prefix = db, backend, backend.location, f"{store_id}/"

    def _key(self, body_id: int, name: bytes) -> str:
        return f"{self._prefix}{body_id}-{name.hex()}"

    def plan(self, compressed: list[bytes]) -> list[bytes]:
        name, offset, pointers = secrets.token_bytes(12), 0, []
        for chunk in compressed:
            pointers.append(_POINTER.pack(name, offset, len(chunk)))
            offset += len(chunk)
        return pointers

    def put(self, body_id: int, planned: list[bytes], compressed: list[bytes]) -> None:
        with answering(self.backend):
            self.backend.put(self._key(body_id, _pointer(planned[0]).name), b"".join(compressed))

    def fetch(self, body_id: int, held: Sequence[bytes]) -> Sequence[bytes | None]:
        chunks: list[bytes | None] = []
        for name, together in groupby(held, lambda data: _pointer(data).name):
            if not name:  # it was stored while the backend was away
                chunks += together
                continue
            pointers = [_pointer(data) for data in together]
            start, end = pointers[0].offset, pointers[-1].offset + pointers[-1].size
            with answering(self.backend):
                data = self.backend.get(self._key(body_id, name), start, end - start) if end > start else None
            chunks += [
                bytes(data[at - start : at - start + size]) if data else None for _, at, size in pointers
            ]
        return chunks

    def _keys_of(self, body_id: int) -> set[str]:
        with self.db.read() as tx:
            rows = tx.all(
                "SELECT data FROM chunks WHERE body = ? AND length(data) = ?", body_id, _POINTER.size
            )
        return {self._key(body_id, name) for (held,) in rows if (name := _pointer(held).name)}

    def discard(self, body_id: int) -> None:
        for key in self._keys_of(body_id):
            with answering(self.backend):
                self.backend.delete(key)

    def discard_strays(self) -> None:
        """A put can outlive its rows: it timed out and arrived later, or a backup was restored."""
        with answering(self.backend):
            for body, keys in groupby(self.backend.keys(self._prefix), self._body_in):
                listed = set(keys)  # before the rows are read, since they are older than their objects
                for stray in listed - self._keys_of(int(body)) if body.isdecimal() else ():
                    self.backend.delete(stray)

    def _body_in(self, key: str) -> str:
        return key.removeprefix(self._prefix).partition("-")[0]

    def close(self) -> None:
        if not self._is_borrowed and hasattr(self.backend, "close"):
            self.backend.close()


def _pointer(held: object) -> _Pointer:
    if isinstance(held, bytes) and len(held) == _POINTER.size and held[0] == 0:
        return _Pointer(*_POINTER.unpack(held))
    return _Pointer(b"", 0, 0)


@contextmanager
def answering(backend: ArtifactBackend) -> Iterator[None]:
    """A backend may raise anything."""
    try:
        yield
    except CounterfoilError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
        raise CounterfoilError(
            "backend_unavailable",
            f"The artifact backend at {backend.location} failed. Check that it is running and that your "
            f"credentials are good, then retry. ({cause})",
        ) from error
