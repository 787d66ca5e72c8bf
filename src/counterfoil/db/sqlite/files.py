"""Noticing that an embedded store's files are no longer the ones that were opened.

SQLite would go on writing to files that have no name, and every write would be acknowledged and lost.
"""

import os
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from counterfoil.db.sqlite.pages import without_gaps
from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB
from counterfoil.system import store_files
from counterfoil.system.locks import LockFile

DATABASE_FILE, OWNERS_FILE = "counterfoil.db", "owners.lock"

Identities = Mapping[str, tuple[int, int] | None]  # by path

# The start of the -shm file, as sqlite.org/walformat.html gives it.
INDEX_HEADER = struct.Struct("=16xI12x8s56xI28xI4x")
_COMPARED_BYTES = MIB // 4  # the root of every table is in these


class LogState(NamedTuple):
    frames: int
    salt: bytes  # changes when the log starts over
    copied: int  # how many frames a checkpoint has copied into the database
    copying: int

    @classmethod
    def read(cls, index: LockFile) -> "LogState":
        header = index.read_at(0, INDEX_HEADER.size).ljust(INDEX_HEADER.size, b"\0")
        return cls._make(INDEX_HEADER.unpack(header))


class _Look(NamedTuple):
    log: LogState
    size_and_time: tuple[int, int]
    content: tuple[int, int]


class OpenFiles:
    """The files of one open store. A connection adds the log's two, which last only while it does."""

    def __init__(self, database: Path, others: Identities) -> None:
        self.database = database
        self._file = LockFile(database)  # while this is open, no other file can be given its number
        self.others = others
        self._last: _Look | None = None
        self._is_overwritten = False

    def require_named(self) -> os.stat_result:
        """Of the database alone. That keeps a read from showing a store that has gone."""
        return _require_same(self._file.path, self._file.identity)

    def require_in_place(self) -> None:
        self.require_named()
        require_same(self.others)

    def require_not_overwritten(self, database: LockFile, index: LockFile) -> LogState:
        """A copy onto a file keeps its number. But only a checkpoint changes rows, as the log shows."""
        last, log, found = self._last, LogState.read(index), self.require_named()
        size_and_time = found.st_size, found.st_mtime_ns
        is_settled = True
        if last and size_and_time == last.size_and_time:
            content = last.content
        else:
            content = size_and_time[0], zlib.crc32(without_gaps(database.read_at(0, _COMPARED_BYTES)))
            is_settled = LogState.read(index) == log  # or else another program has just written
        if last and is_settled and log.salt == last.log.salt:
            has_had_no_checkpoint = log.copying == log.copied == last.log.copied == last.log.copying
            if log.frames < last.log.frames or (has_had_no_checkpoint and content != last.content):
                self._is_overwritten = True
        if self._is_overwritten:
            raise replaced(self.database, "was overwritten")
        self._last = _Look(log, size_and_time, content) if is_settled else None
        return log

    def take_first_look(self, database: LockFile, index: LockFile) -> None:
        if self._last is None:
            self.require_not_overwritten(database, index)

    def forget_the_log(self) -> None:
        """The last connection to close copies it into the database, and the next begins another."""
        self._last = None

    def close(self) -> None:
        self._file.close()


def require_same(identities: Identities) -> None:
    for path, identity in identities.items():
        if identity:
            _require_same(path, identity)


def _require_same(path: str, identity: tuple[int, int]) -> os.stat_result:
    found = store_files.look_up(path)
    if not found or (found.st_dev, found.st_ino) != identity:
        raise replaced(Path(path), "was replaced" if found else "was removed or moved")
    return found


def replaced(file: Path, how: str) -> CounterfoilError:
    return CounterfoilError(
        "store_replaced",
        f"The store at {file.parent} cannot be used: its file {file.name} {how} while it was open, so "
        "anything recorded now would be lost. Stop every program that has it open, then open it again.",
    )
