"""Beginning a call: act on the table's ruling, and write the intent or the answer."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec import structs

from counterfoil.calls import approval, hosted, wording
from counterfoil.calls.attempt import Attempt, Start, enclosing_keys
from counterfoil.calls.earlier import Lookups, Ruling, rule
from counterfoil.calls.outputs import prefixed, value_of
from counterfoil.calls.request import Asked, CallRequest, Result, result_of, sighted
from counterfoil.calls.settle import reconcile
from counterfoil.calls.state import CallRow, CallState, copy_in, intent_of, outcome_of
from counterfoil.calls.table import Action, State
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Answered, AskRef, Intent, Outcome, Output
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger

# Looks a request up among the session's messages. A `Result` is an answer that already stands.
# A request that has waited passes the ask that it was found to be, since a newer message may reuse its id.
FindAsked = Callable[[Writer, AskRef | None], Asked | Result | None]


class _Answer(NamedTuple):
    result: Result
    output: Output | None = None  # holds the value
    to_deliver: CallRow | None = None


def start_or_answer(
    ledger: Ledger,
    journal: Journal,
    request: CallRequest,
    find: FindAsked,
    awaited: AskRef | None,
    reconciled: set[str],
) -> Attempt | Ruling:
    """Start a call, answer it from the record, or return the ruling that `begin` must wait on or reconcile.

    This is why no effect is repeated blindly:

    1. A tool runs only from an `Attempt` that has a `Start`. This function alone makes one, and hands it
       over after the call's intent is committed and synced. So every effect has an intent, whatever crashes.
       A read has no effect and needs no sync, and an edit syncs before it touches a file.
    2. The intent names an owner, which lives until the attempt is released or its process dies. So anyone
       can tell a call that is still running from one that was cut off, though neither has an outcome.
    3. Looking for an earlier call and writing the intent are one transaction, which locks the session and
       each name by which another session could mean the same call. Of two rivals, the second sees the first.
    4. What to do about an earlier call is read from `table.py`. Asked for again under its identity, a
       write that finished is replayed, and one that is running is waited for. One that was cut off is
       reported as unknown under any identity, and starts again only once settled as not having happened.
    5. A call that needs an approval starts only with one that covers its arguments: see `approval.py`.
    """
    decided: Start | _Answer | Ruling
    owner = ledger.db.owners.claim()
    try:
        lookups = Lookups.of(ledger, journal, request)

        with journal.write(synced=request.needs_sync, locks=request.locks, prefetch=lookups.all) as writer:
            asked = find(writer, awaited)
            if isinstance(asked, Result):  # the session's messages already hold its answer
                decided = _Answer(asked)
            else:
                request = request.as_asked(asked)
                action, earlier, is_same_identity, _ = rule(ledger, writer, request, asked, lookups)
                announced = _announced(ledger, writer, request)
                if earlier is None or action is Action.RESUME:
                    decided = _start(writer, request, asked, earlier, announced, owner)
                elif action is Action.REPLAY:
                    decided = _replay(writer, request, asked, earlier, owner)
                elif action is Action.HOLD:
                    held = approval.hold(writer, request, asked, earlier.row.ref, is_same_identity)
                    decided = _Answer(held)
                elif action is Action.WAIT or (request.reconcile and earlier.row.ref not in reconciled):
                    decided = Ruling(action, earlier, ask=asked.ask if asked else None)
                else:
                    decided = _report_unknown(writer, request, asked, earlier, held=not is_same_identity)
                if announced and not isinstance(decided, Ruling):
                    _answered_for_the_hook(writer, announced, decided)

        if isinstance(decided, Start):
            return Attempt(ledger, journal, request, owner, decided)
        if isinstance(decided, _Answer):
            return Attempt(ledger, journal, request, owner, _with_value(ledger, decided), decided.to_deliver)
        ledger.db.owners.release(owner)
        return decided
    except BaseException:
        ledger.db.owners.release(owner)
        raise


def _start(
    writer: Writer,
    request: CallRequest,
    asked: Asked | None,
    earlier: CallState | None,
    announced: CallRow | None,
    owner: int,
) -> Start | _Answer:
    """Write the intent. A call that asked for an approval, and that the table resumes, has been granted."""
    last = intent_of(writer.tx, earlier.row) if earlier else None
    granted = last.approval if last else None
    if announced and not granted:
        intent = request.intent(asked, owner, announced.ref, announced.attempt)
    else:
        intent = request.intent(asked, owner, *((last.ref, last.attempt + 1) if last else ()))
    if last and request.id == last.ref and not asked:  # asked for by its key, it keeps its first identity
        intent = structs.replace(intent, id=last.id, request=last.request, id_digests=[])
    if announced:  # it is still that host which will hand the result to the model
        intent = structs.replace(intent, process=intent_of(writer.tx, announced).process)
    if last and granted and granted != request.given_digest:
        unstarted = structs.replace(intent, owner=None, approval=granted, arguments=last.arguments)
        return _Answer(_deny(writer, request, unstarted, "arguments_changed", wording.CHANGED))
    if request.approval and not granted:
        unstarted = intent if last else structs.replace(intent, attempt=0)
        return _Answer(approval.ask(writer, request, asked, unstarted))
    if granted:
        intent = structs.replace(intent, approval=granted)
    writer.append(intent)
    return Start(intent, writer.now_ms, bool(asked and asked.is_told_unknown))


def _announced(ledger: Ledger, writer: Writer, request: CallRequest) -> CallRow | None:
    """A hook's record of this very call, which a gateway takes over. It knows the tool better."""
    ref = request.sighted and request.sighted.announced
    row = copy_in(ledger, writer.tx, ref, writer.journal.id) if ref else None
    return row if row and row.state == "running" and hosted.is_hosted(row.owner) else None


