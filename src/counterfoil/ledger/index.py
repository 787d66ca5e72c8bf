"""The tables that let events be looked up. Replaying events rebuilds them.

`apply` alone fills all but two, which take a fold: see `context/history/step_index.py` and `checkpoints.py`.
"""

from collections.abc import Iterator
from contextlib import suppress

from counterfoil.db import Transaction
from counterfoil.db.interface import Row
from counterfoil.db.migrations import fills
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import call_terms, labels, marks
from counterfoil.ledger.events import (
    Answered,
    Configured,
    Delivered,
    Intent,
    Labelled,
    Notice,
    Outcome,
    Referred,
    Requested,
    Settled,
    StoredEvent,
    Suspended,
)
from counterfoil.ledger.records import Record, decode, read, undecoded
from counterfoil.values import digest

TABLES = (
    "mentions",
    "calls",
    "identities",
    "open_edits",
    "stretches",
    "labels",
    "call_terms",
    "marks",
    "unfinished",
    "checkpoints",
)

_OF_CALLS = (Requested, Outcome, Settled, Suspended, Answered, Delivered)

# A hook or a log saw the call first, and whoever runs it now knows better which calls are identical to it.
_IS_TAKEN_OVER = "calls.owner < 0 OR excluded.owner < 0 OR length(calls.likeness) = 0"

_START = f"""
    INSERT INTO calls (ref, session, state, effect, once, attempt, owner, intent, undelivered, told,
                       likeness, reach, watched, updated_ms)
    VALUES (?, ?, 'running', ?, ?, ?, ?, ?, 0, 0, ?, ?, 1, ?)
    ON CONFLICT (ref, session) DO UPDATE SET
        state = 'running', effect = excluded.effect, once = excluded.once, attempt = excluded.attempt,
        owner = excluded.owner, intent = excluded.intent, outcome = NULL, settled_by = NULL,
        likeness = CASE WHEN {_IS_TAKEN_OVER} THEN excluded.likeness ELSE calls.likeness END,
        reach = CASE WHEN {_IS_TAKEN_OVER} THEN excluded.reach ELSE calls.reach END,
        undelivered = 0, told = 0, watched = 1, updated_ms = excluded.updated_ms"""

# A call is watched while it can still change what an identical call does.
_END = """
    UPDATE calls SET state = ?, outcome = ?, settled_by = ?, updated_ms = ?,
        undelivered = CASE WHEN ? = 1 AND effect = 'write' THEN 1 ELSE 0 END,
        watched = CASE WHEN ? = 1 OR (? = 1 AND (effect = 'write' OR once = 1)) THEN 1 ELSE 0 END
    WHERE ref = ? AND session = ?"""

_DELIVER = """
    UPDATE calls SET undelivered = 0, watched = CASE WHEN state = 'completed' THEN once ELSE 0 END
    WHERE ref = ? AND session = ? AND state IN ('completed', 'denied')"""

_NAME = """
    INSERT INTO identities VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (name, session) DO UPDATE SET ref = excluded.ref, request = excluded.request"""

# Given a key's digest and a tenant: the calls that it names, each with its request's digest.
# Not a join, which a planner that has no statistics starts with all of the tenant's sessions.
KEY_HOLDERS = """
    SELECT ref, request FROM identities i
    WHERE name = ? AND is_key = 1 AND (SELECT tenant FROM sessions WHERE id = i.session) = ?"""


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
        if isinstance(event, Intent):
            call_terms.apply(tx, session_id, record.position, record.at_ms, event)
    elif isinstance(event, Labelled):
        labels.apply(tx, session_id, event)
    elif isinstance(event, Notice) and event.by_owner:
        marks.put(tx, session_id, Notice.kind, record.position, record.position)
    elif isinstance(event, Configured):
        tx.queue("UPDATE sessions SET configured = ? WHERE id = ?", record.position, session_id)


def rebuild(tx: Transaction, session_id: int, head: int) -> None:
    for table in TABLES:
        tx.run(f"DELETE FROM {table} WHERE session = ?", session_id)
    for record in read(tx, session_id, 0, head):
        apply(tx, session_id, record)


def follow_rewrite(tx: Transaction, session_id: int, record: Record) -> None:
    """Take out of the indexes what a scrub has taken out of an event. The session may be damaged."""
    position, at_ms, new = record
    if isinstance(new, Intent):
        tx.run("DELETE FROM call_terms WHERE session = ? AND position = ?", session_id, position)
        call_terms.apply(tx, session_id, position, at_ms, new)
    elif isinstance(new, Labelled):
        labels.rebuild(tx, session_id)


