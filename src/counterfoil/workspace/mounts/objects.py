"""A mount over whole objects, as in a bucket or a dict. A client for each backend moves the bytes."""

import errno
import posixpath
import secrets
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from counterfoil.calls.begin import pauses
from counterfoil.db import Claim, Database
from counterfoil.limits import Limits
from counterfoil.system.interrupts import contextmanager
from counterfoil.system.processes import around_fork
from counterfoil.values import to_bytes
from counterfoil.workspace.mounts.paths import joined, within
from counterfoil.workspace.mounts.refusals import about, failure
from counterfoil.workspace.mounts.storage import MEMORY, Changed, Content, Entry, Fingerprint, Swap, hash_of

_LOCK_SLOTS = 256

_this_process = secrets.token_hex(8)


class Client(Protocol):
    """Every failure is an `OSError`."""

    location: str
    caveat: str | None
    keeps_revisions: bool

    def get(self, path: str, revision: str | None, most_bytes: int) -> Content | None: ...

    def still_has(self, path: str, known: Fingerprint) -> bool:
        """Whether it can tell without a download that the path, or its known revision, is as it was."""

    def replace(self, path: str, before: Content | None, data: bytes | None) -> Fingerprint | None:
        """Write, or delete for no `data`. Raise `Changed` unless the path holds `before`."""

    def entries(self, path: str) -> list[Entry]:
        """Empty for what is not a directory. For the root it fails if the backend is out of reach."""


