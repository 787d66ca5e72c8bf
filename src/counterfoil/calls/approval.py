"""Calls that wait for a person: asking for an approval, deciding it, and pausing a run meanwhile.

This is why what runs is exactly what was approved, once:

1. Asking is an intent with no owner, which holds the arguments and their digest. They are what the approver
   sees, and no later request changes them.
2. From then on the call's own state holds it, and not the policy. Only `decide` ends the wait, and it looks
   and writes under the call's lock, so of two rivals the second finds it decided.
3. A grant is a state of that one call, which its start uses up like any other's. Each attempt carries the
   digest on, and one with other arguments is denied.
4. If it is cut off, no model's claim can make it run again: see `settle.py`.
"""

from collections.abc import Sequence
from typing import cast

from msgspec import structs

from counterfoil import observer
from counterfoil.calls import wording
from counterfoil.calls.events import ApprovalAsked, Decided
from counterfoil.calls.request import Asked, CallRequest, Result, is_scrubbed, result_of
from counterfoil.calls.state import (
    UNSTARTED,
    Call,
    CallState,
    copies_of,
    copy_in,
    describe,
    intent_of,
    is_ref,
    state_of,
)
from counterfoil.calls.table import State
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError, Suspend
from counterfoil.ledger import records
from counterfoil.ledger.events import Answered, Intent, Outcome, Output, Suspended
from counterfoil.ledger.journal import Writer
from counterfoil.ledger.sessions import Ledger

_LONGEST_NAME, _LONGEST_NOTE = 200, 10_000

# The first status that any of a pause's calls has gives its code and its advice.
_PAUSES = (
    ("awaiting_approval", "awaiting_approval", "Decide it with `store.approve`, and then resume the run."),
    ("unknown", "outcome_unknown", "Settle it with `store.resolve`, and then resume the run."),
    ("approved", "awaiting_approval", "Resume the run, with an agent that has that tool."),
    ("running", "calls_pending", "Another worker has it, and will go on with the run."),
    (None, "awaiting_approval", "Resume the run."),
)


def ask(writer: Writer, request: CallRequest, asked: Asked | None, intent: Intent) -> Result:
    writer.append(structs.replace(intent, owner=None, approval=request.given_digest))
    writer.append(ApprovalAsked(ref=intent.ref))
    return _awaiting(request, asked, intent.ref)


def hold(
    writer: Writer, request: CallRequest, asked: Asked | None, ref: str, is_same_identity: bool
) -> Result:
    """Nobody is asked twice. A second message that asks for the call is answered at once."""
    is_own = asked.ref == ref if asked else is_same_identity
    if not is_own:
        writer.append(request.referral(asked, ref, "failed", True, []))
    if is_own or not asked:
        return _awaiting(request, asked, ref)
    output = Output(text=wording.already_awaiting(ref, request.tool), code="not_run")
    writer.append(Answered(ask=asked.ask, ref=ref, status="failed", output=output))
    return result_of(request.id, ref, "failed", output)


def _awaiting(request: CallRequest, asked: Asked | None, ref: str) -> Result:
    text = wording.awaiting(ref, request.tool, is_followed_up=asked is not None)
    return result_of(request.id, ref, "awaiting_approval", Output(text=text, code="awaiting_approval"))


def check_decision(granted: object, by: object, note: object) -> None:
    if not isinstance(granted, bool):
        problem = f"`granted` is True or False, not {str(granted)[:40]!a}"
    elif by is not None and not (isinstance(by, str) and by.strip() and len(by) <= _LONGEST_NAME):
        problem = f"`by` is a name of 1 to {_LONGEST_NAME} characters"
    elif note is not None and not (isinstance(note, str) and len(note) <= _LONGEST_NOTE):
        problem = f"`note` is a text of at most {_LONGEST_NOTE:,} characters"
    else:
        return
    raise CounterfoilError("invalid_input", f"{problem}. Nothing was decided.")


