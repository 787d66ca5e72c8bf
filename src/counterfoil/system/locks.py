"""Locks that the kernel frees when their holder dies.

Each belongs to one opening of a file. A plain POSIX lock belongs to the whole process, which loses it as soon
as any thread closes any descriptor of that file: a tool that greps the store's directory would do that.
"""

import errno
import fcntl
import io
import os
import struct
import sys
import threading
import weakref
from pathlib import Path
from typing import Self

from counterfoil.system.interrupts import always
from counterfoil.system.processes import around_fork

# Python names F_OFD_SETLK only if it was built with headers that do, and macOS's hid it for years.
if sys.platform == "darwin":
    _SET, _GET, _TYPE_AT = 90, 92, 20
    _FLOCK = struct.Struct("qqihh")

    def _region(kind: int, start: int, length: int) -> bytes:
        return _FLOCK.pack(start, length, 0, kind, os.SEEK_SET)
else:
    _SET, _GET, _TYPE_AT = 37, 36, 0
    _FLOCK = struct.Struct("hhqqi0q")

    def _region(kind: int, start: int, length: int) -> bytes:
        return _FLOCK.pack(kind, os.SEEK_SET, start, length, 0)


class LockFile(io.FileIO):
    """An opening of a file, whose locks count against every other opening and against POSIX locks.

    In a forked child it is closed, or the child would keep its parent's locks alive.
    """

    __del__ = io.FileIO.close  # with no warning

    def __init__(self, path: Path) -> None:
        with _opening:
            _open.add(self)
            super().__init__(path, "r+" if os.access(path, os.W_OK) else "r")
        found = os.fstat(self.fileno())
        self.path, self.identity = str(path), (found.st_dev, found.st_ino)

    def try_lock(self, start: int, length: int = 1, *, shared: bool = False) -> bool:
        return self._try(_SET, _region(fcntl.F_RDLCK if shared else fcntl.F_WRLCK, start, length))

    def take_over(self, byte: int) -> bool:
        """Add a shared lock where this process has an exclusive POSIX one, which becomes shared too."""
        region = _region(fcntl.F_RDLCK, byte, 1)
        return self._try(fcntl.F_SETLK, region) and self._try(_SET, region)

    def _try(self, command: int, region: bytes) -> bool:
        try:
            fcntl.fcntl(self, command, region)
        except (BlockingIOError, PermissionError):
            return False
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOTSUP, errno.ENOLCK):
                raise OSError(error.errno, "its file system has no open file description locks") from error
            raise
        return True

    def unlock(self, start: int = 0, length: int = 0) -> None:
        """By default, everything. Closing is not enough while a child that is about to `exec` shares it."""
        if not self.closed:
            self._try(_SET, _region(fcntl.F_UNLCK, start, length))

    def is_locked_by_another(self, byte: int, *, even_shared: bool = False) -> bool:
        found = fcntl.fcntl(self, _GET, _region(fcntl.F_WRLCK if even_shared else fcntl.F_RDLCK, byte, 1))
        return bool(struct.unpack_from("h", found, _TYPE_AT)[0] != fcntl.F_UNLCK)

    def blank(self, size: int, offset: int = 0) -> None:
        """Overwrite with zeros."""
        while size:
            written = os.pwrite(self.fileno(), bytes(size), offset)
            size, offset = size - written, offset + written

    def read_at(self, offset: int, size: int) -> bytes:
        return os.pread(self.fileno(), size, offset)


_open: weakref.WeakSet[LockFile] = weakref.WeakSet()
_opening = threading.RLock()


def _close_the_parents_files() -> None:
    for file in _open:
        file.close()
    _opening.release()


def _hold_opening() -> None:
    _opening.acquire()


around_fork(before=_hold_opening, in_parent=_opening.release, in_child=_close_the_parents_files)


def try_lock(descriptor: int) -> bool:
    """Lock a whole open file or directory against every other opening of it, in this process too."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough where a fork shares the descriptor


class DirectoryLock:
    """In the block, say which directory it is `on`, and then `try_take` it. It ends with the block."""

    _descriptor: int | None = None

    def __enter__(self) -> Self:
        return self

    def on(self, directory: int) -> None:
        self._descriptor = os.dup(directory)

    def try_take(self) -> bool:
        assert self._descriptor is not None
        return try_lock(self._descriptor)

    @always
    def __exit__(self, *_: object) -> None:
        if (descriptor := self._descriptor) is not None:
            unlock(descriptor)
            self._descriptor = None
            os.close(descriptor)
