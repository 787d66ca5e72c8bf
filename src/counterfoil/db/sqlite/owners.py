"""Owners on one machine: a token is a locked byte, which the kernel frees when its process ends."""

import secrets
import threading
from pathlib import Path

from counterfoil.db.interface import Transaction
from counterfoil.db.sqlite.files import replaced
from counterfoil.system import files
from counterfoil.system.locks import LockFile
from counterfoil.system.processes import around_fork

_reopening = threading.RLock()


class LocalOwners:
    def __init__(self, path: Path) -> None:
        self._path, self._file = path, LockFile(path)
        self._held: set[int] = set()
        self.identities = {self._file.path: self._file.identity}

    def _opened(self) -> LockFile:
        if self._file.closed:  # this is a forked child, which has none of its parent's tokens
            with _reopening:
                if self._file.closed:
                    if (file := LockFile(self._path)).identity != self._file.identity:
                        raise replaced(self._path, "was replaced")
                    self._held, self._file = set(), file
        return self._file

    def claim(self) -> int:
        token = 0
        try:
            while not self._opened().try_lock(token := secrets.randbits(62)):
                continue
            self._held.add(token)
            return token
        except OSError as error:
            raise files.refusal(error, self._path) from error
        except BaseException:
            self._held.discard(token)
            self._file.unlock(token, 1)
            raise

    def release(self, token: int) -> None:
        if token in self._held:
            self._file.unlock(token, 1)
            self._held.discard(token)

    def lives(self, tx: Transaction, token: int) -> bool:
        try:
            file = self._opened()
            return token in self._held or file.is_locked_by_another(token)
        except OSError as error:
            raise files.refusal(error, self._path) from error

    surely_lives = lives


def _free_the_lock_of_a_lost_thread() -> None:
    global _reopening
    _reopening = threading.RLock()


around_fork(in_child=_free_the_lock_of_a_lost_thread)
