"""Where a call stands now: its indexed row, and whether its owner still lives."""

import re
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, cast

from counterfoil.artifacts.catalog import moment, random_name
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.events import Effect, Intent, Outcome, Output, Settled, Status
from counterfoil.ledger.sessions import REMNANTS, Ledger
from counterfoil.ledger.table import State

# The statuses of a `Call`, and the stored states that each can come from.
_STORED_AS = {
    "running": ("running",),
    "suspended": ("suspended",),
    "completed": ("completed",),
    "failed": ("failed",),
    "interrupted": ("running", "unknown"),
    "unknown": ("running", "unknown"),
    "not_run": ("undone",),
    "denied": ("denied",),
}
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
    A pending call has none yet.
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


class Standing(NamedTuple):
    row: CallRow
    state: State

    @property
    def status(self) -> str:
        if self.state in (State.INTERRUPTED, State.ABANDONED):
            return "unknown" if self.row.writes else "interrupted"
        return "not_run" if self.state is State.UNDONE else self.row.state


_SELECT = """
    SELECT c.ref, c.session, s.name, c.state, c.effect, c.once, c.attempt, c.owner, c.intent, c.outcome,
           c.settled_by, c.undelivered, c.told, c.updated_ms
    FROM calls c JOIN sessions s ON s.id = c.session WHERE s.tenant = ? AND """


def rows(ledger: Ledger, tx: Transaction, where: str, *parameters: Any) -> list[CallRow]:
    return [CallRow(*row) for row in tx.all(_SELECT + where, ledger.tenant, *parameters)]


def standing(ledger: Ledger, tx: Transaction, ref: str) -> Standing | None:
    """Forks and keys put one call in several sessions. The copy that knows most speaks for it."""

    def best() -> CallRow | None:
        copies = rows(ledger, tx, "c.ref = ?", ref)
        return max(copies, key=lambda row: (knowledge(row), -row.session), default=None)

    row = best()
    while row is not None:
        needs_owner = row.state in ("running", "unknown") or row.undelivered
        lives = bool(needs_owner and row.owner is not None and ledger.db.owners.lives(tx, row.owner))
        # An owner records its outcome and then lets go, so one that has gone may just have finished.
        if lives or not needs_owner or (again := best()) == row:
            return Standing(row, _state(row, lives))
        row = again
    return None


def knowledge(row: CallRow) -> tuple[int, bool, bool, bool, bool, int]:
    has_ended, completed = row.state not in ("running", "unknown"), row.state == "completed"
    has_result = completed and row.session_name != REMNANTS
    return row.attempt, completed, has_result, has_ended, not row.undelivered, row.updated_ms


def _state(row: CallRow, owner_lives: bool) -> State:
    match row.state:
        case "running" if owner_lives and not row.told:
            return State.RUNNING
        case "running" | "unknown":
            return State.ABANDONED if owner_lives else State.INTERRUPTED
        case "completed":
            return State.UNDELIVERED if row.undelivered and not owner_lives else State.COMPLETED
        case other:
            return State[other.upper()]


def intent_of(tx: Transaction, row: CallRow) -> Intent:
    return cast(Intent, records.at(tx, row.session, row.intent).event)


def outcome_of(tx: Transaction, row: CallRow) -> tuple[Status, Output]:
    """For a call that has ended."""
    event = cast(Outcome | Settled, records.at(tx, row.session, cast(int, row.outcome)).event)
    return "completed" if row.state == "completed" else "failed", event.output


def describe(tx: Transaction, found: Standing) -> Call:
    row = found.row
    _, started_ms, event = records.at(tx, row.session, row.intent)
    intent = cast(Intent, event)
    return Call(
        id=intent.id or row.ref,
        key=row.ref,
        session=row.session_name,
        tool=intent.tool,
        arguments=intent.arguments,
        effect=row.effect,
        status=found.status,
        server=intent.server,
        attempt=row.attempt,
        started=moment(started_ms),
        ended=None if row.outcome is None else moment(row.updated_ms),
    )


def list_calls(
    ledger: Ledger, status: str | None, session_id: int | None, ref: str | None = None
) -> list[Call]:
    if status is not None and status not in _STORED_AS:
        raise CounterfoilError(
            "bad_status",
            f"A recorded call's status is one of {', '.join(_STORED_AS)}, and not {status!r}. "
            "`session.pending()` lists the calls that have not started.",
        )
    states = parameters = _STORED_AS[status] if status else ()
    conditions = [f"c.state IN ({', '.join('?' * len(states))})"] if states else ["1 = 1"]
    if status in ("running", "interrupted", "unknown"):
        # As a subquery, so that only a small index is read, and not each session's calls in order.
        conditions.append("c.watched = 1 AND c.ref IN (SELECT ref FROM calls WHERE watched = 1)")
    if session_id is not None:
        conditions.append(f"c.session = {session_id:d}")
    elif ref is None:  # of deleted sessions' calls, only those that wait to be settled
        conditions.append(f"(s.name <> '{REMNANTS}' OR c.state = 'running')")
    if ref is not None:
        conditions.append("c.ref = ?")
        parameters += (ref if is_ref(ref) else "",)
    with ledger.db.read() as tx:
        found = rows(ledger, tx, " AND ".join(conditions) + " ORDER BY c.session, c.intent", *parameters)
        calls: dict[str, Call] = {}  # a call that forks share is listed once, under its first session
        for row in found:
            if (
                row.ref not in calls
                and (now := standing(ledger, tx, row.ref))
                and status in (None, now.status)
            ):
                here = now.row._replace(session=row.session, session_name=row.session_name, intent=row.intent)
                calls[row.ref] = describe(tx, Standing(here, now.state))
        return list(calls.values())