def _answered_for_the_hook(writer: Writer, announced: CallRow, decided: Start | _Answer) -> None:
    """Unless it was taken over, the hook's record ends here."""
    ref, code = (
        (decided.intent.ref, None)
        if isinstance(decided, Start)
        else (decided.result.key, decided.result.code)
    )
    if ref != announced.ref:
        text = wording.not_run(f"it was answered from the identical call {ref}.")
        writer.append(
            Outcome(ref=announced.ref, status="denied", output=Output(text=text, code=code or "replayed"))
        )


@dataclass
class AwaitedAsk:
    """The ask that a request was found to be, for a caller who waits between its own calls of `begin`."""

    ask: AskRef | None = None


def pauses() -> Iterator[float]:
    """Seconds to wait between looks at a call that someone else is running."""
    seconds = 0.002
    while True:
        yield seconds
        seconds = min(seconds * 2, 0.05)


def begin(
    ledger: Ledger,
    journal: Journal,
    request: CallRequest,
    find: FindAsked,
    *,
    wait: bool,
    place: AwaitedAsk | None,
) -> Attempt | None:
    """Ask until the call starts or is answered. None means that it would have had to `wait`."""
    if seen := sighted.get():  # a host's messages reach its session afterwards, so none has asked for this
        request.sighted, find = seen, lambda *_: None
    reconciled: set[str] = set()
    waiting, place = pauses(), place or AwaitedAsk()
    while True:
        match step := start_or_answer(ledger, journal, request, find, place.ask, reconciled):
            case Attempt():  # not `isinstance`, at whose return an interrupt could strand the attempt here
                return step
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


def _report_unknown(
    writer: Writer, request: CallRequest, asked: Asked | None, earlier: CallState, held: bool
) -> _Answer:
    ref = earlier.row.ref
    writer.append(request.referral(asked, ref, "unknown", held, []))
    output = unknown_output(writer, request, earlier, held=held)
    return _Answer(result_of(request.id, ref, "unknown", output))


def unknown_output(writer: Writer, request: CallRequest, earlier: CallState, *, held: bool) -> Output:
    row, tool, advice = earlier.row, request.tool, request.advice
    if held and earlier.state in (State.RUNNING, State.ABANDONED):  # a host would not wait for its end
        return Output(text=wording.still_running(row.ref, tool), code="held_back")
    if held:
        text = wording.held_back(row.ref, tool, writer.now_ms - row.updated_ms, advice)
        return Output(text=text, code="held_back")
    if row.state == "unknown":  # its own outcome gives the cause
        return outcome_of(writer.tx, row)[1]
    return Output(
        text=wording.unknown(row.ref, tool, None, advice) if row.writes else wording.interrupted(tool)
    )


def _replay(
    writer: Writer, request: CallRequest, asked: Asked | None, earlier: CallState, owner: int
) -> _Answer:
    row = earlier.row
    status, output = outcome_of(writer.tx, row)
    writer.append(request.referral(asked, row.ref, status, False, output.handles()))
    # The view keeps an answered call as it first ended, and `text` is what the view shows.
    is_as_it_was = row.state == "denied" or (asked and asked.is_answered)
    notice = None if is_as_it_was else wording.replayed(writer.now_ms - row.updated_ms)
    shown = prefixed(output, notice) if notice else output
    if asked and not asked.is_answered:
        writer.append(Answered(ask=asked.ask, ref=row.ref, status=status, output=shown))
    delivers = earlier.state is State.DECLINED or (bool(row.undelivered) and not asked)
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


def refuse(writer: Writer, request: CallRequest, asked: Asked | None, code: str, reason: str) -> Result:
    """Record that a call which has not started never will."""
    return _deny(writer, request, request.intent(asked, owner=None), code, reason)


def _deny(writer: Writer, request: CallRequest, intent: Intent, code: str, reason: str) -> Result:
    output = Output(text=wording.not_run(reason), code=code)
    writer.append(intent)
    writer.append(Outcome(ref=intent.ref, status="denied", output=output))
    return result_of(request.id, intent.ref, "failed", output, _value=output.text)