@fills(2)
def fill_format_2(tx: Transaction) -> None:
    """Fill the new indexes of a store of format 1. A damaged event is passed over, and `check` names it."""
    for session_id, position in _newly_indexed(tx):
        with suppress(CounterfoilError):
            _, at_ms, event = decode(*undecoded(tx, session_id, position - 1, 1)[0])
            if isinstance(event, Intent):
                call_terms.apply(tx, session_id, position, at_ms, event)
            else:
                event.index(tx, session_id, position)


def _newly_indexed(tx: Transaction) -> Iterator[Row]:
    kinds = (Intent.kind, "message", "note", "file_read", "file_written", "drift_accepted", "restored")
    sql = f"SELECT session, position FROM events WHERE (session, position) > (?, ?) AND kind IN {kinds}"
    last: Row = (0, 0)
    while page := tx.all(f"{sql} ORDER BY session, position LIMIT 500", *last):
        yield from page
        last = page[-1]


def configured_at(tx: Transaction, session_id: int) -> int:
    """The position of the event that holds the session's policy."""
    return int(tx.all("SELECT configured FROM sessions WHERE id = ?", session_id)[0][0])


def identities(tx: Transaction, session_id: int) -> list[Row]:
    """Each one's name, its call, its request's digest if it has one, and whether it is a key."""
    return tx.all("SELECT name, ref, request, is_key FROM identities WHERE session = ?", session_id)


def call_under(tx: Transaction, session_id: int, identity: bytes) -> str | None:
    row = tx.one("SELECT ref FROM identities WHERE name = ? AND session = ?", identity, session_id)
    return row[0] if row else None


def likenesses(tx: Transaction, session_id: int) -> dict[str, tuple[bytes, bytes | None]]:
    """Each call's likeness and reach."""
    found = tx.all("SELECT ref, likeness, reach FROM calls WHERE session = ?", session_id)
    return {ref: (likeness, reach) for ref, likeness, reach in found}


def borrowed_calls(tx: Transaction, tenant: str) -> set[str]:
    """The calls that some session relies on without holding them."""
    found = tx.all(
        "SELECT i.ref FROM identities i JOIN sessions s ON s.id = i.session WHERE s.tenant = ?"
        " AND NOT EXISTS (SELECT 1 FROM calls c WHERE c.ref = i.ref AND c.session = i.session)",
        tenant,
    )
    return {ref for (ref,) in found}


def open_edits(tx: Transaction, tenant: str) -> list[Row]:
    """For each unfinished edit, its session's id and name, and the position of its intent."""
    name = "(SELECT name FROM sessions WHERE id = e.session AND tenant || '' = ?)"
    return [row for row in tx.all(f"SELECT session, {name}, position FROM open_edits e", tenant) if row[1]]


def open_receipts(tx: Transaction, session_id: int) -> list[str]:
    return [receipt for (receipt,) in tx.all("SELECT receipt FROM open_edits WHERE session = ?", session_id)]


def report(tx: Transaction, session_id: int, ref: str) -> None:
    """The session has been told that a call is unknown, so its model may settle it."""
    tx.queue(_NAME, reported(ref), session_id, ref, None, 0)


def disown(tx: Transaction, session_id: int, ref: str) -> None:
    """Nobody is about to deliver the call's outcome."""
    tx.queue("UPDATE calls SET owner = NULL WHERE ref = ? AND session = ?", ref, session_id)


def _name_call(tx: Transaction, session_id: int, event: StoredEvent) -> None:
    if isinstance(event, Requested):
        if event.key_digest:
            tx.queue(_NAME, event.key_digest, session_id, event.ref, event.request, 1)
        for name in event.id_digests:
            tx.queue(_NAME, name, session_id, event.ref, event.request, 0)
    if isinstance(event, (Outcome, Referred, Answered)) and event.status == "unknown":
        report(tx, session_id, event.ref)
    if isinstance(event, Referred) and event.held and event.id:
        tx.queue(_NAME, held_under(event.id), session_id, event.ref, None, 0)


def _move_call(tx: Transaction, session_id: int, record: Record) -> None:
    position, at_ms, event = record

    def end(ref: str, state: str, settled_by: str | None = None, *, ownerless: bool = False) -> None:
        if ownerless:
            disown(tx, session_id, ref)
        is_delivered = isinstance(event, Outcome) and event.delivered
        completed, unknown = int(state == "completed" and not is_delivered), int(state == "unknown")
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
            for ref in event.refs:
                tx.queue(_DELIVER, ref, session_id)