def decide(ledger: Ledger, ref: str, *, granted: bool, by: str, note: str | None) -> Call:
    """Grant or deny every session's copy of a call."""
    with ledger.db.read() as tx:
        now = _undecided(ledger, tx, ref)
        copies = copies_of(ledger, tx, ref)
        if granted and is_scrubbed(intent_of(tx, now.row).arguments):
            raise CounterfoilError(
                "scrubbed",
                f"A scrub has changed the arguments of {ref}, so nobody can see what would run. Deny it.",
            )
    # The copy that speaks for the call goes first, so a kill part-way leaves it decided.
    for copy in sorted(copies, key=lambda row: row.session != now.row.session):
        is_first = copy.session == now.row.session
        try:
            with ledger.journal(copy.session, copy.session_name).write(locks=[ref.encode()]) as writer:
                if is_first:
                    _undecided(ledger, writer.tx, ref)
                row = copy_in(ledger, writer.tx, ref, copy.session)
                if not row or (row.state, row.attempt) != ("awaiting_approval", now.row.attempt):
                    continue
                if not granted:
                    output = Output(text=wording.not_approved(note), code="denied")
                    writer.append(Outcome(ref=ref, status="denied", output=output))
                untold = not granted and intent_of(writer.tx, row).ask is None
                writer.append(Decided(ref=ref, granted=granted, by=by, note=note or None, untold=untold))
                if is_first:
                    decided = describe(writer.tx, cast(CallState, state_of(ledger, writer.tx, ref)))
        except CounterfoilError as error:
            if is_first or error.code != "session_deleted":
                raise
    if active := observer.active:
        names = (decided.session, decided.tool, decided.id, ref)
        active.decided(
            observer.Request(*names, decided.arguments, decided.effect, decided.server), granted=granted
        )
    return decided


def _undecided(ledger: Ledger, tx: Transaction, ref: str) -> CallState:
    now = state_of(ledger, tx, ref) if is_ref(ref) else None
    if now is None:
        raise CounterfoilError(
            "not_found", f"There is no call {str(ref)[:80]!a}. `counterfoil approve` lists those that wait."
        )
    if now.state is State.AWAITING:
        return now
    call = describe(tx, now)
    if call.decided_by:
        what = "approved" if call.approved else "denied"
        raise CounterfoilError(
            "already_decided",
            f"The call {ref} was already {what} by {wording.one_line(call.decided_by, _LONGEST_NAME)}, "
            "and that stands. Nothing was changed.",
        )
    raise CounterfoilError(
        "not_awaiting_approval",
        f"The call {ref} is {now.status.replace('_', ' ')}, so there is nothing to approve or deny.",
    )


def withdraw(ledger: Ledger, call: CallState, output: Output) -> None:
    """Deny a call whose result nobody wants any more, unless it has started."""
    ref = call.row.ref
    with ledger.journal(call.row.session, call.row.session_name).write(locks=[ref.encode()]) as writer:
        if (now := state_of(ledger, writer.tx, ref)) and now.row.state in UNSTARTED:
            writer.append(Outcome(ref=ref, status="denied", output=output))


def behind(ledger: Ledger, tx: Transaction, now: CallState) -> list[CallState]:
    """The calls that were put before a person so that this one can go on: itself, or its sub-agent's."""
    if now.state in (State.AWAITING, State.APPROVED):
        return [now]
    if now.state is not State.SUSPENDED:
        return []
    refs = cast(Suspended, records.at(tx, now.row.session, cast(int, now.row.outcome)).event).refs
    return [inner for ref in refs if (inner := state_of(ledger, tx, ref))]


def is_blocked(ledger: Ledger, tx: Transaction, now: CallState) -> bool:
    """Whether a person has still to act on one of those."""
    return any(each.status in ("awaiting_approval", "unknown") for each in behind(ledger, tx, now))


def paused(calls: Sequence[Call]) -> Suspend:
    """What stops a run until these are decided or settled."""
    statuses = {call.status for call in calls}
    code, advice = next((code, advice) for status, code, advice in _PAUSES if status in (*statuses, None))
    names = (f"{wording.one_line(c.tool, 60)} ({c.key}) is {c.status.replace('_', ' ')}" for c in calls)
    pause = Suspend(f"The run is paused: {'; '.join(names)}. {advice}")
    pause.code, pause.calls = code, list(calls)
    return pause
