"""An index of the latest event about something, for those who may not take the time to fold a session.

An event's `index` puts the mark. A mark's name is a digest, so the table holds no text of the session's.
"""

from typing import Any

from counterfoil.db import Transaction
from counterfoil.ledger import records
from counterfoil.ledger.records import Record
from counterfoil.values import digest

_ONE = "session = ? AND topic = ? AND name = ?"


def put(tx: Transaction, session_id: int, topic: str, name: Any, position: int) -> None:
    tx.queue(
        "INSERT INTO marks VALUES (?, ?, ?, ?)"
        " ON CONFLICT (session, topic, name) DO UPDATE SET position = excluded.position",
        *(session_id, topic, digest(name), position),
    )


def move(tx: Transaction, session_id: int, topic: str, name: Any, position: int) -> None:
    """As `put`, but only if the mark is there."""
    tx.queue(f"UPDATE marks SET position = ? WHERE {_ONE}", position, session_id, topic, digest(name))


def remove(tx: Transaction, session_id: int, topic: str, name: Any) -> None:
    tx.queue(f"DELETE FROM marks WHERE {_ONE}", session_id, topic, digest(name))


def clear(tx: Transaction, session_id: int, topic: str) -> None:
    tx.queue("DELETE FROM marks WHERE session = ? AND topic = ?", session_id, topic)


def position(tx: Transaction, session_id: int, topic: str, name: Any) -> int | None:
    row = tx.one(f"SELECT position FROM marks WHERE {_ONE}", session_id, topic, digest(name))
    return int(row[0]) if row else None


def record(tx: Transaction, session_id: int, topic: str, name: Any) -> Record | None:
    at = position(tx, session_id, topic, name)
    return None if at is None else records.at(tx, session_id, at)


def every(tx: Transaction, session_id: int, topic: str) -> list[tuple[bytes, Record]]:
    """Each name's digest and event, in the order of the events."""
    marked = "FROM marks WHERE session = ? AND topic = ?"
    names = sorted(tx.all(f"SELECT position, name {marked}", session_id, topic))
    rows = tx.all(  # apart, since one large event may have thousands of marks
        "SELECT position, kind, at_ms, checksum, payload FROM events"
        f" WHERE session = ? AND position IN (SELECT position {marked})",
        *(session_id, session_id, topic),
    )
    found = {row[0]: records.decode(*row) for row in rows}
    return [(name, found[at]) for at, name in names if at in found]  # or else the mark has just moved


def any_in(tx: Transaction, session_id: int) -> bool:
    return tx.one("SELECT 1 FROM marks WHERE session = ? LIMIT 1", session_id) is not None
