"""One connection to the embedded database, with the locks that it holds beside SQLite's."""

import itertools
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import apsw

from counterfoil.db.interface import Query, Row
from counterfoil.db.sqlite.files import OpenFiles
from counterfoil.db.sqlite.locks import ConnectionLocks
from counterfoil.db.waiting import Deadline
from counterfoil.limits import MIB
from counterfoil.system import store_files

# Writers wait while a checkpoint waits for readers. Upkeep can try again soon, so it waits less.
_WRITERS_WAIT_SECONDS, _UPKEEPS_WAIT_SECONDS = 0.05, 0.008

_SETTINGS = f"""
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = {8 * MIB};
"""
_LONG_LOG_FRAMES = 4_000  # four times the length at which a commit tries a checkpoint


class _BusyHandler:
    def __init__(self, deadline: Deadline) -> None:
        self.deadline = deadline

    def __call__(self, tries: int) -> bool:
        return self.deadline.pause(tries)


class Statements:
    """A `Transaction` on a connection of SQLite's."""

    raw: apsw.Connection

    @cached_property
    def _cursor(self) -> apsw.Cursor:
        """One for all statements, each of which is run to its end."""
        return self.raw.cursor()

    def run(self, sql: str, *parameters: Any) -> int:
        self._cursor.execute(sql, parameters).fetchall()
        return self.raw.changes()

    def queue(self, sql: str, *parameters: Any) -> None:
        self._cursor.execute(sql, parameters).fetchall()

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.raw.executemany(sql, rows)

    def all(self, sql: str, *parameters: Any) -> list[Row]:
        return self._cursor.execute(sql, parameters).fetchall()

    def one(self, sql: str, *parameters: Any) -> Row | None:
        rows = self._cursor.execute(sql, parameters).fetchall()
        return rows[0] if rows else None

    def prefetch(self, queries: Sequence[Query]) -> None:
        """There is no round trip to save."""

    def allow_loss(self) -> None:
        """There is no server that could crash alone."""

    def lock(self, name: bytes) -> None:
        """SQLite has one writer at a time, so a write already holds every lock."""

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def roll_back(self) -> None:
        if self.raw.in_transaction:
            with suppress(apsw.Error):
                self.raw.execute("ROLLBACK")


class Connection(Statements):
    def __init__(self, files: OpenFiles, deadline: Deadline) -> None:
        self._on_busy = _BusyHandler(deadline)
        self._synced: bool | None = True
        self._frames_seen = 0
        self.locks = ConnectionLocks(files)
        try:
            self._open(files.database, deadline)
        except BaseException:
            self.close()
            raise

    def _open(self, path: Path, deadline: Deadline) -> None:
        self.locks.before_opening(deadline)
        may_create = store_files.is_writable(path.parent)
        may_write = may_create and store_files.is_writable(path)
        # A new database needs its mode changed, and a journal may be left from a change that was cut off.
        if may_write and (not self.locks.is_in_wal_mode or Path(f"{path}-journal").exists()):
            self._connect(path.as_uri())
            self._change_to_wal_mode(deadline)
            self.raw.close()
        self.locks.hold_open(deadline, may_write=may_write)
        # Where no log exists and none can be made, nobody is writing and the file is all there is.
        is_frozen = not may_create and not Path(f"{path}-wal").exists()
        self._connect(path.as_uri() + ("?immutable=1" if is_frozen else ""))
        self.raw.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self.all("PRAGMA schema_version")  # which opens the log
        self.locks.after_opening(deadline)

    def _connect(self, uri: str) -> None:
        self.raw = apsw.Connection(uri, flags=apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI)
        self.raw.set_busy_handler(self._on_busy)
        self.raw.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)  # or some queries are planned anew each time
        self.raw.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)  # the only ones are those that stop format 1
        self.raw.execute(_SETTINGS).fetchall()

    def _change_to_wal_mode(self, deadline: Deadline) -> None:
        for tries in itertools.count():
            try:
                self.raw.execute("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL").fetchall()
                return
            except apsw.BusyError:  # which it can report without asking the handler
                if not deadline.pause(tries):
                    raise

    def _set_synced(self, synced: bool) -> None:
        if synced != self._synced:
            self._synced = None
            self.raw.execute("PRAGMA synchronous = FULL" if synced else "PRAGMA synchronous = NORMAL")
            self._synced = synced

    def begin_read(self, deadline: Deadline, *, snapshot: bool) -> None:
        self._on_busy.deadline = deadline
        self.locks.before_reading(deadline)
        if snapshot:
            self.run("BEGIN")

    def take_turn(self, deadline: Deadline) -> None:
        """Keep every other writer and checkpoint waiting, until `finish`."""
        self._on_busy.deadline = deadline
        self.locks.take_turn(deadline)

    def begin_write(self, deadline: Deadline, *, synced: bool) -> None:
        self.take_turn(deadline)
        self._set_synced(synced)
        for tries in itertools.count():
            log = self.locks.require_intact()
            if log and self._has_grown(log.frames):
                self.checkpoint("RESTART", _WRITERS_WAIT_SECONDS)
                continue
            self._cursor.execute("BEGIN IMMEDIATE")
            if self.locks.take_over_writing(log):
                return
            self._cursor.execute("ROLLBACK")
            self.locks.stop_writing()
            if tries > 1 and not deadline.pause(tries):
                raise apsw.BusyError("database is locked")

    def _has_grown(self, frames: int) -> bool:
        """Readers that overlap keep a commit's own checkpoint out, so now and then one waits for a gap."""
        before, self._frames_seen = self._frames_seen, frames
        return frames // _LONG_LOG_FRAMES > before // _LONG_LOG_FRAMES

    def commit(self) -> None:
        self._cursor.execute("COMMIT")

    def finish(self, *, was_cut_off: bool) -> None:
        """Roll back whatever is open, and be ready for the next user."""
        if was_cut_off:  # a statement may have been left part-way, with its lock
            self._cursor.close(force=True)
            del self._cursor
        self.roll_back()
        self.locks.let_go()

    def rewrite(self) -> None:
        """The copy is a private file without a name, so that a store of any size fits."""
        self._set_synced(True)
        try:
            self.all("PRAGMA temp_store = FILE; VACUUM")
        finally:
            self.all("PRAGMA temp_store = MEMORY")

    def copy_to(self, path: Path) -> None:
        with closing(apsw.Connection(str(path))) as copy, copy.backup("main", self.raw, "main") as backup:
            backup.step()

    def checkpoint(self, mode: str, seconds: float = _UPKEEPS_WAIT_SECONDS) -> bool:
        deadline, self._on_busy.deadline = self._on_busy.deadline, Deadline.after(seconds)
        try:
            return not self.all(f"PRAGMA wal_checkpoint({mode})")[0][0]
        finally:
            self._on_busy.deadline = deadline

    def close(self) -> None:
        """Doing it again finishes what was cut off."""
        raw = vars(self).get("raw")
        try:
            if raw and self.locks.is_last_to_leave():
                with suppress(apsw.Error):  # then the log stays, and nothing is lost
                    self.roll_back()
                    raw.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                    raw.close(force=True)
                    self.locks.delete_the_log()
        finally:
            try:
                if raw:
                    raw.close(force=True)
            finally:
                self.locks.close()
