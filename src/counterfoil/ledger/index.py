"""The tables that let events be looked up. Replaying events rebuilds them.

`apply` alone fills all but `stretches`, which takes a fold: see `context/stretches.py`.
"""

from counterfoil.db import Transaction
from counterfoil.ledger.events import (
    Answered,
    Configured,
    Delivered,
    Event,
    Intent,
    Outcome,
    Referred,
    Requested,
    Settled,
    Suspended,
)
from counterfoil.ledger.records import Record, read
from counterfoil.values import digest

TABLES = ("mentions", "calls", "identities", "open_edits", "stretches")

_OF_CALLS = (Requested, Outcome, Settled, Suspended, Answered, Delivered)

_START = """
    INSERT INTO calls (ref, session, state, effect, once, attempt, owner, intent, undelivered, told,
                       likeness, reach, watched, updated_ms)
    VALUES (?, ?, 'running', ?, ?, ?, ?, ?, 0, 0, ?, ?, 1, ?)
    ON CONFLICT (ref, session) DO UPDATE SET
        state = 'running', effect = excluded.effect, once = excluded.once, attempt = excluded.attempt,
        owner = excluded.owner, intent = excluded.intent, outcome = NULL, settled_by = NULL,
        undelivered = 0, told = 0, watched = 1, updated_ms = excluded.updated_ms"""

# A call is watched while it can still change what an identical call does.
_END = """
    UPDATE calls SET state = ?, outcome = ?, settled_by = ?, updated_ms = ?,
        undelivered = CASE WHEN ? = 1 AND effect = 'write' THEN 1 ELSE 0 END,
        watched = CASE WHEN ? = 1 OR (? = 1 AND (effect = 'write' OR once = 1)) THEN 1 ELSE 0 END
    WHERE ref = ? AND session = ?"""

_NAME = """
    INSERT INTO identities VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (name, session) DO UPDATE SET ref = excluded.ref, request = excluded.request"""

# Given a key's digest and a tenant: the calls that it names, each with its request's digest.
KEY_HOLDERS = """
    SELECT ref, request FROM identities i JOIN sessions s ON s.id = i.session
    WHERE i.name = ? AND i.is_key = 1 AND s.tenant = ?"""


def under_id(id: str) -> bytes:
    """The identity of a call whose id no message holds."""
    return digest("id", id)


def under_key(server: str | None, tool: str, key: str) -> bytes:
    return digest("key", server, tool, key)


def reported(ref: str) -> bytes:
    """The identity that a session holds once it has been told that a call is unknown."""
    return digest("reported", ref)


def held_under(id: str) -> bytes:
    """The identity by which the id of a request that was held back finds the call that it was held for."""
    return digest("held", id)


def apply(tx: Transaction, session_id: int, record: Record) -> None:
    event = record.event
    for handle in event.handles():
        tx.queue("INSERT INTO mentions VALUES (?, ?) ON CONFLICT DO NOTHING", session_id, handle)
    event.index(tx, session_id, record.position)
    if isinstance(event, _OF_CALLS):
        _name_call(tx, session_id, event)
        _move_call(tx, session_id, record)
    elif isinstance(event, Configured):
        tx.queue("UPDATE sessions SET configured = ? WHERE id = ?", record.position, session_id)


def rebuild(tx: Transaction, session_id: int, head: int) -> None:
    for table in TABLES:
        tx.run(f"DELETE FROM {table} WHERE session = ?", session_id)
    for record in read(tx, session_id, 0, head):
        apply(tx, session_id, record)


def _name_call(tx: Transaction, session_id: int, event: Event) -> None:
    if isinstance(event, Requested):
        if event.key_digest:
            tx.queue(_NAME, event.key_digest, session_id, event.ref, event.request, 1)
        for name in event.id_digests:
            tx.queue(_NAME, name, session_id, event.ref, event.request, 0)
    if isinstance(event, (Outcome, Referred, Answered)) and event.status == "unknown":
        tx.queue(_NAME, reported(event.ref), session_id, event.ref, None, 0)
    if isinstance(event, Referred) and event.held and event.id:
        tx.queue(_NAME, held_under(event.id), session_id, event.ref, None, 0)


def _move_call(tx: Transaction, session_id: int, record: Record) -> None:
    position, at_ms, event = record

    def end(ref: str, state: str, settled_by: str | None = None, *, ownerless: bool = False) -> None:
        if ownerless:  # nobody is about to deliver it
            tx.queue("UPDATE calls SET owner = NULL WHERE ref = ? AND session = ?", ref, session_id)
        completed, unknown = int(state == "completed"), int(state == "unknown")
        tx.queue(_END, state, position, settled_by, at_ms, completed, unknown, completed, ref, session_id)

    match event:
        case Intent():
            how = (event.effect, int(event.once), event.attempt, event.owner, position)
            tx.queue(_START, event.ref, session_id, *how, event.likeness, event.reach, at_ms)
        case Outcome(superseded=False):
            end(event.ref, event.status, ownerless=event.late)
        case Settled():
            end(event.ref, "completed" if event.happened else "undone", event.by, ownerless=True)
        case Suspended():
            end(event.ref, "suspended")
        case Answered(status="unknown"):
            tx.queue("UPDATE calls SET told = 1 WHERE ref = ? AND session = ?", event.ref, session_id)
        case Delivered():
            sql = "UPDATE calls SET undelivered = 0, watched = once WHERE ref = ? AND session = ?"
            for ref in event.refs:
                tx.queue(f"{sql} AND state = 'completed'", ref, session_id)
