"""Beginning a call: intent first, and only where the table allows it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from counterfoil.errors import CounterfoilError
from counterfoil.ledger import wording
from counterfoil.ledger.attempts import Attempt, Start, enclosing_keys
from counterfoil.ledger.events import Answered, AskRef, Outcome, Output
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.outputs import prefixed, value_of
from counterfoil.ledger.precedents import Ruling, rule
from counterfoil.ledger.requests import Asked, Request, Result, result_of
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.settling import reconcile
from counterfoil.ledger.standing import CallRow, Standing, outcome_of
from counterfoil.ledger.table import Action, State

# Looks a request up among the session's messages. A `Result` is an answer that already stands.
# A request that has waited passes the ask that it was found to be, since a newer message may reuse its id.
FindAsked = Callable[[Writer, AskRef | None], Asked | Result | None]


class _Answer(NamedTuple):
    result: Result
    output: Output | None = None  # holds the value
    to_deliver: CallRow | None = None


@dataclass
class Place:
    """The ask that a request was found to be, for a caller who waits between its own calls of `begin`."""

    ask: AskRef | None = None


def pauses() -> Iterator[float]:
    """Seconds to wait between looks at a call that someone else is running."""
    seconds = 0.002
    while True:
        yield seconds
        seconds = min(seconds * 2, 0.05)


def begin(
    ledger: Ledger, journal: Journal, request: Request, find: FindAsked, *, wait: bool, place: Place | None
) -> Attempt | None:
    reconciled: set[str] = set()
    waiting, place = pauses(), place or Place()
    while isinstance(step := _step(ledger, journal, request, find, place.ask, reconciled), Ruling):
        assert step.earlier
        place.ask = step.ask
        if step.action is Action.UNKNOWN and request.reconcile:
            reconciled.add(step.earlier.row.ref)
            reconcile(ledger, step.earlier, request.reconcile, request.inline_chars)
        elif step.earlier.row.ref in enclosing_keys():
            raise CounterfoilError(
                "reentrant_call", f"{request.tool} asked for itself and would wait for ever. Use another key."
            )
        elif wait:
            time.sleep(next(waiting))
        else:
            return None
    return step


def _step(
    ledger: Ledger,
    journal: Journal,
    request: Request,
    find: FindAsked,
    awaited: AskRef | None,
    reconciled: set[str],
) -> Attempt | Ruling:
    """Start or answer the call in one transaction, or return the ruling that must be dealt with first."""
    owner = ledger.db.owners.claim()
    try:
        # A read can be repeated, so a power loss may take its intent.
        decided = ledger.deliveries.along_with(
            journal,
            lambda writer: _decide(ledger, writer, request, find(writer, awaited), owner, reconciled),
            synced=request.effect != "read" and not request.syncs_first,
        )
    except BaseException:
        ledger.db.owners.release(owner)
        raise
    if isinstance(decided, Ruling):
        ledger.db.owners.release(owner)
        return decided
    if isinstance(decided, Start):
        return Attempt(ledger, journal, request, owner, decided)
    return Attempt(ledger, journal, request, owner, _with_value(ledger, decided), decided.to_deliver)


def _decide(
    ledger: Ledger,
    writer: Writer,
    request: Request,
    asked: Asked | Result | None,
    owner: int,
    reconciled: set[str],
) -> Start | _Answer | Ruling:
    if isinstance(asked, Result):
        return _Answer(asked)
    ruling = rule(ledger, writer, request, asked)
    action, earlier = ruling.action, ruling.earlier
    if earlier is None or action is Action.RESUME:
        again = (earlier.row.ref, earlier.row.attempt + 1) if earlier else ()
        intent = request.intent(asked, owner, *again)
        writer.append(intent)
        return Start(intent, writer.now_ms, is_told_unknown=bool(asked and asked.is_told_unknown))
    if action is Action.REPLAY:
        return _replay(writer, request, asked, earlier, owner)
    if action is Action.WAIT or (request.reconcile and earlier.row.ref not in reconciled):
        return ruling._replace(ask=asked.ask if asked else None)
    return _report_unknown(writer, request, asked, earlier, held=not ruling.is_same_identity)


def _report_unknown(
    writer: Writer, request: Request, asked: Asked | None, earlier: Standing, held: bool
) -> _Answer:
    ref = earlier.row.ref
    writer.append(request.referral(asked, ref, "unknown", held, []))
    output = unknown_output(writer, request.tool, earlier, held=held)
    return _Answer(result_of(request.id, ref, "unknown", output))


def unknown_output(writer: Writer, tool: str, earlier: Standing, *, held: bool) -> Output:
    row = earlier.row
    if held:
        return Output(text=wording.held_back(row.ref, tool, writer.now_ms - row.updated_ms), code="held_back")
    if row.state == "unknown":  # its own outcome gives the cause
        return outcome_of(writer.tx, row)[1]
    return Output(text=wording.unknown(row.ref, tool) if row.writes else wording.interrupted(tool))


def _replay(writer: Writer, request: Request, asked: Asked | None, earlier: Standing, owner: int) -> _Answer:
    row = earlier.row
    status, output = outcome_of(writer.tx, row)
    writer.append(request.referral(asked, row.ref, status, False, output.handles()))
    # The view keeps an answered call as it first ended, and `text` is what the view shows.
    is_as_it_was = earlier.state is State.DENIED or (asked and asked.is_answered)
    notice = None if is_as_it_was else wording.replayed(writer.now_ms - row.updated_ms)
    shown = prefixed(output, notice) if notice else output
    if asked and not asked.is_answered:
        writer.append(Answered(ask=asked.ask, ref=row.ref, status=status, output=shown))
    delivers = bool(row.undelivered) and not asked
    if delivers and earlier.state is State.UNDELIVERED:
        # With a living owner it is given to nobody else. If that owner dies first, it is given again.
        writer.tx.run("UPDATE calls SET owner = ? WHERE ref = ? AND session = ?", owner, row.ref, row.session)
    result = result_of(request.id, row.ref, status, shown, replayed=True, notice=notice)
    return _Answer(result, output, row if delivers else None)


def _with_value(ledger: Ledger, answer: _Answer) -> Result:
    if answer.output is None:
        return answer.result
    try:
        return replace(answer.result, _value=value_of(ledger.catalog, answer.output))
    except CounterfoilError as missing:  # the effect is still done, and must not be repeated
        return replace(answer.result, _missing=missing)


def refuse(writer: Writer, request: Request, asked: Asked | None, code: str, reason: str) -> Result:
    """Record that a call which has not started never will."""
    intent = request.intent(asked, owner=None)
    output = Output(text=wording.not_run(reason), code=code)
    writer.append(intent)
    writer.append(Outcome(ref=intent.ref, status="denied", output=output))
    return result_of(request.id, intent.ref, "failed", output, _value=output.text)
