"""Leaving no deleted bytes in the server's tables, while writers go on.

A vacuum leaves them in the free part of each page, so every table needs a new file. The server makes that
under a lock, which will do for a small table. A large one is copied, with a trigger that repeats each change
in the copy, and the copy then takes its place. A kill leaves the table whole, and the next wipe tidies up.

Whoever waits for a lock keeps all who come later waiting too. So none is asked for until those who hold one
have finished, and then only for a moment.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import NamedTuple, Protocol

from counterfoil.db.interface import Claim, Owners
from counterfoil.db.migrations import TABLES
from counterfoil.db.postgres import copying
from counterfoil.db.postgres.connection import Connection
from counterfoil.db.waiting import keep_trying
from counterfoil.errors import CounterfoilError

_SMALL_BYTES = _STEP_BYTES = 256 * 1024
_FIRST_WAIT_MS, _LONGEST_WAIT_MS = 10, 640

_TABLES = f"""SELECT format('%I.%I', current_schema(), relname), pg_total_relation_size(oid),
        current_setting('block_size')::bigint
        * (SELECT count(*) FROM pg_index WHERE indrelid IN (c.oid, reltoastrelid))
    FROM pg_class c WHERE relnamespace = quote_ident(current_schema())::regnamespace AND relkind = 'r'
    AND relname IN {TABLES} ORDER BY 1"""

# Readers count in this database and on standbys. Writers count in every database, prepared ones too.
# A vacuum keeps no row alive, but the same worker's ANALYZE does.
_OLDER = """SELECT 1 FROM (
    SELECT backend_xmin FROM pg_stat_activity WHERE (datname = current_database() OR datname IS NULL)
        AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
    UNION ALL SELECT pg_snapshot_xmin(pg_current_snapshot())::xid
    UNION ALL SELECT xmin FROM pg_replication_slots
) AS horizons (xid) WHERE age(xid) > age(?::xid)"""

# Vacuums are left out, since they give way.
_HOLDERS = """SELECT virtualtransaction FROM pg_locks
    WHERE granted AND relation = ANY (string_to_array(?, ',')::regclass[])
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND mode NOT IN ('ShareUpdateExclusiveLock', 'SIReadLock')"""


class Table(NamedTuple):
    name: str  # with its schema
    size_bytes: int
    empty_bytes: int  # its size until it is first written


class _Database(Protocol):
    location: str

    @property
    def owners(self) -> Owners: ...

    def read(self) -> AbstractContextManager[Connection]: ...

    def write(self) -> AbstractContextManager[Connection]: ...


class _HeldUp(Exception):
    pass


def tables(tx: Connection) -> list[Table]:
    """Those that another wipe has just replaced have no size, and are left out."""
    return [Table(*row) for row in tx.all(_TABLES) if row[1] is not None]


def wipe(db: _Database, reader_seconds: float, busy_seconds: float) -> bool:
    """One who has a table open is waited for for `reader_seconds`, and all else for `busy_seconds`."""
    with Claim(db.owners) as token, suppress(_HeldUp):
        _Wipe(db, token, reader_seconds, busy_seconds).run()
        return True
    return False


class _Wipe:
    def __init__(self, db: _Database, token: int, reader_seconds: float, busy_seconds: float) -> None:
        self._db, self._token = db, token
        self._reader_seconds, self._busy_seconds = reader_seconds, busy_seconds

    def run(self) -> None:
        if not keep_trying(self._take_turn, self._busy_seconds):
            raise _HeldUp
        with self._db.read() as tx:
            used = [table for table in tables(tx) if table.size_bytes > table.empty_bytes]
            abandoned = copying.abandoned(tx)
        self._outwait_holders(*(table.name for table in used))
        self._outwait_older_transactions()  # a rewrite keeps each deleted row that they could still see
        try:
            for copy in abandoned:
                self._briefly_locked([copy.original, copy.name], copy.dropping())
            for table in used:
                self._rewrite(table)
        except CounterfoilError as error:
            if error.code != "read_only":
                raise
            raise self._not_allowed() from None

    def _take_turn(self) -> bool:
        with self._db.write() as tx:
            tx.lock(b"wipe")
            rival = tx.one("SELECT value FROM meta WHERE name = 'wiper'")
            if rival and self._db.owners.lives(tx, int(rival[0])):
                return False
            tx.queue("DELETE FROM meta WHERE name = 'wiper'")
            tx.queue("INSERT INTO meta VALUES ('wiper', ?)", str(self._token))
        return True

    def _rewrite(self, table: Table) -> None:
        with self._db.read() as tx:
            key, is_small = copying.primary_key(tx, table.name), table.size_bytes <= _SMALL_BYTES
            can_copy = not is_small and copying.is_plain(tx, table.name)
        if key and is_small:
            # As VACUUM FULL, but in a transaction, where the wait for its lock can be bounded.
            self._briefly_locked([table.name], [f"CLUSTER {table.name} USING {key.name}"])
        elif key and can_copy:
            self._replace(table, copying.Copy.of(table.name, self._token), key)
            return
        else:
            self._rewrite_under_lock(table)
        with self._db.read() as tx:
            tx.maintain(f"ANALYZE {table.name}")

    def _replace(self, table: Table, copy: copying.Copy, key: copying.Key) -> None:
        """From the trigger on, the copy lacks only rows that have not changed, and so have not moved."""
        self._briefly_locked([table.name], copy.following(key), before=copy.creating())
        with self._db.read() as tx:
            pages = copying.pages(tx, table.name)
        step = max(pages * _STEP_BYTES // table.size_bytes, 1)
        for first in range(0, pages, step):
            self._briefly_locked([], [copy.filling(first, first + step)])
        with self._db.read() as tx:
            tx.maintain(f"ANALYZE {copy.name}")
            is_whole = tx.maintain(copy.comparing()) == [(True,)]
        if not is_whole:  # someone rewrote the table meanwhile, and so moved its rows
            self._briefly_locked([table.name, copy.name], copy.dropping())
            raise _HeldUp
        self._outwait_older_transactions()  # to whom the copy would seem to lack rows
        self._briefly_locked([table.name, copy.name], copy.replacing())

    def _rewrite_under_lock(self, table: Table) -> None:
        """For a table with a view, a policy or the like, which a copy would lose. Its writers wait."""
        file = "SELECT pg_relation_filenode(?::regclass)::bigint"
        self._outwait_holders(table.name)
        with self._db.read() as tx:
            before = tx.one(file, table.name)
            tx.maintain(f"VACUUM FULL {table.name}")
            if tx.one(file, table.name) == before:  # it skips another role's table with a mere warning
                raise self._not_allowed()

    def _briefly_locked(self, names: list[str], statements: list[str], before: Sequence[str] = ()) -> None:
        """Run them in one transaction, alone on these tables. Try again if any lock takes time to get."""
        # No writer waits for the first kind, and the wait for it ends an autovacuum.
        mild = [f"LOCK TABLE {name} IN SHARE UPDATE EXCLUSIVE MODE" for name in names]
        strong = [f"LOCK TABLE {name} IN ACCESS EXCLUSIVE MODE" for name in names]
        wait_ms = _FIRST_WAIT_MS

        def attempt() -> bool:
            nonlocal wait_ms
            self._outwait_holders(*names)
            try:
                with self._db.write() as tx:
                    for sql in (*mild, *before, f"SET LOCAL lock_timeout = {wait_ms}", *strong, *statements):
                        tx.run(sql)
            except CounterfoilError as error:
                if error.code != "busy":
                    raise
                wait_ms = min(2 * wait_ms, _LONGEST_WAIT_MS)
                return False
            return True

        if not keep_trying(attempt, self._busy_seconds):
            raise _HeldUp

    def _outwait_holders(self, *names: str) -> None:
        if not names:
            return
        with self._db.read() as tx:
            holding = partial(tx.all, _HOLDERS, ",".join(names))
            first = set(holding())
            if first and not keep_trying(lambda: first.isdisjoint(holding()), self._reader_seconds):
                raise _HeldUp

    def _outwait_older_transactions(self) -> None:
        with self._db.read() as tx:
            ((newest,),) = tx.all("SELECT pg_current_xact_id()::xid::text")
            if not keep_trying(lambda: not tx.one(_OLDER, newest), self._busy_seconds):
                raise _HeldUp

    def _not_allowed(self) -> CounterfoilError:
        return CounterfoilError(
            "not_wiped",
            f"The removal is done, but the old bytes stay in the files of {self._db.location}, since this "
            "role may not rewrite its tables. Repeat it as the role that owns them.",
        )
