"""A session's labels: text under names, by which sessions and their calls are found."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import cast

from counterfoil.db import Transaction
from counterfoil.db.schema import IS_RARE
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.events import Labelled
from counterfoil.values import to_bytes, to_text

Labels = Mapping[str, str]

_LONGEST_NAME = 100
_LONGEST_VALUE_BYTES = 2_000  # PostgreSQL indexes little more
_PAGE = 500

# Given a name and a value: the sessions of any tenant that have it, and whether a row of `sessions` does.
HOLDERS = "SELECT session FROM labels WHERE name = ? AND value = ?"
IS_HELD = "(SELECT value FROM labels WHERE session = sessions.id AND name = ?) = ?"


def checked(labels: object) -> dict[str, str]:
    if not isinstance(labels, Mapping | None):
        raise _bad(f'Labels map names to text, such as {{"user": "42"}}, and {str(labels)[:60]!a} does not.')
    for name, value in (labels or {}).items():
        if (
            not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable())
            or "=" in name
        ):
            raise _bad(
                f"A label's name is 1 to {_LONGEST_NAME} printable characters other than =, and "
                f"{str(name)[:60]!a} is not."
            )
        if not isinstance(value, str):
            raise _bad(f"The label {name!r} is a {type(value).__name__}. Make it text, with str().")
        if len(to_bytes(value)) > _LONGEST_VALUE_BYTES:
            raise _bad(f"The label {name!r} is longer than {_LONGEST_VALUE_BYTES:,} bytes. Shorten it.")
    return dict(labels or {})


def _bad(message: str) -> CounterfoilError:
    return CounterfoilError("bad_label", message)


def apply(tx: Transaction, session_id: int, event: Labelled) -> None:
    sql = (
        "INSERT INTO labels VALUES (?, ?, ?) ON CONFLICT (session, name) DO UPDATE SET value = excluded.value"
    )
    for name, value in event.labels.items():
        tx.queue(sql, session_id, name, to_bytes(value)[:_LONGEST_VALUE_BYTES])  # a scrub can lengthen it


def rebuild(tx: Transaction, session_id: int) -> None:
    tx.run("DELETE FROM labels WHERE session = ?", session_id)
    sql = "SELECT position, kind, at_ms, checksum, payload FROM events WHERE session = ? AND kind = ?"
    for row in tx.all(f"{sql} AND {IS_RARE} ORDER BY position", session_id, Labelled.kind):
        with suppress(CounterfoilError):  # a damaged event has no labels to give
            apply(tx, session_id, cast(Labelled, records.decode(*row).event))


def of_sessions(tx: Transaction, session_ids: Sequence[int]) -> dict[int, dict[str, str]]:
    found: dict[int, dict[str, str]] = {id: {} for id in session_ids}
    for start in range(0, len(session_ids), _PAGE):
        some = ", ".join(f"{id:d}" for id in session_ids[start : start + _PAGE])
        sql = f"SELECT session, name, value FROM labels WHERE session IN ({some}) ORDER BY session, name"
        for id, name, value in tx.all(sql):
            found[id][name] = to_text(value)
    return found


def of_session(tx: Transaction, session_id: int) -> dict[str, str]:
    return of_sessions(tx, [session_id])[session_id]


def pairs(labels: Labels) -> list[tuple[str, bytes]]:
    return [(name, to_bytes(value)) for name, value in labels.items()]


def values_of(tx: Transaction, tenant: str, name: str) -> Iterator[str]:
    """In order. Each takes one step along the index, however many sessions share it."""
    checked({name: ""})
    # PostgreSQL may keep no statistics of names. Given `name = ?`, it would expect few rows, and sort them.
    sql = """SELECT name, value FROM labels WHERE (name, value) >= (?, ?)
        AND (name <> ? OR (SELECT tenant FROM sessions WHERE id = labels.session) = ?)
        ORDER BY name, value LIMIT 1"""
    least = b""
    while (row := tx.one(sql, name, least, name, tenant)) and row[0] == name:
        yield to_text(row[1])
        least = row[1] + b"\0"
