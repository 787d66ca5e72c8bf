"""The embedded database: one SQLite file in WAL mode, shared by threads and processes."""

import time
from functools import partial
from pathlib import Path
from typing import Any, Literal

import apsw

from counterfoil.db.interface import Owners, Transaction
from counterfoil.db.migrations import FORMAT_VERSION, UPGRADED, Dialect, migrate, not_upgraded, stored_version
from counterfoil.db.pool import Loan, Pool
from counterfoil.db.schema import WORDS_IN_SQLITE
from counterfoil.db.sqlite.connection import Connection
from counterfoil.db.sqlite.files import DATABASE_FILE, OWNERS_FILE, OpenFiles
from counterfoil.db.sqlite.owners import LocalOwners
from counterfoil.db.sqlite.wiping import sweep
from counterfoil.db.waiting import Deadline, Patience, busy, keep_trying, longest_pause
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits
from counterfoil.system import files, store_files
from counterfoil.system.interrupts import Hold, always

_SPELLINGS = {
    "id": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "blob": "BLOB",
    "clustered": "WITHOUT ROWID",
    "search_words": WORDS_IN_SQLITE,
}
_PAGES_PER_STEP, _WORD_PAGES_PER_STEP, _ROWS_PER_STEP = 128, 16, 50
_FIRST_TOMBSTONE = 2**53  # see FTS5_TOMBSTONE_ROWID in fts5_index.c
_RESTORE = "Run `counterfoil check`, or restore a backup."
_REFUSALS: list[tuple[tuple[type[Exception], ...], str, str]] = [
    ((apsw.FullError,), "disk_full", "has no room left on its disk. Free some space and retry."),
    (
        (apsw.ReadOnlyError, apsw.PermissionsError, apsw.CantOpenError),
        "read_only",
        "cannot be written. Fix its permissions or choose another store.",
    ),
    ((apsw.CorruptError, apsw.NotADBError, apsw.SQLError), "damaged", f"is damaged. {_RESTORE}"),
    ((apsw.BusyError, apsw.LockedError), "busy", "stayed locked by another process. Retry, or end it."),
    ((apsw.TooBigError,), "too_large", "cannot hold one record of that size. Store it as an artifact."),
    ((apsw.Error,), "io_error", "could not be read or written. Check its disk and retry."),
]

# With a `turn` no other writer runs, and no transaction is open.
_Use = Literal["read", "snapshot", "write", "unsynced write", "turn"]


def _fence(tx: Transaction, table: str) -> None:
    """Format 1 looks at the version only as it opens. Later ones look at each write, and run no triggers."""
    for change in ("INSERT", "UPDATE", "DELETE"):
        tx.run(
            f"CREATE TRIGGER IF NOT EXISTS fence_{table}_{change.lower()} BEFORE {change} ON {table} "
            f"BEGIN SELECT RAISE(ABORT, '{UPGRADED}'); END"
        )


_DIALECT = Dialect(_SPELLINGS, _fence)


def _owners_file(directory: Path) -> Path:
    """A read-only backup may lack it. Then nothing can be running, and any file will say so."""
    if not store_files.is_writable(directory) and not (directory / OWNERS_FILE).exists():
        return directory / DATABASE_FILE
    files.make_private_file(directory / OWNERS_FILE)
    return directory / OWNERS_FILE


