"""Owners on one machine: a token is a locked byte, which the kernel frees when its process ends."""

import os
import secrets
import threading
import weakref
from pathlib import Path

from counterfoil import disk
from counterfoil.db.interface import Transaction


class LocalOwners:
    """A process has one of these for each file, since closing any descriptor of it frees all its locks."""

    def __init__(self, path: Path) -> None:
        self._held: set[int] = set()
        self._path = path
        self._descriptor = os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def claim(self) -> int:
        while True:
            token = secrets.randbits(62)
            try:
                if disk.try_lock_byte(self._descriptor, token):
                    self._held.add(token)
                    return token
            except OSError as error:
                raise disk.refusal(error, self._path) from error

    def release(self, token: int) -> None:
        if token in self._held:
            self._held.discard(token)
            disk.unlock_byte(self._descriptor, token)

    def lives(self, tx: Transaction, token: int) -> bool:
        if token in self._held:
            return True
        if not disk.try_lock_byte(self._descriptor, token, shared=True):
            return True
        disk.unlock_byte(self._descriptor, token)
        return False

    surely_lives = lives


_by_inode: weakref.WeakValueDictionary[tuple[int, int], LocalOwners] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def owners_at(path: Path) -> LocalOwners:
    with _opening:
        disk.make_private_file(path)
        found = path.stat()
        owners = _by_inode.get((found.st_dev, found.st_ino))
        if owners is None:
            owners = _by_inode[found.st_dev, found.st_ino] = LocalOwners(path)
        return owners


def _forget_the_parents_tokens() -> None:
    _opening.release()
    for owners in _by_inode.values():
        owners._held.clear()


def _hold_opening() -> None:
    _opening.acquire()


disk.around_fork(before=_hold_opening, in_parent=_opening.release, in_child=_forget_the_parents_tokens)
