"""A store in one schema of a PostgreSQL database."""

import atexit
import weakref
from functools import partial
from typing import Any, Literal

from counterfoil.db.migrations import FORMAT_VERSION, migrate, not_upgraded, stored_version
from counterfoil.db.pool import Loan, Pool
from counterfoil.db.postgres import address, wiping
from counterfoil.db.postgres.connection import Connection
from counterfoil.db.postgres.dialect import DIALECT
from counterfoil.db.postgres.leases import Leases
from counterfoil.db.postgres.server import Server
from counterfoil.db.postgres.wire import Failure
from counterfoil.db.waiting import Deadline, Patience
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits
from counterfoil.system.interrupts import always

_REFUSALS = [  # by how the SQLSTATE starts
    (("53100",), "disk_full", "has no room left on its disk. Free some space and retry."),
    (("25006", "42501"), "read_only", "cannot be written. Use the primary, as a role that owns the schema."),
    (("P0001",), "newer_format", "has a format that is too new for this Counterfoil. Nothing was changed."),
    (("40",), "busy", "was not changed. Retry."),
    (("55P03", "57014"), "busy", "stayed locked by another process. Retry, or end it."),
    (("54",), "too_large", "cannot hold one record of that size. Store it as an artifact."),
    (("53200",), "io_error", "ran out of memory, or of room for locks. See the server's log, and retry."),
    (("22",), "invalid_input", "cannot hold that name or number. Use printable text, and a smaller number."),
    (("42P07",), "bad_location", "has tables of another program. Add ?schema=NAME to the URL."),
    (("XX", "42", "23", "3F"), "damaged", "is damaged. Run `counterfoil check`, or restore a backup."),
    (
        ("08", "57", "53", "25P"),
        "unavailable",
        "cannot be reached. Check the server, the URL and the password.",
    ),
    (("",), "io_error", "could not be read or written. See the server's log, and retry."),
]
_HOW_TO_UPGRADE = "Nothing was changed. Open it once on the primary, as the role that owns its tables."
_Use = Literal["read", "snapshot", "write", "lease"]
_open: weakref.WeakSet["Postgres"] = weakref.WeakSet()


@atexit.register
def _end_leases() -> None:
    """Nobody need wait for those of a program that exits without closing its store."""
    for db in list(_open):
        db.end_leases()


class Postgres:
    directory = None

    def __init__(self, url: str, limits: Limits) -> None:
        self._address = where = address.parse(url)
        self._limits, self._patience = limits, Patience(limits.busy_seconds)
        self.location = where.location
        self._server = Server(where, limits)
        self._pool = Pool(partial(Connection, self._server), to_server=True)
        self.owners = Leases(self._urgently, self._patience.deadline, limits.lease_seconds)
        try:
            self._bring_up_to_date()
        except BaseException:
            self.close()
            raise
        self._server.is_waited_for = True
        _open.add(self)

    def _bring_up_to_date(self) -> None:
        schema = self._address.schema
        with self.read() as tx:
            # Unlike the search path, this fails where the role may not use the schema.
            is_made = tx.one("SELECT 1 WHERE to_regclass(?) IS NOT NULL", f'"{schema}".meta')
            found = stored_version(tx, self.location) if is_made else 0
        if not found:
            self._create(schema)
        elif found < FORMAT_VERSION:
            try:
                migrate(self, DIALECT)
            except CounterfoilError as error:
                advice = _HOW_TO_UPGRADE if error.code == "read_only" else ""
                raise not_upgraded(self.location, found, error, advice) from None

    def _create(self, schema: str) -> None:
        with self._connection() as connection:
            connection.begin_write()
            connection.lock(b"migrate")
            if not connection.one("SELECT 1 FROM pg_namespace WHERE nspname = ?", schema):
                connection.run(f'CREATE SCHEMA "{schema}"')
            connection.run("COMMIT")  # there is no table yet for `commit` to stamp
        migrate(self, DIALECT)

    def _connection(self) -> "_Block":
        return _Block(self, "read")

    def _urgently(self, deadline: Deadline | None = None) -> "_Block":
        return _Block(self, "lease", deadline)

    def deadline(self) -> Deadline:
        return self._patience.deadline()

    def read(self, *, snapshot: bool = False) -> "_Block":
        return _Block(self, "snapshot" if snapshot else "read")

    def write(self, *, synced: bool = True, deadline: Deadline | None = None) -> "_Block":
        """Always synced: workers outlive a crash of the server, and must not have seen what it lost."""
        return _Block(self, "write", deadline)

    def step(self) -> "_Block":
        return self.write()

    def remove(self, table: str, where: str, *parameters: Any) -> None:
        with self.write() as tx:  # which locks those rows alone
            tx.run(f"DELETE FROM {table} WHERE {where}", *parameters)

    def problems(self) -> list[str]:
        with self.read() as tx:
            invalid = tx.all(
                "SELECT c.relname::text FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid"
                " JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = ? AND NOT i.indisvalid",
                self._address.schema,
            )
        return [f"the index {name} is invalid" for (name,) in invalid]

    def reclaim(self) -> None:
        with self.read() as tx:
            for table in wiping.tables(tx):
                tx.maintain(f"VACUUM {table.name}")

    def drop_deleted_words(self) -> None:
        """They go with their rows."""

    def wipe(self, *, thorough: bool = False, seconds: float | None = None) -> bool:
        """The write-ahead log is the server's, and out of reach."""
        busy_seconds = self._limits.busy_seconds
        return not thorough or wiping.wipe(self, busy_seconds if seconds is None else seconds, busy_seconds)

    def end_leases(self) -> None:
        self._server.is_waited_for = False
        self.owners.end()

    def close(self) -> None:
        self.end_leases()
        self._pool.close()


class _Block(Loan[Connection]):
    """A connection for the length of a block, in which the server's failures become refusals."""

    def __init__(self, db: Postgres, use: _Use, deadline: Deadline | None = None) -> None:
        self._db, self._use, self._deadline = db, use, deadline

    def __enter__(self) -> Connection:
        try:
            deadline = self._deadline or self._db.deadline()
            connection = self._db._pool.lend(self, deadline, urgent=self._use == "lease")
            connection.wait_until(deadline)
            if self._use == "snapshot":
                connection.begin_snapshot()
            elif self._use == "write":
                connection.begin_write()
            return connection
        except BaseException as error:
            self._end(error)
            raise

    @always
    def __exit__(self, _kind: Any, error: BaseException | None, _trace: Any) -> None:
        if error is None and self._use == "write" and self.connection:
            try:
                self.connection.commit()
                self._db._patience.note_write()
            except BaseException as failure:
                self._end(failure)
                raise
        self._end(error)

    def _end(self, error: BaseException | None) -> None:
        if self.connection:
            self.connection.finish()
        self._db._pool.take_back(self)
        if isinstance(error, Failure):
            code, advice = next(rest for starts, *rest in _REFUSALS if error.state.startswith(starts))
            raise CounterfoilError(code, f"The store at {self._db.location} {advice} ({error})") from None
