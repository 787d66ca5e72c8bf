"""Locks that stand in for SQLite's, which a process loses whenever it closes any descriptor of their file.

SQLite's are POSIX locks. With them gone, another process would delete the live log, write beside our writer,
or move pages from under our reader. So each connection also holds locks that only it can give up.

    While it     it holds          so that
    is open      SHARED, IN_USE    nobody deletes the log or resets its index
    reads        READERS           no checkpoint copies pages, and the log does not start over
    writes       WRITE             no other writer begins
                 _TURN             no other checkpoint runs beside the one that follows a commit
    opens or     _DOOR             nobody opens while another recovers the log, or copies it on leaving
    closes
    wipes        _WIPE             no other wipe runs, since each keeps the other's checkpoints out

The first four are shared locks on SQLite's own bytes (sqlite.org/walformat.html), so every program obeys
them. The other three are on bytes that SQLite does not use, and only Counterfoil does.

SQLite has two chores under exclusive locks, beside which no other lock can stand. The first connection resets
the index, and the last deletes the log. Both are done here instead, under the same bytes.
"""

import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import apsw

from counterfoil.db.sqlite.files import INDEX_HEADER, Identities, LogState, OpenFiles, replaced, require_same
from counterfoil.db.waiting import Deadline
from counterfoil.errors import CounterfoilError
from counterfoil.system import store_files
from counterfoil.system.locks import LockFile

# In the database.
SHARED, EXCLUSIVE = (0x4000_0002, 510), (0x4000_0000, 512)
_HAS_LOG, _DOOR, _TURN, _WIPE = range(0x4000_0200, 0x4000_0204)
_VERSIONS, _OF_WAL_MODE = (18, 2), b"\x02\x02"
# In the log's index, which is the -shm file.
WRITE, READERS, IN_USE = (120, 1), (123, 2), (128, 1)

_CLOSING_SECONDS = 1.0


