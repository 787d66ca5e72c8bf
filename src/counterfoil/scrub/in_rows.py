"""Scrubbing what is kept in plain rows: conversations, labels, names, and the keys in the audit log."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import msgspec

from counterfoil.access.chat_records import sealed, unsealed
from counterfoil.access.conversations import lock_name
from counterfoil.db import Transaction
from counterfoil.db.interface import Row
from counterfoil.errors import CounterfoilError
from counterfoil.scrub.eraser import NAME_MARK
from counterfoil.scrub.report import Job
from counterfoil.values import pack, random_name, unpack

_RECORD = "WHERE tenant = ? AND key = ? AND id = ?"
_PAGE = 500
_LONGEST_ID, _LONGEST_NAME = 120, 200


def scrub_conversations(job: Job) -> None:
    db, tenant = job.ledger.db, job.ledger.tenant
    with db.read() as tx:
        listed = tx.all("SELECT key, id FROM conversations WHERE tenant = ?", tenant)
    for key, id in listed:
        with db.read() as tx:
            is_dirty = _clean_record(job, tx, key, id) is not None
        new_key, is_misnamed = _clean_key(job, key), job.eraser.name(id) != id
        job.report.conversations += is_dirty
        job.report.names += is_misnamed or new_key != key
        if job.dry_run or not (is_dirty or is_misnamed or new_key != key):
            continue
        with db.write() as tx:
            for each in sorted({key, new_key}):
                tx.lock(lock_name(tenant, each))
            if (data := _clean_record(job, tx, key, id)) is not None:
                # A new version, so that no conditional write brings back what it read before.
                sql = "UPDATE conversations SET version = ?, size_bytes = ?, checksum = ?, data = ?"
                tx.run(f"{sql} {_RECORD}", random_name(16), *sealed(data), tenant, key, id)
            if is_misnamed or new_key != key:
                taken = f"SELECT 1 FROM conversations {_RECORD}"
                new_id = _free(tx, job.eraser.name(id), _LONGEST_ID, taken, tenant, new_key)
                tx.run(
                    f"UPDATE conversations SET key = ?, id = ? {_RECORD}", new_key, new_id, tenant, key, id
                )


def _clean_record(job: Job, tx: Transaction, key: str, id: str) -> bytes | None:
    for row in tx.all(f"SELECT checksum, data FROM conversations {_RECORD}", job.ledger.tenant, key, id):
        try:
            data = unsealed(*row)
        except CounterfoilError:
            job.problem(f"The conversation {id} under {key} is damaged. Delete it, then scrub again.")
        else:
            return None if (erased := job.eraser.data(data, is_json=True)) == data else erased
    return None


def _clean_key(job: Job, key: str) -> str:
    kind, colon, name = job.eraser.name(key).partition(":")
    return f"{kind}:{name[:_LONGEST_NAME]}" if colon else f"{NAME_MARK}:{kind[-_LONGEST_NAME:]}"


def _free(tx: Transaction, name: str, longest: int, taken: str, *within: str) -> str:
    endings = (f"-{number}" if number > 1 else "" for number in count(1))
    names = (name[: longest - len(ending)] + ending for ending in endings)
    return next(name for name in names if not tx.one(taken, *within, name))


def scrub_names(job: Job) -> None:
    eraser, tenant = job.eraser, job.ledger.tenant
    for id, name, *_ in job.ledger.rows():
        if eraser.name(name) != name:
            job.report.names += 1
            if not job.dry_run:
                with job.ledger.db.write() as tx:
                    taken = "SELECT 1 FROM sessions WHERE tenant = ? AND name = ?"
                    new = _free(tx, eraser.name(name), _LONGEST_NAME, taken, tenant)
                    tx.run("UPDATE sessions SET name = ? WHERE id = ? AND tenant = ?", new, id, tenant)
                job.ledger.journal(id, new).name = new
    _scrub_column(job, "artifacts", "handle", "details", lambda packed: _clean_details(job, packed))
    _scrub_column(job, "tokens", "id", "label", eraser.text)
    for column in ("key", "id"):
        _scrub_column(job, "audit", "number", column, eraser.name)
    if eraser.name(tenant) != tenant:
        job.problem(f"It is in the name of the tenant {tenant}, which stays.")


def _clean_details(job: Job, packed: bytes) -> bytes:
    try:
        old = unpack(packed)
        new = {
            name: (job.eraser.name if name in ("session", "tool") else job.eraser.value)(value)
            for name, value in old.items()
        }
    except (msgspec.DecodeError, TypeError, AttributeError):
        job.problem(
            "An artifact's label is damaged. Delete what `counterfoil check` names, then scrub again."
        )
        return packed
    return packed if new == old else pack(new)


def _scrub_column(job: Job, table: str, by: str, column: str, clean: Callable[[Any], Any]) -> None:
    changes = [
        (new, job.ledger.tenant, which, old)
        for which, old in _rows(job, table, by, column)
        if (new := clean(old)) != old
    ]
    job.report.names += len(changes)
    if changes and not job.dry_run:
        with job.ledger.db.write() as tx:
            sql = f"UPDATE {table} SET {column} = ? WHERE tenant = ? AND {by} = ? AND {column} = ?"
            tx.run_many(sql, changes)


def _rows(job: Job, table: str, by: str, column: str) -> Iterator[Row]:
    after: tuple[Any, ...] = ()
    while True:
        with job.ledger.db.read() as tx:
            rows = tx.all(
                f"SELECT {by}, {column} FROM {table} WHERE tenant = ? AND {column} IS NOT NULL"
                f" {f'AND {by} > ?' if after else ''} ORDER BY {by} LIMIT {_PAGE}",
                *(job.ledger.tenant, *after),
            )
        yield from rows
        if len(rows) < _PAGE:
            return
        after = rows[-1][:1]