class ObjectStorage:
    """`closed` is the path, if there is one, under which the store keeps its artifacts."""

    def __init__(self, client: Client, closed: str | None, db: Database, limits: Limits) -> None:
        self._closed = closed
        self._client, self._db, self._limits = client, db, limits
        self.location, self.caveat, self.keeps_revisions = (
            client.location,
            client.caveat,
            client.keeps_revisions,
        )

    def locate(self, path: str, *, follow: bool) -> str:
        return joined(self.location, path)

    def read(self, path: str, revision: str | None = None) -> Content | None:
        with about(path):
            content = self._get(path, revision) if path else None
            if content is None and revision is None and (not path or self._client.entries(path)):
                raise failure(errno.EISDIR)
            return content

    def _get(self, path: str, revision: str | None = None) -> Content | None:
        self._admit(path)
        return self._client.get(path, revision, self._limits.edit_file_bytes)

    def _admit(self, path: str) -> None:
        if self._closed and within(path, self._closed) is not None:
            raise failure(errno.EXDEV)

    def differences(self, known: Mapping[str, Fingerprint]) -> Iterable[tuple[str, Fingerprint | None]]:
        pool = ThreadPoolExecutor(max(self._limits.drift_requests, 1))
        try:
            now = dict(zip(known, pool.map(self._fingerprint, known, known.values()), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)  # one failure is enough, and each may take a timeout
        if None in now.values():
            self.entries("")  # some backends answer "no such file" when all of them is gone
        return [(path, live) for path, live in now.items() if not live or live.sha256 != known[path].sha256]

    def _fingerprint(self, path: str, known: Fingerprint) -> Fingerprint | None:
        try:
            with about(path):
                if self._client.still_has(path, known):
                    return known
                content = self._get(path)
        except OSError as error:
            if error.errno not in (errno.EFBIG, errno.EISDIR, errno.EINVAL, errno.EXDEV):
                raise
            return None
        return content.fingerprint if content else None

    def entries(self, path: str) -> list[Entry]:
        with about(path):
            self._admit(path)
            entries = [each for each in self._client.entries(path) if joined(path, each.name) != self._closed]
            if path and not entries:
                raise failure(errno.ENOTDIR if self._is_file(path) else errno.ENOENT)
            return entries

    def _is_file(self, path: str) -> bool:
        try:
            return self._client.get(path, None, 0) is not None
        except OSError as error:
            if error.errno not in (errno.EFBIG, errno.EISDIR):
                raise
            return error.errno == errno.EFBIG

    # Those who share the store take turns through it. Against anyone else there is the conditional put.

    def lock_name(self, path: str) -> tuple[int, ...]:
        return -1, zlib.crc32(to_bytes(self.locate(path, follow=False))) % _LOCK_SLOTS

    @contextmanager
    def lock(self, path: str) -> Iterator[None]:
        deadline, waiting = time.monotonic() + self._limits.busy_seconds, pauses()
        with Claim(self._db.owners) as owner:
            while not self._try_lock(self.lock_name(path)[1], owner):
                if time.monotonic() > deadline:
                    raise failure(errno.EBUSY, path)
                time.sleep(next(waiting))
            yield

    def _try_lock(self, slot: int, owner: int) -> bool:
        with self._db.write(synced=False) as tx:
            tx.lock(b"file lock %d" % slot)
            holder = tx.one("SELECT owner FROM file_locks WHERE slot = ?", slot)
            if holder and self._db.owners.lives(tx, holder[0]):
                return False
            take = (
                "INSERT INTO file_locks VALUES (?, ?) ON CONFLICT (slot) DO UPDATE SET owner = excluded.owner"
            )
            return tx.run(take, slot, owner) > 0

    def prepare(self, swaps: Sequence[Swap]) -> list[str]:
        directories = {""}
        for swap in swaps:
            with about(swap.path):
                if swap.after and swap.after.is_link:
                    raise failure(errno.ENOTSUP, cause="it holds no links")
                parent = posixpath.dirname(swap.path)
                while swap.before is None and parent not in directories:
                    if self._is_file(parent):
                        raise failure(errno.ENOTDIR)
                    directories.add(parent)
                    parent = posixpath.dirname(parent)
        return []

    def swap(self, swaps: Sequence[Swap], tag: str) -> dict[str, Fingerprint]:
        written = {}
        for swap in swaps:
            with about(swap.path):
                try:
                    made = self._client.replace(
                        swap.path, swap.before, swap.after.data if swap.after else None
                    )
                except Changed:
                    # A client that lost the reply sends the put again, and meets its own first one.
                    if not swap.after or hash_of(now := self._get(swap.path)) != swap.after.sha256:
                        raise
                    made = now.fingerprint if now else None
            if made:
                written[swap.path] = made
        return written

    def tidy(self, paths: Sequence[str], tag: str, directories: Sequence[str]) -> None:
        """A put leaves no scratch file, and a directory is only the start of some names."""


def _renew() -> None:
    global _this_process
    _this_process = secrets.token_hex(8)


around_fork(in_child=_renew)


def is_foreign_memory(location: str) -> bool:
    return location.startswith(MEMORY) and not location.startswith(MEMORY + _this_process)


class MemoryClient:
    caveat: str | None = "Its files end with the process."
    keeps_revisions = False

    def __init__(self, files: MutableMapping[str, bytes | str]) -> None:
        self._files = files
        self.location = f"{MEMORY}{_this_process}-{id(files):x}"

    def get(self, path: str, revision: str | None, most_bytes: int) -> Content | None:
        if (data := self._data(path)) is not None and len(data) > most_bytes:
            raise failure(errno.EFBIG)
        return None if data is None else Content(data)

    def _data(self, path: str) -> bytes | None:
        data = self._files.get(path)
        return to_bytes(data) if isinstance(data, str) else data

    def still_has(self, path: str, known: Fingerprint) -> bool:
        return False

    def replace(self, path: str, before: Content | None, data: bytes | None) -> None:
        if self._data(path) != (before.data if before else None):
            raise Changed(path)
        if data is None:
            del self._files[path]
        else:
            self._files[path] = data

    def entries(self, path: str) -> list[Entry]:
        below = (within(name, path) if path else name for name in list(self._files))
        split = {name.partition("/")[:2] for name in below if name}
        return [Entry(name, "directory" if slash else "file") for name, slash in split]
