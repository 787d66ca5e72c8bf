"""Which directories had a file change, from Linux's inotify.

The kernel queues an event before the call that caused it returns. So, unlike a library's thread, one read
here misses nothing that has happened. Whatever is in doubt means that every directory is looked at.
"""

import ctypes
import os
import struct
import sys
import weakref
from contextlib import suppress
from functools import cache

_FILE_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200  # a write through mmap shows only at its close
_ITSELF_GOES = 0x400 | 0x800
_UNMOUNTED, _OVERFLOW, _REMOVED, _OF_DIRECTORY = 0x2000, 0x4000, 0x8000, 0x40000000
_IN_DOUBT = _ITSELF_GOES | _UNMOUNTED | _OVERFLOW | _REMOVED | _OF_DIRECTORY
_EVENT = struct.Struct("iIII")
# Those that no other machine or program writes to behind the kernel's back: ext4, XFS, btrfs, tmpfs,
# overlayfs, ZFS and F2FS.
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0x2FC12FC1, 0xF2F52010}


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def is_local(directory: int) -> bool:
    """Whether an open directory is on a volume that is known to report every change."""
    status = (ctypes.c_ulong * 32)()
    return (
        sys.platform == "linux"
        and not _libc().fstatfs(directory, status)
        and status[0] & 0xFFFFFFFF in _LOCAL
    )


class FileEvents:
    """For one tree, and one thread at a time."""

    def __init__(self) -> None:
        flags = os.O_NONBLOCK | os.O_CLOEXEC
        self._descriptor = _libc().inotify_init1(flags) if sys.platform == "linux" else -1
        self._close = weakref.finalize(self, _close, self._descriptor)
        self._paths: dict[int, str] = {}
        self.trusted_for: object = None  # set by a look that followed every directory and was recorded

    def follow(self, directory: int, path: str) -> None:
        """Call it before the open directory is listed."""
        if self._descriptor < 0:
            return
        name, wanted = b"/proc/self/fd/%d" % directory, _FILE_CHANGES | _ITSELF_GOES
        number = _libc().inotify_add_watch(self._descriptor, name, wanted) if is_local(directory) else -1
        if number < 0 or self._paths.setdefault(number, path) != path:
            self._close()  # the user's watches are used up, or one directory has two names
            self._descriptor = -1

    def changed(self, expected: object) -> set[str] | None:
        """Since the last asking, or None if that cannot be told. Then `follow` every directory anew."""
        is_sure, self.trusted_for = self._descriptor >= 0 and self.trusted_for == expected, None
        paths: set[str] = set()
        with suppress(BlockingIOError):
            while self._descriptor >= 0:
                data, at = os.read(self._descriptor, 1 << 16), 0
                while at < len(data):
                    number, mask, _, size = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + size
                    name = data[at - size : at].rstrip(b"\0")
                    is_sure &= not (mask & _IN_DOUBT or name in (b".gitignore", b".git"))
                    if number in self._paths:
                        paths.add(self._paths[number])
        if is_sure:
            return paths
        self._paths.clear()
        return None


def _close(descriptor: int) -> None:
    if descriptor >= 0:
        os.close(descriptor)
