"""Where a call stands now: its indexed row, and whether its owner still lives."""

import re
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, cast

from counterfoil.calls import hosted
from counterfoil.calls.events import Decided
from counterfoil.calls.table import State
from counterfoil.db import Transaction
from counterfoil.db.schema import IS_FOUND_BY_STATE
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import marks, records
from counterfoil.ledger.events import Effect, Intent, Outcome, Output, Settled, Status
from counterfoil.ledger.sessions import SPENT_KEYS, Ledger
from counterfoil.values import moment, random_name

# The statuses of a `Call`, and the stored states that each can come from.
_STORED_AS = {
    "awaiting_approval": ("awaiting_approval",),
    "approved": ("approved",),
    "running": ("running",),
    "suspended": ("suspended",),
    "completed": ("completed",),
    "failed": ("failed",),
    "interrupted": ("running", "unknown"),
    "unknown": ("running", "unknown"),
    "not_run": ("undone",),
    "denied": ("denied",),
}
UNSTARTED = ("awaiting_approval", "approved")  # the stored states on either side of a grant, in order
STOPPED = "interrupted"  # the code of an unknown outcome, where the person stopped the call
_REF = re.compile(r"call-[a-z0-9]{20}")


def new_ref() -> str:
    """A call's own name, which the public objects call its `key`.

    It starts with the time, to about 4 ms, so that new calls fall on the last page of each index.
    """
    return f"call-{(time.time_ns() >> 22) % 2**40:010x}{random_name(10)}"


def is_ref(name: object) -> bool:
    return isinstance(name, str) and _REF.fullmatch(name) is not None


@dataclass(frozen=True, kw_only=True)
class Call:
    """A tool call as it stood when it was looked up.

    `id` is the id under which it was asked for, which a provider may reuse. `key` is Counterfoil's own
    name for it: unique, the same on every attempt, and fit to pass downstream as an idempotency key.
    A pending call has none yet. An unknown call `waits` for the owner to settle it, unless the person
    stopped it, or it is known only from a host's log. So does one that is awaiting approval. Once that is
    decided, `approved` says how, `decided_by` who did it, and `note` why.
    """

    id: str
    key: str | None
    session: str
    tool: str
    arguments: dict[str, Any]
    effect: Effect
    status: str
    server: str | None = None
    attempt: int = 0
    started: datetime | None = None
    ended: datetime | None = None
    waits: bool = False
    approved: bool | None = None
    decided_by: str | None = None
    note: str | None = None


class CallRow(NamedTuple):
    ref: str
    session: int
    session_name: str
    state: str
    effect: Effect
    once: int
    attempt: int
    owner: int | None
    intent: int
    outcome: int | None
    settled_by: str | None
    undelivered: int
    told: int
    updated_ms: int

    @property
    def writes(self) -> bool:
        return self.effect == "write"


class CallState(NamedTuple):
    row: CallRow
    state: State

    @property
    def status(self) -> str:
        if self.state in (State.INTERRUPTED, State.ABANDONED):
            return "unknown" if self.row.writes else "interrupted"
        return "not_run" if self.state is State.UNDONE else self.row.state


# Not a join, which a planner that has no statistics starts with all of the tenant's sessions.
_NAME, _TENANT = (f"(SELECT {column} FROM sessions WHERE id = c.session)" for column in ("name", "tenant"))
_SELECT = f"""
    SELECT c.ref, c.session, {_NAME}, c.state, c.effect, c.once, c.attempt, c.owner, c.intent, c.outcome,
           c.settled_by, c.undelivered, c.told, c.updated_ms
    FROM calls c WHERE {_TENANT} = ? AND """


def _rows(ledger: Ledger, tx: Transaction, where: str, *parameters: Any) -> list[CallRow]:
    return [CallRow(*row) for row in tx.all(_SELECT + where, ledger.tenant, *parameters)]


def copies_of(ledger: Ledger, tx: Transaction, ref: str) -> list[CallRow]:
    """A call's row in each session that holds it."""
    return _rows(ledger, tx, "c.ref = ?", ref)


def copy_in(ledger: Ledger, tx: Transaction, ref: str, session_id: int) -> CallRow | None:
    return next(iter(_rows(ledger, tx, "c.ref = ? AND c.session = ?", ref, session_id)), None)


def calls_in(
    ledger: Ledger, tx: Transaction, session_id: int, *, unended: bool = False, shared: bool = False
) -> list[CallRow]:
    """A session's calls in order, or only those with no known end, or that another session holds too."""
    where = "c.session = ?"
    if unended:
        where += " AND c.state IN ('running', 'unknown')"
    if shared:
        where += " AND EXISTS (SELECT 1 FROM calls o WHERE o.ref = c.ref AND o.session <> c.session)"
    return _rows(ledger, tx, f"{where} ORDER BY c.intent", session_id)


def state_of(ledger: Ledger, tx: Transaction, ref: str) -> CallState | None:
    """Forks and keys put one call in several sessions. The copy that knows most speaks for it."""

    def best() -> CallRow | None:
        copies = copies_of(ledger, tx, ref)
        return max(copies, key=lambda row: (knowledge(row), -row.session), default=None)

    row = best()
    while row is not None:
        needs_owner = row.state in ("running", "unknown") or row.undelivered
        lives = bool(needs_owner) and owner_lives(ledger, tx, row)
        # An owner records its outcome and then lets go, so one that has gone may just have finished.
        if lives or not needs_owner or (again := best()) == row:
            return CallState(row, _state(row, lives))
        row = again
    return None


