"""Confinement to a local directory.

Every operation opens the root and walks down from it, one open directory to the next, following no link.
So a link that is swapped in after a path was located fails the operation and cannot redirect it.
"""

import errno
import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from counterfoil.system import files
from counterfoil.workspace.mounts.refusals import about, failure


class Root:
    """The `closed` directories are the store's, which no walk enters."""

    def __init__(self, location: str, closed: Sequence[Path]) -> None:
        self._location = location
        self.closed = {identity(top.stat()): top for top in closed}

    def is_stored(self, found: os.stat_result) -> bool:
        """Whether this is a file of the store under another name."""
        for (device, _), top in self.closed.items():
            if device == found.st_dev:
                with os.scandir(top) as entries:
                    if any(entry.inode() == found.st_ino for entry in entries):
                        return True
        return False

    @contextmanager
    def parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        parent, name = posixpath.split(path)
        with about(path), self.directory(parent, create=create) as directory:
            yield directory, name or "."

    @contextmanager
    def nearest_directory(self, path: str) -> Iterator[tuple[int, list[str]]]:
        """The deepest directory above the path that exists, and those below it that do not."""
        missing: list[str] = []
        parent = posixpath.dirname(path)
        with about(path), ExitStack() as stack:
            while True:
                try:
                    directory = stack.enter_context(self.directory(parent))
                    break
                except (FileNotFoundError, NotADirectoryError):
                    if not parent:
                        raise
                    missing.insert(0, parent)
                    parent = posixpath.dirname(parent)
            yield directory, missing

    @contextmanager
    def directory(self, path: str, *, create: bool = False) -> Iterator[int]:
        with about(path):
            directory = files.enter_directory(None, self._location)
            try:
                for name in filter(None, path.split("/")):
                    directory, above = _descend(directory, name, create=create), directory
                    os.close(above)
                    if identity(os.fstat(directory)) in self.closed:
                        raise failure(errno.EXDEV)
                yield directory
            finally:
                os.close(directory)


def _descend(directory: int, name: str, *, create: bool) -> int:
    try:
        return files.enter_directory(directory, name)
    except FileNotFoundError:
        if not create:
            raise
    except NotADirectoryError:
        if stat.S_ISLNK(os.lstat(name, dir_fd=directory).st_mode):
            raise failure(errno.ELOOP) from None
        raise
    files.create_directory(directory, name)
    return files.enter_directory(directory, name)


def identity(found: os.stat_result) -> tuple[int, int]:
    return found.st_dev, found.st_ino
