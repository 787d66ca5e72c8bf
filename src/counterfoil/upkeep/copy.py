"""Copying a whole embedded store into PostgreSQL, in one transaction: a kill leaves the target empty."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec

from counterfoil.artifacts.backends.open import Choice, choice_of, open_chunk_store
from counterfoil.artifacts.bodies.chunk_store import ChunkStore
from counterfoil.db import Transaction, is_postgres_url
from counterfoil.db.interface import Row
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import Ledger
from counterfoil.upkeep.check import CheckReport, check
from counterfoil.upkeep.progress import Progress

_PAGE = 64
_ITS_OWN = ("meta", "leases", "commits", "sqlite_sequence")  # what each store keeps about itself
_BUILT_ANEW = "search_"  # each database has a full-text index of its own kind
_IDLE_SECONDS = 3600  # the transaction waits while bodies go to their backend


class _Table(NamedTuple):
    name: str
    columns: list[str]
    key: list[str]

    def pages(self, tx: Transaction) -> Iterator[list[Row]]:
        select, key = f"SELECT {', '.join(self.columns)} FROM {self.name}", ", ".join(self.key)
        rows = tx.all(f"{select} ORDER BY {key} LIMIT {_PAGE}")
        while rows:
            yield rows
            last = [rows[-1][self.columns.index(column)] for column in self.key]
            rows = tx.all(f"{select} WHERE ({key}) > ({_marks(last)}) ORDER BY {key} LIMIT {_PAGE}", *last)


def _marks(values: list[str]) -> str:
    return ", ".join("?" * len(values))


def copy(ledger: Ledger, url: str, artifacts: Choice, progress: Progress | None) -> CheckReport:
    source = ledger.catalog.chunk_store
    if ledger.db.directory is None or not is_postgres_url(url):
        raise CounterfoilError(
            "bad_location",
            "A copy goes from a store in a directory to a postgresql:// URL. For other moves, take a backup "
            "or a snapshot of each session.",
        )
    if artifacts is None:
        artifacts = choice_of(source)
    target = open_chunk_store(url, artifacts, replace(ledger.limits, lease_seconds=_IDLE_SECONDS))
    with closing(target.db), closing(target):
        tenants = _copy_tables(source, target, progress or (lambda done, total: None))
        whole = CheckReport()
        for tenant in tenants:
            part = check(Ledger(target, tenant, ledger.limits))
            whole.sessions += part.sessions
            whole.events += part.events
            whole.artifacts += part.artifacts
            whole.problems += [f"tenant {tenant!r}: {problem}" for problem in part.problems]
        return whole


def _copy_tables(source: ChunkStore, target: ChunkStore, progress: Progress) -> list[str]:
    with source.db.read() as watching, target.db.write() as writing:
        version = watching.one("PRAGMA data_version")
        with source.db.read(snapshot=True) as reading:
            tables = _tables(reading)
            _require_rest(source, reading)
            _require_empty(target, writing, tables)
            done, total = 0, 2 * sum(reading.all(f"SELECT count(*) FROM {t.name}")[0][0] for t in tables)
            for table in tables:
                for count in _copy_and_compare(table, source, reading, target, writing):
                    progress(done := done + count, total)
            for name, last_id in reading.all("SELECT name, seq FROM sqlite_sequence"):
                writing.one("SELECT setval(pg_get_serial_sequence(?, 'id'), ?)", name, max(last_id, 1))
            named = " UNION ".join(f"SELECT tenant FROM {t.name}" for t in tables if "tenant" in t.columns)
            tenants = [tenant for (tenant,) in reading.all(named) if tenant.isprintable()]
        if watching.one("PRAGMA data_version") != version:
            raise _in_use(source)
    return tenants


def _tables(tx: Transaction) -> list[_Table]:
    tables = []
    for (name,) in tx.all("SELECT name FROM sqlite_schema WHERE type = 'table'"):
        columns = tx.all("SELECT name, pk FROM pragma_table_info(?)", name)
        key = [column for column, place in sorted(columns, key=itemgetter(1)) if place]
        if name not in _ITS_OWN and not name.startswith(("sqlite_", _BUILT_ANEW)):
            tables.append(_Table(name, [column for column, _ in columns], key))
    return tables


def _require_rest(source: ChunkStore, tx: Transaction) -> None:
    owners = tx.all("SELECT owner FROM calls WHERE watched = 1 AND owner >= 0")
    if any(source.db.owners.lives(tx, owner) for (owner,) in owners):
        raise _in_use(source)


def _in_use(source: ChunkStore) -> CounterfoilError:
    return CounterfoilError(
        "busy",
        f"The store at {source.db.location} is in use, and a copy would miss what is being done there. "
        "Nothing was copied. Stop its agents, then copy it again.",
    )


def _require_empty(target: ChunkStore, tx: Transaction, tables: list[_Table]) -> None:
    tx.lock(b"copy")
    if any(tx.one(f"SELECT 1 FROM {table.name} LIMIT 1") for table in tables):
        raise CounterfoilError(
            "not_empty",
            f"The store at {target.db.location} is not empty. Nothing was copied. Name another database, or "
            "add ?schema=NAME to the URL.",
        )


def _copy_and_compare(
    table: _Table, source: ChunkStore, reading: Transaction, target: ChunkStore, writing: Transaction
) -> Iterator[int]:
    """Yield how many rows each step has written or read back."""
    sent, found = hashlib.sha256(), hashlib.sha256()
    insert = f"INSERT INTO {table.name} ({', '.join(table.columns)}) VALUES ({_marks(table.columns)})"
    for rows in table.pages(reading):
        moved = _with_bytes_moved(rows, source, target) if table.name == "chunks" else rows
        writing.run_many(insert, moved)
        sent.update(msgspec.msgpack.encode(moved))
        yield len(rows)
    for rows in table.pages(writing):
        found.update(msgspec.msgpack.encode(rows))
        yield len(rows)
    if sent.digest() != found.digest():
        raise CounterfoilError(
            "damaged",
            f"The table {table.name} did not read back as it was written. Nothing was copied. "
            "Run `counterfoil check` on the source.",
        )


def _with_bytes_moved(chunks: list[Row], source: ChunkStore, target: ChunkStore) -> list[Row]:
    """The copy gets objects of its own, so that `gc` in one store takes nothing from the other."""

    def move(rows: list[Row]) -> list[Row]:
        body_id = rows[0][0]
        compressed = [data or b"lost" for data in source.fetch(body_id, [row[-1] for row in rows])]
        planned = target.plan(compressed)
        target.put(body_id, planned, compressed)
        return [(*row[:-1], held) for row, held in zip(rows, planned, strict=True)]

    with ThreadPoolExecutor(8) as threads:
        bodies = threads.map(move, [list(rows) for _, rows in groupby(chunks, itemgetter(0))])
        return [row for rows in bodies for row in rows]
