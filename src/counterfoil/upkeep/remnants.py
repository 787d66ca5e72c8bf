"""What outlives a deleted session, so that none of its effects is repeated unawares.

A key counts across sessions. So each key, and each call that another session could still ask about, is
written again into one session kept for that purpose: digests and a state, with no arguments and no result.
"""

from collections.abc import Iterable, Iterator
from typing import cast

from counterfoil.db import Transaction
from counterfoil.ledger.events import (
    Delivered,
    Event,
    Intent,
    Opened,
    Outcome,
    Output,
    Referred,
    Requested,
    Settled,
    Settler,
    Status,
    Suspended,
)
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import REMNANTS, Ledger
from counterfoil.ledger.standing import CallRow, knowledge, rows
from counterfoil.upkeep import hidden
from counterfoil.upkeep.events import KeyKept

REQUESTS = (Intent.kind, Referred.kind, KeyKept.kind)

_GONE = Output(
    text="This call has already ended. Its result was deleted with its session by the store's owner.",
    code="deleted",
)


class Requests:
    """What is needed of a session's requests, which is none of their content."""

    def __init__(self) -> None:
        self.keys: dict[bytes, tuple[str, bytes]] = {}  # by name: the call, and the request's digest
        self.calls: dict[str, tuple[str, bytes]] = {}  # by call: the tool, and the request's digest

    def note(self, records: Iterable[Record]) -> None:
        for record in records:
            event = cast(Requested, record.event)
            self.calls[event.ref] = (event.tool, event.request)
            if event.key_digest:
                self.keys[event.key_digest] = (event.ref, event.request)

    def note_from_index(self, tx: Transaction, session_id: int) -> None:
        """For a session whose events are damaged."""
        sql = "SELECT name, ref, request, is_key FROM identities WHERE session = ? AND request IS NOT NULL"
        for name, ref, request, is_key in tx.all(sql, session_id):
            self.calls.setdefault(ref, ("", request))
            if is_key:
                self.keys[name] = (ref, request)


def borrowed(ledger: Ledger) -> tuple[set[str], int]:
    """The calls that a session relies on without holding them, and when that was looked up."""
    with ledger.db.read() as tx:
        now_ms = tx.now_ms()
        found = tx.all(
            "SELECT i.ref FROM identities i JOIN sessions s ON s.id = i.session WHERE s.tenant = ?"
            " AND NOT EXISTS (SELECT 1 FROM calls c WHERE c.ref = i.ref AND c.session = i.session)",
            ledger.tenant,
        )
    return {ref for (ref,) in found}, now_ms


def keep(
    ledger: Ledger, tx: Transaction, session_id: int, requests: Requests, lent: set[str], as_of_ms: int
) -> int:
    """Write the session's remnants, in the transaction that hides it. Return how many calls they hold."""
    keyed = {ref for ref, _ in requests.keys.values()}
    recent_ms = as_of_ms - int(ledger.limits.retry_window_seconds * 1000)
    sql = "SELECT ref, likeness, reach FROM calls WHERE session = ?"
    marks = {ref: (likeness, reach) for ref, likeness, reach in tx.all(sql, session_id)}
    kept: list[tuple[Event, int | None]] = []
    calls, reads = 0, set()
    for row in rows(ledger, tx, "c.session = ? ORDER BY c.intent", session_id):
        if row.effect == "read" and not row.once:
            reads.add(row.ref)
            continue
        likeness, reach = marks[row.ref]
        reaches = reach is not None and (row.state in ("running", "unknown") or row.updated_ms >= recent_ms)
        if _is_needed(ledger, tx, row, asked_for=reaches or row.ref in keyed or row.ref in lent):
            calls += 1
            # A millisecond older, so that a copy restored with its result speaks for the call again.
            kept += [(event, row.updated_ms - 1) for event in _retold(row, requests, likeness, reach)]
    for name, (ref, request) in requests.keys.items():
        if ref not in reads:
            kept.append((KeyKept(ref=ref, tool="", request=request, key_digest=name), None))
    if kept:
        ledger.create(tx, REMNANTS, Opened(format="openai-chat", tools=[], policy={}))
        ((id,),) = tx.all("SELECT id FROM sessions WHERE tenant = ? AND name = ?", ledger.tenant, REMNANTS)
        writer = hidden.writer_in(tx, ledger, id, REMNANTS)
        for event, at_ms in kept:
            writer.append(event, at_ms=at_ms)
        writer.finish()
    return calls


def _is_needed(ledger: Ledger, tx: Transaction, row: CallRow, *, asked_for: bool) -> bool:
    others = rows(ledger, tx, "c.ref = ? AND c.session <> ?", row.ref, row.session)
    if not others:
        return asked_for
    if any(other.state == "completed" and other.attempt >= row.attempt for other in others):
        return False
    # A fork made while the call was under way would otherwise never learn how it ended.
    return all(knowledge(other) < knowledge(row) for other in others)


def _retold(row: CallRow, requests: Requests, likeness: bytes, reach: bytes | None) -> Iterator[Event]:
    tool, request = requests.calls.get(row.ref, ("", b""))
    is_open = row.state in ("running", "unknown")
    yield Intent(
        ref=row.ref,
        tool=tool if is_open else "",  # the owner cannot settle a call without knowing its tool
        request=request,
        arguments={},
        likeness=likeness,
        effect=row.effect,
        once=bool(row.once),
        attempt=row.attempt,
        reach=reach,
    )
    yield from ending(row, _GONE)


def ending(row: CallRow, output: Output) -> Iterator[Event]:
    """The events that take a call just begun to the state of `row`."""
    if row.settled_by:
        by = cast(Settler, row.settled_by)
        yield Settled(ref=row.ref, happened=row.state == "completed", by=by, output=output)
    elif row.state == "suspended":
        yield Suspended(ref=row.ref)
    elif row.state not in ("running", "unknown"):
        yield Outcome(ref=row.ref, status=cast(Status, row.state), output=output)
    if row.state == "completed" and not row.undelivered:
        yield Delivered(refs=[row.ref])