def owner_lives(ledger: Ledger, tx: Transaction, row: CallRow) -> bool:
    if hosted.is_hosted(row.owner):
        return hosted.goes_on(records.at(tx, row.session, row.intent), row.state, tx.now_ms())
    return row.owner is not None and ledger.db.owners.lives(tx, row.owner)


def knowledge(row: CallRow) -> tuple[int, bool, bool, bool, int, bool, int]:
    has_ended, completed = row.state not in ("running", "unknown"), row.state == "completed"
    has_result = completed and row.session_name != SPENT_KEYS
    stage = UNSTARTED.index(row.state) if row.state in UNSTARTED else len(UNSTARTED)
    return row.attempt, completed, has_result, has_ended, stage, not row.undelivered, row.updated_ms


def _state(row: CallRow, owner_lives: bool) -> State:
    match row.state:
        case "running" if owner_lives and not row.told:
            return State.RUNNING
        case "running" | "unknown":
            return State.ABANDONED if owner_lives else State.INTERRUPTED
        case "completed":
            return State.UNDELIVERED if row.undelivered and not owner_lives else State.COMPLETED
        case "awaiting_approval":
            return State.AWAITING
        case "denied" if row.undelivered:
            return State.DECLINED
        case other:
            return State[other.upper()]


def intent_of(tx: Transaction, row: CallRow) -> Intent:
    return cast(Intent, records.at(tx, row.session, row.intent).event)


def outcome_of(tx: Transaction, row: CallRow) -> tuple[Status, Output]:
    """For a call that has ended."""
    event = cast(Outcome | Settled, records.at(tx, row.session, cast(int, row.outcome)).event)
    return "completed" if row.state == "completed" else "failed", event.output


def describe(tx: Transaction, found: CallState, copy: CallRow | None = None) -> Call:
    """As the session of `copy` asked for it, if that is not the one whose copy speaks for the call."""
    row, copy = found.row, copy or found.row
    _, started_ms, event = records.at(tx, copy.session, copy.intent)
    intent = cast(Intent, event)
    is_unknown = found.status == "unknown" and bool(intent.likeness) and not was_stopped(tx, row)
    decided = _decision(tx, row) if intent.approval and found.state is not State.AWAITING else None
    return Call(
        id=intent.id or row.ref,
        key=row.ref,
        session=copy.session_name,
        tool=intent.tool,
        arguments=intent.arguments,
        effect=row.effect,
        status=found.status,
        server=intent.server,
        attempt=row.attempt,
        started=moment(started_ms),
        ended=None if row.outcome is None else moment(row.updated_ms),
        waits=is_unknown or found.state is State.AWAITING,
        approved=decided.granted if decided else None,
        decided_by=decided.by if decided else None,
        note=decided.note if decided else None,
    )


def _decision(tx: Transaction, row: CallRow) -> Decided | None:
    """A call may have run in another session than that in which it was approved."""
    sql = f"""SELECT c.session FROM calls c WHERE c.ref = ?
        AND {_TENANT} = (SELECT tenant FROM sessions WHERE id = ?) ORDER BY c.session"""
    for (session_id,) in tx.all(sql, row.ref, row.session):
        if record := marks.record(tx, session_id, Decided.kind, row.ref):
            return cast(Decided, record.event)
    return None


def was_stopped(tx: Transaction, row: CallRow) -> bool:
    """By the person."""
    return row.state == "unknown" and outcome_of(tx, row)[1].code == STOPPED


def list_calls(
    ledger: Ledger, status: str | None, session_id: int | None, ref: str | None = None, *, waits: bool = False
) -> list[Call]:
    """`waits` passes over the unknown calls that came from logs, which nobody settles and so pile up."""
    if status is not None and status not in _STORED_AS:
        raise CounterfoilError(
            "bad_status",
            f"A recorded call's status is one of {', '.join(_STORED_AS)}, and not {status!r}. "
            "`session.pending()` lists the calls that have not started.",
        )
    states = parameters = _STORED_AS[status] if status else ()
    in_state = f"state IN ({', '.join('?' * len(states))})" if states else "1 = 1"
    if status not in (None, "completed"):
        in_state += f" AND {IS_FOUND_BY_STATE}"
        if session_id is not None:  # as a subquery, or SQLite reads all of the session's calls
            in_state = f"c.ref IN (SELECT ref FROM calls WHERE {in_state} AND session = {session_id:d})"
    conditions = [in_state]
    if status in ("running", "interrupted", "unknown"):
        # Not `= 1`, which would lead to an index that holds every `once` call that was ever made.
        conditions.append("c.watched > 0 AND length(c.likeness) > 0" if waits else "c.watched > 0")
    if session_id is not None:
        conditions.append(f"c.session = {session_id:d}")
    elif ref is None:  # of deleted sessions' calls, only those that wait to be settled
        conditions.append(f"({_NAME} <> '{SPENT_KEYS}' OR c.state = 'running')")
    if ref is not None:
        conditions.append("c.ref = ?")
        parameters += (ref if is_ref(ref) else "",)
    with ledger.db.read() as tx:
        found = _rows(ledger, tx, " AND ".join(conditions) + " ORDER BY c.session, c.intent", *parameters)
        calls: dict[str, Call] = {}  # a call that forks share is listed once, under its first session
        for row in found:
            if (
                row.ref not in calls
                and (now := state_of(ledger, tx, row.ref))
                and status in (None, now.status)
            ):
                calls[row.ref] = describe(tx, now, row)
        return list(calls.values())
