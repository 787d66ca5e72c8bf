"""Calls that wait for a person while their conversation goes on.

The model is told that such a call waits, and that answer is never rewritten. The session runs the call once
it may, and tells the model how it ended in a notice.
"""

from collections.abc import Iterator

from counterfoil.calls import approval, begin, wording
from counterfoil.calls.events import FollowedUp, Postponed
from counterfoil.calls.request import CallRequest
from counterfoil.calls.state import CallState, outcome_of, state_of
from counterfoil.calls.table import State
from counterfoil.context.fold.rounds import Ask
from counterfoil.context.fold.timeline import Timeline
from counterfoil.db import Transaction
from counterfoil.ledger.events import Answered, Notice, Output
from counterfoil.ledger.journal import Writer
from counterfoil.ledger.sessions import Ledger

_ENDED = ("completed", "failed", "denied", "unknown")


def postpone(writer: Writer, ask: Ask, ref: str) -> None:
    output = Output(text=wording.awaiting(ref, ask.use.tool, is_followed_up=True), code="awaiting_approval")
    writer.append(Answered(ask=ask.at, ref=ref, status="failed", output=output))
    writer.append(Postponed(ref=ref))


def user_has_spoken(timeline: Timeline) -> bool:
    """Since the model's last reply."""
    said = (line for line in timeline.asides if not (line.is_notice or line.joined or line.is_left_out))
    return any(line.message.get("role") == "user" for line in said)


def unblocked(ledger: Ledger, tx: Transaction, timeline: Timeline) -> Iterator[CallState]:
    """Those that wait for a person no longer."""
    for ref in timeline.postponed:
        if (now := state_of(ledger, tx, ref)) and not approval.is_blocked(ledger, tx, now):
            yield now


def to_run(ledger: Ledger, tx: Transaction, timeline: Timeline) -> list[CallState]:
    """With those that others are running, and the unknown ones, which a `reconcile` function may settle."""
    free = unblocked(ledger, tx, timeline)
    return [
        now
        for now in free
        if (now.status == "unknown" or not _has_ended(now)) and not _is_asked_again(timeline, now)
    ]


def to_tell(ledger: Ledger, tx: Transaction, timeline: Timeline) -> list[CallState]:
    return [
        now for now in unblocked(ledger, tx, timeline) if _has_ended(now) or _is_asked_again(timeline, now)
    ]


def _has_ended(now: CallState) -> bool:
    """A repeatable call runs again after a kill. After a timeout the model decides, or it might not end."""
    return now.status in _ENDED or now.row.state == "unknown"


def follow_up(writer: Writer, now: CallState, request: CallRequest) -> None:
    ref, is_told = now.row.ref, _is_asked_again(writer.folded(Timeline), now)
    if not is_told:
        if now.state in (State.INTERRUPTED, State.ABANDONED):
            output = begin.unknown_output(writer, request, now, held=False)
        else:
            output = outcome_of(writer.tx, now.row)[1]
        text = wording.followed_up(ref, request.tool, now.status, output.text)
        writer.append(Notice(text=text, delivers=ref if now.status in ("completed", "failed") else None))
    writer.append(FollowedUp(ref=ref, unknown=now.status == "unknown" and not is_told))


def _is_asked_again(timeline: Timeline, now: CallState) -> bool:
    """A later message has taken the call over, and gets its outcome as any other's."""
    return any(ask.ref == now.row.ref and not ask.is_final for ask in timeline.round)
