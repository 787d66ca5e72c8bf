"""Which backend a store uses: the one that it was first opened with.

The store's record holds a random id and the backend's location. The backend holds a marker under that id, so
it is still known after it has been moved, or when a worker reaches it by another name.
"""

import os
import pkgutil
import secrets
from pathlib import Path
from urllib.parse import unquote, urlsplit

from counterfoil.artifacts.backends.directory import DirectoryBackend
from counterfoil.artifacts.backends.protocol import ArtifactBackend
from counterfoil.artifacts.bodies.chunk_store import BackendChunkStore, ChunkStore, answering
from counterfoil.db import Database, connect
from counterfoil.errors import CounterfoilError, needing
from counterfoil.limits import Limits

Choice = str | os.PathLike[str] | ArtifactBackend | None

DATABASE = "database"
_OWN = "own:"  # before the location of a backend that only its program can make
_RECORD = "SELECT value FROM meta WHERE name = 'artifacts'"
_HOW = "`artifacts`, --artifacts or COUNTERFOIL_ARTIFACTS"


def open_chunk_store(location: str | os.PathLike[str] | None, choice: Choice, limits: Limits) -> ChunkStore:
    """With no `choice`, use what the store remembers, or for a new store the database."""
    db = connect(location, limits)
    try:
        return _chunk_store_of(db, choice)
    except BaseException:
        db.close()
        raise


def choice_of(chunk_store: ChunkStore) -> Choice:
    """What gives another store the same backend."""
    return chunk_store.backend if isinstance(chunk_store, BackendChunkStore) else DATABASE


def _chunk_store_of(db: Database, choice: Choice) -> ChunkStore:
    with db.read() as tx:
        row = tx.one(_RECORD)
    store_id, _, remembered = row[0].partition(" ") if row else (secrets.token_hex(8), "", "")
    if choice is None and remembered.startswith(_OWN):
        raise _mismatch(db, remembered, f"which only your program can make. Pass it as {_HOW}")
    wanted = (remembered or DATABASE) if choice is None else choice
    backend, is_own = _backend(wanted)
    chunk_store = (
        BackendChunkStore(db, backend, store_id, is_borrowed=backend is wanted) if backend else ChunkStore(db)
    )
    location = (_OWN if is_own else "") + backend.location if backend else DATABASE
    try:
        is_ours = location == remembered or _adopt(db, backend, store_id, remembered, location)
    except BaseException:
        chunk_store.close()
        raise
    if not is_ours:  # a rival opened it first
        chunk_store.close()
        return _chunk_store_of(db, choice)
    if isinstance(backend, DirectoryBackend):
        backend.expect(store_id)
    return chunk_store


def _adopt(db: Database, backend: ArtifactBackend | None, store_id: str, old: str, new: str) -> bool:
    marker = f"{store_id}/marker"
    if old and (old == DATABASE or backend is None or not _holds(backend, marker)):
        raise _mismatch(db, old, f"not in {_described(new)}. Nothing was changed. Leave out {_HOW}")
    if backend and not old:
        with answering(backend):
            backend.put(marker, b"The artifacts of one Counterfoil store are kept beside this file.\n")
    with db.write() as tx:
        on_conflict = "UPDATE SET value = excluded.value" if old else "NOTHING"
        sql = f"INSERT INTO meta VALUES ('artifacts', ?) ON CONFLICT (name) DO {on_conflict}"
        is_first = tx.run(sql, f"{store_id} {new}") > 0
    if backend and not is_first:
        with answering(backend):
            backend.delete(marker)
    return is_first


def _holds(backend: ArtifactBackend, key: str) -> bool:
    with answering(backend):
        return backend.get(key, 0, 1) is not None


def _described(location: str) -> str:
    return "the database" if location == DATABASE else location.removeprefix(_OWN)


def _mismatch(db: Database, remembered: str, rest: str) -> CounterfoilError:
    return CounterfoilError(
        "other_backend",
        f"The store at {db.location} keeps its artifacts in {_described(remembered)}, {rest}.",
    )


def _backend(choice: object) -> tuple[ArtifactBackend | None, bool]:
    """Also say whether it is the caller's own, which its location does not suffice to make again."""
    if isinstance(choice, str) and choice.startswith("python://"):
        choice = _imported(choice.removeprefix("python://"))
    if isinstance(choice, ArtifactBackend):
        return choice, type(choice).__module__.rpartition(".")[0] != __package__
    if not isinstance(choice, str | os.PathLike):
        raise CounterfoilError(
            "bad_backend",
            "`artifacts` is a directory, a URL, or an ArtifactBackend with location, put, get, delete and "
            f"keys. This {type(choice).__name__} is none of those.",
        )
    return None if choice == DATABASE else backend_at(os.fspath(choice)), False


def _imported(name: str) -> object:
    try:
        return pkgutil.resolve_name(name)()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise CounterfoilError(
            "bad_backend", f"python://MODULE:NAME must name a callable that returns a backend. ({error})"
        ) from error


def backend_at(where: str) -> ArtifactBackend:
    try:
        where.encode()  # the store must be able to remember it
        if "://" not in where:
            return DirectoryBackend(Path(where).expanduser().resolve())
        url = urlsplit(where.strip())
        if url.scheme == "file" and url.netloc in ("", "localhost"):
            return DirectoryBackend(Path(unquote(url.path)).resolve())
        if "@" in url.path + url.query + url.fragment:  # a password with / ? or # in it
            raise ValueError
        if url.scheme == "s3":
            with needing("s3", "A backend in S3"):
                from counterfoil.artifacts.backends.s3 import S3Backend
            return S3Backend(url)
        if url.scheme in ("redis", "rediss"):
            with needing("redis", "A backend in Redis"):
                from counterfoil.artifacts.backends.redis import RedisBackend
            return RedisBackend(url)
    except (ValueError, TypeError):
        pass  # its text may hold a part of the password
    raise CounterfoilError(
        "bad_backend",
        "The artifact backend cannot be read. Name a directory, s3://BUCKET/PREFIX?endpoint=URL&region=NAME "
        "or redis://USER:PASSWORD@HOST:PORT/NUMBER, and percent-encode any @ / ? or # in a part.",
    )
