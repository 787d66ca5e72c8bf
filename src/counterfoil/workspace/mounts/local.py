"""A mount on a directory of the local disk."""

import errno
import hashlib
import io
import os
import posixpath
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from counterfoil.limits import MIB, Limits
from counterfoil.system import files, locks
from counterfoil.system.interrupts import contextmanager
from counterfoil.workspace.mounts.confinement import Root, identity
from counterfoil.workspace.mounts.paths import joined
from counterfoil.workspace.mounts.refusals import IS_MOUNT_POINT, failure
from counterfoil.workspace.mounts.spelling import real_path
from counterfoil.workspace.mounts.storage import Changed, Content, Entry, Fingerprint, Swap, are_same

_SCRATCH_PREFIX, _SCRATCH_SUFFIX = ".counterfoil-", ".tmp"
_LONGEST_NAME_BYTES = 255
_LOCK_POLL_SECONDS = 0.0005, 0.01


class LocalStorage:
    caveat, keeps_revisions = None, False

    def __init__(self, location: str, closed: Sequence[Path], limits: Limits) -> None:
        self.location = location
        self._root, self._limits = Root(location, closed), limits

    def locate(self, path: str, *, follow: bool) -> str:
        return real_path(joined(self.location, path), follow=follow, known=self.location)

    def read(self, path: str, revision: str | None = None) -> Content | None:
        with suppress(FileNotFoundError, NotADirectoryError), self._root.parent(path) as (directory, name):
            return self._read(directory, name)
        return None

    def _read(self, directory: int, name: str) -> Content | None:
        try:
            found = os.lstat(name, dir_fd=directory)
        except FileNotFoundError:
            return None
        if stat.S_ISLNK(found.st_mode):
            return Content(os.readlink(os.fsencode(name), dir_fd=directory), is_link=True)
        self._admit(found)  # before opening it, which alone can act on a device or drop the store's locks
        with io.FileIO(files.open_file(directory, name)) as file:
            found = os.fstat(file.fileno())
            self._admit(found)
            return Content(file.readall(), mode=stat.S_IMODE(found.st_mode))

    def _admit(self, found: os.stat_result) -> None:
        if identity(found) in self._root.closed or (found.st_nlink > 1 and self._root.is_stored(found)):
            raise failure(errno.EXDEV)
        if not stat.S_ISREG(found.st_mode):
            raise failure(errno.EISDIR if stat.S_ISDIR(found.st_mode) else errno.ENXIO)
        if found.st_size > self._limits.edit_file_bytes:
            raise failure(errno.EFBIG)

    def differences(self, known: Mapping[str, Fingerprint]) -> Iterator[tuple[str, Fingerprint | None]]:
        with self._root.directory(""):
            pass  # without its root the mount is out of reach, which is not the same as empty
        by_parent: dict[str, list[str]] = {}
        for path in known:
            by_parent.setdefault(path.rpartition("/")[0], []).append(path)
        for parent, paths in by_parent.items():
            hashes: list[str | None] = [None] * len(paths)
            with suppress(OSError), self._root.directory(parent) as directory:
                start = len(parent) + bool(parent)
                hashes = [self._hash(directory, path[start:]) for path in paths]
            for path, sha256 in zip(paths, hashes, strict=True):
                if sha256 != known[path].sha256:
                    yield path, Fingerprint(sha256) if sha256 else None

    def _hash(self, directory: int, name: str) -> str | None:
        """Of a plain file, which may be too large to edit. A small one takes four system calls."""
        try:
            found = os.lstat(name, dir_fd=directory)
            if not stat.S_ISREG(found.st_mode) or (found.st_nlink > 1 and self._root.is_stored(found)):
                return None
            if found.st_size > self._limits.artifact_bytes:
                return None
            file = files.open_file(directory, name)
            try:
                data = os.read(file, min(found.st_size + 1, MIB))
                hashed = hashlib.sha256(data)
                if len(data) != found.st_size or len(data) == MIB:
                    while data := os.read(file, MIB):
                        hashed.update(data)
                return hashed.hexdigest()
            finally:
                os.close(file)
        except OSError:
            return None

    def entries(self, path: str) -> list[Entry]:
        with self._root.directory(path) as directory, os.scandir(directory) as found:
            return [entry for item in found if (entry := self._entry(item))]

    def _entry(self, item: os.DirEntry[str]) -> Entry | None:
        if item.is_symlink():
            return Entry(item.name, "link")
        if item.is_dir(follow_symlinks=False):
            with suppress(FileNotFoundError):
                if identity(item.stat(follow_symlinks=False)) not in self._root.closed:
                    return Entry(item.name, "directory")
            return None
        return Entry(item.name, "file") if item.is_file() and not is_scratch(item.name) else None

    # A file's lock is on its directory: that outlasts the file's replacement, leaves nothing on disk, and
    # is the same for processes with other stores or other roots.

    def lock_name(self, path: str) -> tuple[int, ...]:
        with self._root.nearest_directory(path) as (directory, _):
            return identity(os.fstat(directory))

    @contextmanager
    def lock(self, path: str) -> Iterator[None]:
        with locks.DirectoryLock() as lock:
            with self._root.nearest_directory(path) as (directory, _):
                lock.on(directory)
            pause, longest_pause = _LOCK_POLL_SECONDS
            deadline = time.monotonic() + self._limits.busy_seconds
            while not lock.try_take():
                if time.monotonic() > deadline:
                    raise failure(errno.EBUSY, path)
                time.sleep(pause)
                pause = min(pause * 1.5, longest_pause)
            yield

    def prepare(self, swaps: Sequence[Swap]) -> list[str]:
        needed: set[str] = set()
        for swap in swaps:
            with self._root.nearest_directory(swap.path) as (directory, missing):
                needed.update(missing)
                if not os.access(".", os.W_OK, dir_fd=directory):
                    raise failure(errno.EACCES)
                if max(map(len, os.fsencode(swap.path).split(b"/"))) > _LONGEST_NAME_BYTES:
                    raise failure(errno.ENAMETOOLONG)
                if missing:
                    with suppress(FileNotFoundError):
                        os.lstat(posixpath.basename(missing[0]), dir_fd=directory)
                        raise failure(errno.ENOTDIR)
                elif swap.before and swap.after and not swap.before.is_link:
                    _admit_replacement(directory, posixpath.basename(swap.path))
        return sorted(needed)

    def swap(self, swaps: Sequence[Swap], tag: str) -> dict[str, Fingerprint]:
        # All that can run out of space comes first, so that the files change within a short moment.
        leaving = {swap.before.sha256: swap.path for swap in swaps if swap.before and not swap.after}
        for swap in swaps:
            if swap.after:
                source = None if swap.before else leaving.pop(swap.after.sha256, None)
                self._stage(swap, swap.after, scratch_name(swap.path, tag), source)
        for swap in swaps:
            try:
                self._put(swap, scratch_name(swap.path, tag))
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                raise failure(IS_MOUNT_POINT, swap.path) from None
        self._sync_parents([swap.path for swap in swaps])
        return {}

    def _stage(self, swap: Swap, content: Content, scratch: str, source: str | None) -> None:
        with self._root.parent(swap.path, create=True) as (directory, name), ExitStack() as stack:
            if content.is_link:
                files.create_symlink(directory, scratch, content.data)
            elif source is None or not self._link(source, content, directory, scratch):
                like = None
                if swap.before and not swap.before.is_link:
                    like = files.open_file(directory, name)
                    stack.callback(os.close, like)
                files.create_file(directory, scratch, content.data, mode=content.mode, like=like)

    def _link(self, source: str, content: Content, directory: int, scratch: str) -> bool:
        """Let a file that moves stay the same file, with its times, owner and other names."""
        with self._root.parent(source) as (source_directory, name):
            mode = stat.S_IMODE(os.lstat(name, dir_fd=source_directory).st_mode)
            return mode == content.mode and files.add_name(source_directory, name, directory, scratch)

    def _put(self, swap: Swap, scratch: str) -> None:
        with self._root.parent(swap.path) as (directory, name):
            now, before = self._read(directory, name), swap.before
            if not are_same(now, before):
                raise Changed(swap.path)
            if swap.after is None:
                files.remove(directory, name)
                return
            try:
                # A rename would replace a file that appeared since the look above. A link cannot.
                linked = before is None and files.add_name(directory, scratch, directory, name)
            except FileExistsError:
                raise Changed(swap.path) from None
            if linked:
                files.remove(directory, scratch)
            else:
                files.rename(directory, scratch, name)

    def tidy(self, paths: Sequence[str], tag: str, directories: Sequence[str]) -> None:
        for path in paths:
            with _unless_gone(), self._root.parent(path) as (directory, _):
                files.remove(directory, scratch_name(path, tag))
        for path in sorted(directories, reverse=True):
            with _unless_gone(), self._root.parent(path) as (directory, name):
                files.remove_directory_if_empty(directory, name)
        self._sync_parents([*paths, *directories])

    def _sync_parents(self, paths: list[str]) -> None:
        for parent in {posixpath.dirname(path) for path in paths}:
            with _unless_gone(), self._root.directory(parent) as directory:
                files.sync(directory)


def _admit_replacement(directory: int, name: str) -> None:
    if os.lstat(name, dir_fd=directory).st_nlink > 1:
        raise failure(errno.EMLINK)
    if not os.access(name, os.W_OK, dir_fd=directory):  # a rename would not ask
        raise failure(errno.EACCES)


def is_scratch(name: str) -> bool:
    return name.startswith(_SCRATCH_PREFIX) and name.endswith(_SCRATCH_SUFFIX)


def scratch_name(path: str, tag: str) -> str:
    return f"{_SCRATCH_PREFIX}{tag}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}{_SCRATCH_SUFFIX}"


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # A name that the file system cannot hold was never made either.
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EILSEQ):
            raise
