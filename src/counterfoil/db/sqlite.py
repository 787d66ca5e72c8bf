"""The embedded database: one SQLite file in WAL mode, shared by threads and processes."""

import os
import random
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import apsw

from counterfoil import disk
from counterfoil.db.interface import Owners, Row, Transaction, WrongGuess
from counterfoil.db.local_owners import owners_at
from counterfoil.db.migrations import FORMAT_VERSION, migrate, stored_version
from counterfoil.db.pool import Pool
from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB, Limits

DATABASE_FILE, OWNERS_FILE = "counterfoil.db", "owners.lock"

_SPELLINGS = {"id": "INTEGER PRIMARY KEY AUTOINCREMENT", "blob": "BLOB", "clustered": "WITHOUT ROWID"}
_SETTINGS = f"""
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = {8 * MIB};
"""
_PAGES_PER_STEP = 2_000
_CHECKPOINT_SECONDS = 0.05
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

# Closing a file drops the process's locks on it, so no thread connects while another still creates it.
_creating = threading.Lock()


class Connection:
    def __init__(self, path: Path, busy_seconds: float) -> None:
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI
        # Where no log exists and none can be made, nobody is writing and the file is all there is.
        frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        self.raw = apsw.Connection(path.as_uri() + ("?immutable=1" if frozen else ""), flags=flags)
        self._patience = _Patience(busy_seconds)
        self.raw.set_busy_handler(self._patience)
        self.raw.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)  # or some queries are planned anew each time
        self.raw.execute(_SETTINGS).fetchall()
        self._synced = True

    @cached_property
    def _cursor(self) -> apsw.Cursor:
        """One for all statements, each of which is run to its end."""
        return self.raw.cursor()

    def _set_synced(self, synced: bool) -> None:
        if synced != self._synced:
            self.raw.execute("PRAGMA synchronous = FULL" if synced else "PRAGMA synchronous = NORMAL")
            self._synced = synced

    def begin(self, *, synced: bool) -> None:
        self._set_synced(synced)
        self._cursor.execute("BEGIN IMMEDIATE")

    def commit(self) -> None:
        self._cursor.execute("COMMIT")

    def roll_back(self) -> None:
        if self.raw.in_transaction:
            with suppress(apsw.Error):
                self.raw.execute("ROLLBACK")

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

    def guess_empty(self, sql: str, *parameters: Any) -> None:
        if self._cursor.execute(sql, parameters).fetchall():
            raise WrongGuess

    def allow_loss(self) -> None:
        """There is no server that could crash alone."""

    def lock(self, name: bytes) -> None:
        """SQLite has one writer at a time, so a write already holds every lock."""

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def rewrite(self) -> None:
        """The copy is a private file without a name, so that a store of any size fits."""
        self._set_synced(True)
        try:
            self.all("PRAGMA temp_store = FILE; VACUUM")
        finally:
            self.all("PRAGMA temp_store = MEMORY")

    def empty_the_log(self) -> bool:
        self.raw.set_busy_handler(_Patience(_CHECKPOINT_SECONDS))
        try:
            return not self.all("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        finally:
            self.raw.set_busy_handler(self._patience)

    def close(self) -> None:
        self.raw.close(force=True)


class _Patience:
    """Retry a locked database often. SQLite's own handler backs off so far that writers starve."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = 0.0

    def __call__(self, tries: int) -> bool:
        if tries == 0:
            self._deadline = time.monotonic() + self._seconds
        time.sleep(_jitter.uniform(0.0001, min(0.0003 * (tries + 1), 0.005)))
        return time.monotonic() < self._deadline


_jitter = random.SystemRandom()  # leaves the program's own seeded generator alone


class _Loan:
    """A connection for the length of a block, in which SQLite's errors become refusals."""

    def __init__(self, pool: Pool[Connection], location: str) -> None:
        self._pool, self._location = pool, location

    def __enter__(self) -> Connection:
        try:
            self._connection = self._pool.take()
        except apsw.Error as error:
            raise self._refusal(error) from error
        return self._connection

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._connection.roll_back()
        self._pool.give_back(self._connection)
        if isinstance(error, apsw.Error):
            raise self._refusal(error) from error

    def _refusal(self, error: apsw.Error) -> CounterfoilError:
        code, advice = next((code, advice) for kinds, code, advice in _REFUSALS if isinstance(error, kinds))
        return CounterfoilError(code, f"The store at {self._location} {advice} ({error})")


class SQLite:
    def __init__(self, directory: Path, limits: Limits) -> None:
        self.directory = directory
        self.location = str(directory)
        self._limits = limits
        try:
            with _creating:
                disk.make_private_directory(directory)
                disk.make_private_file(directory / DATABASE_FILE)
            self.owners: Owners = owners_at(directory / OWNERS_FILE)
        except OSError as error:
            raise disk.refusal(error, directory) from error
        self._pool = Pool(partial(Connection, directory / DATABASE_FILE, limits.busy_seconds))
        try:
            self._bring_up_to_date()
        except BaseException:
            self.close()
            raise

    def _bring_up_to_date(self) -> None:
        with self.read() as tx:
            has_meta = tx.one("SELECT 1 FROM sqlite_schema WHERE name = 'meta'")
            if has_meta and stored_version(tx, self.location) == FORMAT_VERSION:
                return
        # Changing the journal mode can report "busy" without asking the busy handler.
        patience, tries = _Patience(self._limits.busy_seconds), 0
        with self._connection() as connection:
            while True:
                try:
                    connection.all("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
                    break
                except apsw.BusyError:
                    if not patience(tries):
                        raise
                    tries += 1
        migrate(self, _SPELLINGS)

    def _connection(self) -> _Loan:
        return _Loan(self._pool, self.location)

    def read(self, *, snapshot: bool = False) -> AbstractContextManager[Transaction]:
        return self._snapshot() if snapshot else self._connection()

    @contextmanager
    def _snapshot(self) -> Iterator[Transaction]:
        with self._connection() as connection:
            connection.run("BEGIN")
            yield connection

    @contextmanager
    def write(self, *, synced: bool = True) -> Iterator[Transaction]:
        with self._pool.writer, self._connection() as connection:
            connection.begin(synced=synced)
            yield connection
            connection.commit()

    def problems(self) -> list[str]:
        with self.read() as tx:
            return [finding for (finding,) in tx.all("PRAGMA integrity_check") if finding != "ok"]

    def reclaim(self) -> None:
        while True:
            with self.write(synced=False) as tx:
                before = tx.one("PRAGMA freelist_count")
                tx.all(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
                is_done = tx.one("PRAGMA freelist_count") in (before, (0,))
            if is_done:
                break
        self._empty_the_log(min(self._limits.busy_seconds, 1))

    def wipe(self, *, thorough: bool = False) -> bool:
        if thorough:  # then nothing depends on how each page was written
            with self._pool.writer, self._connection() as connection:
                connection.rewrite()
        return self._empty_the_log(self._limits.busy_seconds)

    def _empty_the_log(self, seconds: float) -> bool:
        """Tries briefly and often, because writers wait while a checkpoint waits for readers."""
        deadline = time.monotonic() + seconds
        while True:
            with self._pool.writer, self._connection() as connection:
                if connection.empty_the_log():
                    break
            if time.monotonic() > deadline:
                return False
            time.sleep(_CHECKPOINT_SECONDS)
        try:
            log = os.open(self.directory / f"{DATABASE_FILE}-wal", os.O_RDONLY)  # SQLite has no lock on it
            try:
                disk.sync(log)
            finally:
                os.close(log)
        except OSError as error:
            raise disk.refusal(error, self.directory) from error
        return True

    def close(self) -> None:
        self._pool.close()
