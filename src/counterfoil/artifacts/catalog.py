"""Handles: the names under which a tenant's bodies are handed out, each with what is known of its source."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import IO, Any, Self

import msgspec

from counterfoil.artifacts.bodies.chunk_store import ChunkStore
from counterfoil.artifacts.bodies.chunks import CHUNK_BYTES, cut
from counterfoil.artifacts.bodies.collect import collect
from counterfoil.artifacts.bodies.decode import with_charset
from counterfoil.artifacts.bodies.read import StoredBody
from counterfoil.artifacts.bodies.write import Earlier, NewBody
from counterfoil.db import Database, Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB, Limits
from counterfoil.text import Encoding, marked
from counterfoil.values import moment, pack, random_name, to_bytes, unpack

HANDLE = re.compile(r"cf_[a-z0-9]{13,}")
TEXT, JSON, BINARY = "text/plain", "application/json", "application/octet-stream"

Data = str | bytes | bytearray | memoryview | IO[bytes] | IO[str] | Iterable[bytes] | Iterable[str]


@dataclass(frozen=True, kw_only=True)
class Artifact:
    """What is known about a handle. `size` is in bytes."""

    handle: str
    size: int
    chars: int
    lines: int
    sha256: str
    content_type: str
    created: datetime
    expires: datetime | None = None
    label: str | None = None
    kind: str | None = None
    tool: str | None = None
    server: str | None = None
    session: str | None = None


DETAILS = ("content_type", "label", "kind", "tool", "server", "session")


def details_of(artifact: Artifact) -> dict[str, str]:
    return {name: value for name in DETAILS if (value := getattr(artifact, name)) is not None}


class Draft:
    """An artifact that has its handle and is not yet published. Close it once its transaction has ended."""

    def __init__(self, tenant: str, new: NewBody, artifact: Artifact, lifetime: timedelta | None) -> None:
        self._tenant, self._new, self._lifetime = tenant, new, lifetime
        self.artifact = artifact
        self.body = new.body

    @property
    def handle(self) -> str:
        return self.artifact.handle

    def publish(self, tx: Transaction, *, loose: bool = False) -> Artifact:
        """Make the handle work when `tx` commits. A `loose` artifact is kept though no event names it."""
        now_ms = tx.now_ms()
        expires_ms = None if self._lifetime is None else now_ms + self._lifetime // timedelta(milliseconds=1)
        body_id, details = self._new.publish(tx), pack(details_of(self.artifact))
        tx.queue(
            "INSERT INTO artifacts (tenant, handle, body, loose, created_ms, expires_ms, details)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(self._tenant, self.handle, body_id, int(loose), now_ms, expires_ms, details),
        )
        return replace(self.artifact, **_times(now_ms, expires_ms))

    def close(self) -> None:
        self._new.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Catalog:
    """One tenant's artifacts."""

    def __init__(self, db: Database, tenant: str, limits: Limits, chunk_store: ChunkStore) -> None:
        self.db, self.tenant, self.limits, self.chunk_store = db, tenant, limits, chunk_store

    def new_body(self, pieces: Iterable[bytes]) -> NewBody:
        return NewBody(self.chunk_store, self.tenant, cut(pieces))

    def bodies(self) -> Iterator[StoredBody]:
        """Every published body, whether or not a handle names it."""
        last = 0
        while True:
            with self.db.read() as tx:
                rows = tx.all(
                    "SELECT id, sha256, size_bytes, chars, lines FROM bodies"
                    " WHERE tenant = ? AND id > ? AND sha256 IS NOT NULL ORDER BY id LIMIT 200",
                    *(self.tenant, last),
                )
            if not rows:
                return
            yield from (StoredBody(self.chunk_store, *row) for row in rows)
            last = rows[-1][0]

    def collect(self, *, dry_run: bool = False) -> tuple[int, int]:
        """Remove each body that no handle names and nobody is staging. Return how many, and their bytes."""
        return collect(self.chunk_store, self.tenant, dry_run)

    def draft(
        self,
        data: Data,
        *,
        content_type: str | None = None,
        lifetime: timedelta | None = None,
        handle: str | None = None,
        is_irreplaceable: bool = False,
        revises: Earlier | None = None,
        **details: Any,
    ) -> Draft:
        """Take in the bytes, outside any transaction. `details` are label, kind, tool, server and session."""
        pieces = self._within_limit(_pieces(data))
        # Fetching chunks from a backend would cost more than compressing them.
        chunks = (
            revises.recut(b"".join(pieces)) if revises and not self.chunk_store.is_external else cut(pieces)
        )
        new = NewBody(self.chunk_store, self.tenant, chunks, is_irreplaceable)
        body = new.body
        if not isinstance(data, str):
            content_type = with_charset(content_type or _guess_type(new.start[:4096]), new.start)
        artifact = Artifact(
            handle=handle or f"cf_{random_name(13)}",
            size=body.size_bytes,
            chars=body.chars,
            lines=body.lines,
            sha256=body.sha256.hex(),
            content_type=content_type or TEXT,
            created=datetime.now(UTC),
            **details,
        )
        return Draft(self.tenant, new, artifact, lifetime)

    def _within_limit(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        size_bytes, most = 0, self.limits.artifact_bytes
        for piece in pieces:
            size_bytes += len(piece)
            if size_bytes > most:
                raise CounterfoilError(
                    "too_large",
                    f"The data is over the limit of {most:,} bytes for one artifact. Nothing was stored. "
                    "Split it, or raise Limits.artifact_bytes.",
                )
            yield piece

    def open(self, handle: str) -> tuple[Artifact, StoredBody]:
        check_handle(handle)
        with self.db.read() as tx:
            row = tx.one(
                "SELECT a.body, a.created_ms, a.expires_ms, a.details, sha256, size_bytes, chars, lines"
                " FROM artifacts a LEFT JOIN bodies b ON b.id = a.body WHERE a.tenant = ? AND a.handle = ?",
                *(self.tenant, handle),
            )
        if row is None:
            raise not_found(handle)
        body_id, created_ms, expires_ms, details, sha256, size, chars, lines = row
        if body_id is None:
            raise CounterfoilError(
                "deleted", f"{handle} was deleted by the store's owner. Get the data from its source again."
            )
        if sha256 is None:
            raise CounterfoilError("damaged", f"The body of {handle} is missing. Run `counterfoil check`.")
        sizes = {"size": size, "chars": chars, "lines": lines}
        try:
            known = {**sizes, **_times(created_ms, expires_ms), **unpack(details)}
            artifact = Artifact(handle=handle, sha256=sha256.hex(), **known)
        except (ValueError, TypeError, OverflowError, msgspec.DecodeError):
            raise CounterfoilError(
                "damaged", f"The record of {handle} is unreadable. Restore a backup."
            ) from None
        return artifact, StoredBody(self.chunk_store, body_id, sha256, size, chars, lines)

    def delete(self, tx: Transaction, handle: str) -> bool:
        """Leave a tombstone, so that a deleted handle and a mistyped one get different answers."""
        sql = "UPDATE artifacts SET body = NULL, details = ? WHERE tenant = ? AND handle = ?"
        return tx.run(f"{sql} AND body IS NOT NULL", pack({}), self.tenant, handle) > 0

    def forget(self, tx: Transaction, handle: str) -> None:
        """Leave no tombstone, for a handle that nobody has seen."""
        tx.run("DELETE FROM artifacts WHERE tenant = ? AND handle = ?", self.tenant, handle)


def check_handle(handle: object) -> None:
    if not isinstance(handle, str) or not HANDLE.fullmatch(handle):
        raise CounterfoilError(
            "bad_handle",
            f"{str(handle)[:80]!a} is not a handle. A handle is cf_ and 13 or more lower-case letters "
            "and digits. Copy it from its stub.",
        )


def not_found(handle: str) -> CounterfoilError:
    return CounterfoilError(
        "not_found", f"There is no artifact {handle[:80]}. Check the handle against its stub."
    )


def _times(created_ms: int, expires_ms: int | None) -> dict[str, Any]:
    return {"created": moment(created_ms), "expires": None if expires_ms is None else moment(expires_ms)}


def _pieces(data: Any) -> Iterator[bytes]:
    if isinstance(data, str):
        yield from (to_bytes(data[at : at + MIB]) for at in range(0, len(data), MIB))
    elif isinstance(data, bytes | bytearray | memoryview):
        yield bytes(data)
    elif hasattr(data, "read"):
        while piece := data.read(CHUNK_BYTES):
            yield from _pieces(piece)
    elif isinstance(data, Iterable) and not isinstance(data, dict):
        for piece in data:
            yield from _pieces(piece)
    else:
        raise CounterfoilError(
            "bad_data", f"An artifact is text, bytes or a stream of either, not {type(data).__name__}."
        )


def _guess_type(start: bytes) -> str:
    signatures = {b"\x89PNG\r\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF89a": "image/gif"}
    if known := next((kind for mark, kind in signatures.items() if start.startswith(mark)), None):
        return known
    text = start.decode((marked(start) or Encoding()).name, "replace")
    odd = text.count("\ufffd") + text.count("\x00")
    return BINARY if odd > max(2, len(text) // 10) else TEXT