class ConnectionLocks:
    def __init__(self, files: OpenFiles) -> None:
        self._files = files
        self._log_path, self._index_path = f"{files.database}-wal", f"{files.database}-shm"
        files.require_in_place()
        self._database = LockFile(files.database)
        self._index: LockFile | None = None
        self._log_files: Identities = {}
        self._has_turn = self._is_wiping = False

    def before_opening(self, deadline: Deadline) -> None:
        database = self._database
        _wait(partial(database.try_lock, _DOOR, shared=not database.writable()), deadline)
        self._files.require_in_place()
        if database.is_locked_by_another(_HAS_LOG, even_shared=True):
            for path in (self._log_path, self._index_path):
                if not store_files.look_up(path):  # a second log beside theirs would damage the database
                    raise replaced(Path(path), "was removed")

    @property
    def is_in_wal_mode(self) -> bool:
        return self._database.read_at(*_VERSIONS) == _OF_WAL_MODE

    def hold_open(self, deadline: Deadline, *, may_write: bool) -> None:
        """Before SQLite first reads, so that no moment goes unguarded. Reading the schema is a read too."""
        if not self.is_in_wal_mode:
            return
        _wait(partial(self._database.try_lock, *SHARED, shared=True), deadline)
        if may_write:
            store_files.make_like(Path(self._index_path), self._database.fileno())
            self._index = LockFile(Path(self._index_path))
            _wait(partial(_join, self._index), deadline)
        else:
            self._find_the_index()
        self._start_reading(deadline)

    def after_opening(self, deadline: Deadline) -> None:
        """SQLite has read the database, and so has opened the log if it can."""
        self.stop_reading()
        self._find_the_index()
        if self._index:
            # One who only reads takes this no sooner, or SQLite would believe an index that nobody uses.
            _wait(partial(self._index.try_lock, *IN_USE, shared=True), deadline)
            _wait(partial(self._database.try_lock, _HAS_LOG, shared=True), deadline)
            self._log_files = {
                self._log_path: store_files.identity_of(self._log_path),
                self._index_path: self._index.identity,
            }
            self._files.take_first_look(self._database, self._index)
        self._files.require_in_place()
        self._database.unlock(_DOOR, 1)

    def _find_the_index(self) -> None:
        if not self._index and store_files.look_up(self._index_path):  # of a store that is only read
            self._index = LockFile(Path(self._index_path))

    def before_reading(self, deadline: Deadline) -> None:
        self._files.require_named()
        self._start_reading(deadline)

    def _start_reading(self, deadline: Deadline) -> None:
        if self._index and not self._index.try_lock(*READERS, shared=True):
            _wait(partial(self._index.try_lock, *READERS, shared=True), deadline)

    def take_turn(self, deadline: Deadline) -> None:
        if not self._database.writable():
            raise apsw.ReadOnlyError("its database is read-only")
        self._has_turn = True
        if not self._database.try_lock(_TURN):
            _wait(partial(self._database.try_lock, _TURN), deadline)

    def end_turn(self) -> None:
        if self._has_turn:
            self._database.unlock(_TURN, 1)
            self._has_turn = False

    def stop_reading(self) -> None:
        if self._index:
            self._index.unlock(*READERS)

    def begin_wipe(self, deadline: Deadline) -> LockFile:
        """Return the database's file."""
        self._is_wiping = True
        _wait(partial(self._database.try_lock, _WIPE), deadline)
        return self._database

    def log_state(self) -> LogState:
        assert self._index
        return LogState.read(self._index)

    def take_over_writing(self, before: LogState | None) -> bool:
        """SQLite has begun to write. False if its lock was lost already, and another program came first."""
        index = self._index
        return not index or (index.take_over(WRITE[0]) and LogState.read(index) == before)

    def stop_writing(self) -> None:
        if self._index:
            self._index.unlock(*WRITE)

    def let_go(self) -> None:
        """Of all but what an open connection holds."""
        if self._index:
            self._index.unlock(WRITE[0], IN_USE[0] - WRITE[0])
        self.end_turn()
        if self._is_wiping:
            self._database.unlock(_WIPE, 1)
            self._is_wiping = False

    def require_intact(self) -> LogState | None:
        if not self._index:
            self._files.require_in_place()
            return None
        log = self._files.require_not_overwritten(self._database, self._index)
        require_same(self._files.others)
        require_same(self._log_files)
        return log

    def require_kept(self) -> None:
        """After a commit, only the two files that hold it matter."""
        if self._index:
            self._files.require_not_overwritten(self._database, self._index)
            require_same({self._log_path: self._log_files[self._log_path]})

    def is_last_to_leave(self) -> bool:
        """If so, nobody opens the store before `close`, and the log is to be copied into the database."""
        database = self._database
        if database.closed or not database.writable() or not self._index or not self._log_files:
            return False
        try:
            _wait(partial(database.try_lock, _DOOR), Deadline.after(_CLOSING_SECONDS))
            if database.is_locked_by_another(_HAS_LOG, even_shared=True):
                return False
            self._files.require_in_place()
            # A log that was merely removed still holds acknowledged writes, and copying it saves them.
            if store_files.look_up(self._log_path):
                require_same({self._log_path: self._log_files[self._log_path]})
            self._files.require_not_overwritten(database, self._index)
        except (CounterfoilError, OSError, apsw.BusyError):
            return False
        return True

    def delete_the_log(self) -> None:
        """Once SQLite has closed it, if it is all copied and no other program has it open."""
        with suppress(OSError):
            if self._index and self._database.try_lock(*EXCLUSIVE):
                log = LogState.read(self._index)
                for path in (self._index_path, self._log_path) if log.copied == log.frames else ():
                    store_files.remove(Path(path))

    def close(self) -> None:
        self._files.forget_the_log()
        for file in (self._index, self._database):
            if file:
                file.unlock()
                file.close()


def _join(index: LockFile) -> bool:
    """An index that nobody uses may be left from before a power loss. With no header, it is made anew."""
    if index.writable() and index.try_lock(*IN_USE):
        index.blank(len(index.read_at(0, INDEX_HEADER.size)))
    elif index.is_locked_by_another(IN_USE[0]):  # which may die before it has reset the index
        return False
    return index.try_lock(*IN_USE, shared=True)


def _wait(take: Callable[[], bool], deadline: Deadline) -> None:
    for tries in itertools.count():
        if take():
            return
        if not deadline.pause(tries):
            raise apsw.BusyError("database is locked")
