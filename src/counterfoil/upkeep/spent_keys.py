"""What outlives a deleted session, so that none of its effects is repeated unawares.

A key counts across sessions. So each key, and each call that another session could still ask about, is
written again into one session kept for that purpose: digests and a state, with no arguments and no result.
"""

from collections.abc import Iterable, Iterator
from typing import cast

from counterfoil.calls.events import ApprovalAsked
from counterfoil.calls.state import UNSTARTED, CallRow, calls_in, copies_of, knowledge
from counterfoil.db import Transaction
from counterfoil.ledger import index
from counterfoil.ledger.events import (
    Delivered,
    Intent,
    Opened,
    Outcome,
    Output,
    Referred,
    Requested,
    Settled,
    Settler,
    Status,
    StoredEvent,
    Suspended,
)
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import SPENT_KEYS, Ledger, SessionRow
from counterfoil.upkeep.events import KeyKept

REQUESTS = (Intent.kind, Referred.kind, KeyKept.kind)

_GONE = Output(
    text="This call has already ended. Its result was deleted with its session by the store's owner.",
    code="deleted",
)
_WITHDRAWN = Output(
    text="Not run: its session was deleted while it waited to be approved or run.", code="deleted"
)


class Requests:
    """What is needed of a session's requests, which is none of their content."""

    def __init__(self) -> None:
        self.keys: dict[bytes, tuple[str, bytes]] = {}  # by name: the call, and the request's digest
        self.calls: dict[str, tuple[str, bytes]] = {}  # by call: the tool, and the request's digest
        self.approvals: dict[str, bytes] = {}  # by call: the digest of what it covers

    def note(self, records: Iterable[Record]) -> None:
        for record in records:
            event = cast(Requested, record.event)
            self.calls[event.ref] = (event.tool, event.request)
            if isinstance(event, Intent) and event.approval:
                self.approvals[event.ref] = event.approval
            if event.key_digest:
                self.keys[event.key_digest] = (event.ref, event.request)

    def note_from_index(self, tx: Transaction, session_id: int) -> None:
        """For a session whose events are damaged."""
        for name, ref, request, is_key in index.identities(tx, session_id):
            if request is not None:
                self.calls.setdefault(ref, ("", request))
                if is_key:
                    self.keys[name] = (ref, request)


def borrowed(ledger: Ledger) -> tuple[set[str], int]:
    """The calls that a session relies on without holding them, and when that was looked up."""
    with ledger.db.read() as tx:
        now_ms = tx.now_ms()
        return index.borrowed_calls(tx, ledger.tenant), now_ms


def keep(
    ledger: Ledger, tx: Transaction, session_id: int, requests: Requests, lent: set[str], as_of_ms: int
) -> int:
    """Write what outlives the session, in the transaction that hides it. Return how many calls that is."""
    # A snapshot may still hold an approval that has since been used or denied.
    keyed = {ref for ref, _ in requests.keys.values()} | requests.approvals.keys()
    recent_ms = as_of_ms - int(ledger.limits.retry_window_seconds * 1000)
    likenesses = index.likenesses(tx, session_id)
    kept: list[tuple[StoredEvent, int | None]] = []
    calls, reads = 0, set()
    shared = {row.ref for row in calls_in(ledger, tx, session_id, shared=True)}
    for row in calls_in(ledger, tx, session_id):
        if row.effect == "read" and not row.once and row.ref not in requests.approvals:
            reads.add(row.ref)
            continue
        likeness, reach = likenesses[row.ref]
        reaches = reach is not None and (row.state in ("running", "unknown") or row.updated_ms >= recent_ms)
        asked_for = reaches or row.ref in keyed or row.ref in lent
        if _is_needed(ledger, tx, row, asked_for=asked_for) if row.ref in shared else asked_for:
            calls += 1
            # A millisecond older, so that a copy restored with its result speaks for the call again.
            kept += [(event, row.updated_ms - 1) for event in _retold(row, requests, likeness, reach)]
    for name, (ref, request) in requests.keys.items():
        if ref not in reads:
            kept.append((KeyKept(ref=ref, tool="", request=request, key_digest=name), None))
    if kept:
        ledger.create(tx, SPENT_KEYS, Opened(format="openai-chat", tools=[], policy={}))
        writer = ledger.writer(tx, cast(SessionRow, ledger.named(tx, SPENT_KEYS)).id, SPENT_KEYS)
        for event, at_ms in kept:
            writer.append(event, at_ms=at_ms)
        writer.finish()
    return calls


def _is_needed(ledger: Ledger, tx: Transaction, row: CallRow, *, asked_for: bool) -> bool:
    others = [other for other in copies_of(ledger, tx, row.ref) if other.session != row.session]
    if not others:
        return asked_for
    if any(other.state == "completed" and other.attempt >= row.attempt for other in others):
        return False
    # A fork made while the call was under way would otherwise never learn how it ended.
    return all(knowledge(other) < knowledge(row) for other in others)


def _retold(row: CallRow, requests: Requests, likeness: bytes, reach: bytes | None) -> Iterator[StoredEvent]:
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
        approval=requests.approvals.get(row.ref),
    )
    if row.state in UNSTARTED:  # nobody can see its arguments any more
        yield Outcome(ref=row.ref, status="denied", output=_WITHDRAWN)
    else:
        yield from ending(row, _GONE)


def ending(row: CallRow, output: Output) -> Iterator[StoredEvent]:
    """The events that take a call just begun to the state of `row`."""
    if row.settled_by:
        by = cast(Settler, row.settled_by)
        yield Settled(ref=row.ref, happened=row.state == "completed", by=by, output=output)
    elif row.state in UNSTARTED:  # a grant does not leave its store
        yield ApprovalAsked(ref=row.ref)
    elif row.state == "suspended":
        yield Suspended(ref=row.ref)
    elif row.state not in ("running", "unknown"):
        yield Outcome(ref=row.ref, status=cast(Status, row.state), output=output)
    if row.state == "completed" and not row.undelivered:
        yield Delivered(refs=[row.ref])