class _Block(Loan[Connection]):
    """A connection for the length of a block, in which SQLite's errors become refusals."""

    def __init__(self, db: "SQLite", use: _Use, deadline: Deadline | None = None) -> None:
        self._db, self._pool, self._use, self._deadline = db, db._pool, use, deadline
        self._hold = None if use in ("read", "snapshot") else Hold(db._pool.writer)

    def __enter__(self) -> Connection:
        try:
            return self._begin(self._deadline or self._db.deadline())
        except BaseException as error:
            self._end(error, is_own=True)
            raise

    def _begin(self, deadline: Deadline) -> Connection:
        db, use = self._db, self._use
        if self._hold and db._copy:
            raise apsw.ReadOnlyError("it is of an older format, and is read from a copy")
        if self._hold and not self._hold.take(deadline.for_threads):
            raise busy(db.location)
        connection = self._pool.lend(self, deadline)
        if use == "turn":
            connection.take_turn(deadline)
            connection.locks.require_intact()
        elif self._hold:
            connection.begin_write(deadline, synced=use == "write")
            if db._is_up_to_date:
                stored_version(connection, db.location)  # a later release may have upgraded it meanwhile
        else:
            connection.begin_read(deadline, snapshot=use == "snapshot")
        return connection

    @always
    def __exit__(self, _kind: Any, error: BaseException | None, _trace: Any) -> None:
        if error is None and self._hold and self.connection:
            try:
                if self._use != "turn":
                    self.connection.commit()
                self.connection.locks.require_kept()  # only now may the write be acknowledged
                self._db._patience.note_write()
            except BaseException as failure:
                self._end(failure, is_own=True)
                raise
        self._end(error)

    def _end(self, error: BaseException | None, *, is_own: bool = False) -> None:
        """An `OSError` from the caller's block is about the caller's own files."""
        if self.connection:
            self.connection.finish(was_cut_off=error is not None)
        self._pool.take_back(self)
        if self._hold:
            self._hold.let_go()
        if isinstance(error, apsw.Error):
            code, advice = next(refusal[1:] for refusal in _REFUSALS if isinstance(error, refusal[0]))
            raise CounterfoilError(code, f"The store at {self._db.location} {advice} ({error})") from error
        if is_own and isinstance(error, OSError) and error.errno:
            raise files.refusal(error, self._db.directory) from error


class _Step(_Block):
    """Waiting writers poll, so without a pause one step after another would keep them out to the end."""

    def _begin(self, deadline: Deadline) -> Connection:
        connection = super()._begin(deadline)
        self._began = time.monotonic()
        return connection

    def _end(self, error: BaseException | None, *, is_own: bool = False) -> None:
        super()._end(error, is_own=is_own)
        if error is None:
            time.sleep(longest_pause(time.monotonic() - self._began))


class SQLite:
    def __init__(self, directory: Path, limits: Limits) -> None:
        self.directory = directory
        self.location = str(directory)
        self._limits, self._patience = limits, Patience(limits.busy_seconds)
        self._is_up_to_date = False
        self._copy: store_files.PrivateDirectory | None = None
        try:
            files.make_private_directory(directory)
            files.make_private_file(directory / DATABASE_FILE)
            owners = LocalOwners(_owners_file(directory))
            self._files = OpenFiles(directory / DATABASE_FILE, owners.identities)
        except OSError as error:
            raise files.refusal(error, directory) from error
        self.owners: Owners = owners
        self._pool = Pool(partial(Connection, self._files))
        try:
            self._bring_up_to_date()
        except BaseException:
            self.close()
            raise
        self._is_up_to_date = True

    def _bring_up_to_date(self) -> None:
        with self.read() as tx:
            has_meta = tx.one("SELECT 1 FROM sqlite_schema WHERE name = 'meta'")
            found = stored_version(tx, self.location) if has_meta else 0
        if not found:
            migrate(self, _DIALECT)
        elif found < FORMAT_VERSION:
            try:
                self._upgrade()
            except CounterfoilError as error:
                raise not_upgraded(self.location, found, error) from error

    def _upgrade(self) -> None:
        try:
            migrate(self, _DIALECT)
        except CounterfoilError as error:
            if error.code != "read_only":
                raise
            self._read_an_upgraded_copy()

    def _read_an_upgraded_copy(self) -> None:
        """For a store that cannot be written. The copy stands as the store did when it was opened."""
        try:
            self._copy = store_files.PrivateDirectory()
            files.make_private_file(path := self._copy.path / DATABASE_FILE)
            with self.read(snapshot=True) as source:
                source.copy_to(path)
            SQLite(path.parent, self._limits).close()
            self._pool.close()
            self._files.close()
            self._files = OpenFiles(path, {})
            self._pool = Pool(partial(Connection, self._files))
        except (OSError, CounterfoilError) as error:
            raise CounterfoilError(
                "read_only",
                "It cannot be written, so it is read from a temporary copy, and that could not be made. Make "
                f"it writable, or set TMPDIR to a place with room for it. ({error})",
            ) from error

    def deadline(self) -> Deadline:
        return self._patience.deadline()

    def read(self, *, snapshot: bool = False) -> _Block:
        return _Block(self, "snapshot" if snapshot else "read")

    def write(self, *, synced: bool = True, deadline: Deadline | None = None) -> _Block:
        return _Block(self, "write" if synced else "unsynced write", deadline)

    def step(self) -> _Block:
        return _Step(self, "unsynced write")

    def problems(self) -> list[str]:
        with self.read() as tx:
            return [finding for (finding,) in tx.all("PRAGMA integrity_check") if finding != "ok"]

    def remove(self, table: str, where: str, *parameters: Any) -> None:
        with self.read() as tx:
            key = [name for (name,) in tx.all("SELECT name FROM pragma_table_info(?) WHERE pk", table)]
            rows = tx.all(f"SELECT {', '.join(key)} FROM {table} WHERE {where}", *parameters)
        sql = f"DELETE FROM {table} WHERE {' AND '.join(f'{column} = ?' for column in key)}"
        for start in range(0, len(rows), _ROWS_PER_STEP):
            with self.step() as tx:
                tx.run_many(sql, rows[start : start + _ROWS_PER_STEP])

    def reclaim(self) -> None:
        while True:
            with self.step() as tx:
                before = tx.one("PRAGMA freelist_count")
                tx.all(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
                is_done = tx.one("PRAGMA freelist_count") in (before, (0,))
            if is_done:
                break
        self._empty_the_log(min(self._limits.busy_seconds, 1))

    def drop_deleted_words(self) -> None:
        """FTS5 keeps them, under a tombstone, until it merges their segment.

        A merge of few segments stalls if as many new ones are written meanwhile. It is then started again
        with those too, and one of four or more cannot stall.
        """
        starts = True
        while True:
            with self.step() as tx:
                if not tx.one("SELECT 1 FROM search_words_data WHERE id >= ? LIMIT 1", _FIRST_TOMBSTONE):
                    return
                before = tx.raw.total_changes()
                pages = -_WORD_PAGES_PER_STEP if starts else _WORD_PAGES_PER_STEP
                tx.run("INSERT INTO search_words (search_words, rank) VALUES ('merge', ?)", pages)
                is_idle = tx.raw.total_changes() - before < 2  # the statement itself is one
                if starts and is_idle:
                    raise apsw.CorruptError("its search index has tombstones that belong to no segment")
                starts = is_idle

    def wipe(self, *, thorough: bool = False, seconds: float | None = None) -> bool:
        seconds = self._limits.busy_seconds if seconds is None else seconds
        if not self._empty_the_log(seconds):
            return False
        if not thorough:
            return True
        self.drop_deleted_words()
        self.reclaim()
        with self.read() as connection:
            try:
                is_swept = sweep(connection, self.deadline, seconds)
            except OSError as error:
                raise files.refusal(error, self.directory) from error
        if is_swept:
            self._sync_the_log()
        return is_swept

    def _empty_the_log(self, seconds: float) -> bool:
        def attempt() -> bool:
            with _Block(self, "turn") as connection:
                return connection.checkpoint("TRUNCATE")

        if is_empty := keep_trying(attempt, seconds):
            self._sync_the_log()
        return is_empty

    def _sync_the_log(self) -> None:
        try:
            store_files.sync_file(Path(f"{self._files.database}-wal"))
        except OSError as error:
            raise files.refusal(error, self.directory) from error

    def close(self) -> None:
        self._pool.close()
        self._files.close()
        if self._copy:
            self._copy.remove()
