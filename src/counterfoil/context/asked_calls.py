"""Where messages meet calls: which call a request means, which may run, and answering the rest."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from counterfoil.calls import approval, begin, wording
from counterfoil.calls.outputs import prefixed
from counterfoil.calls.request import Asked, CallRequest, Result, mismatch, result_of
from counterfoil.calls.state import UNSTARTED, CallState, describe, intent_of, outcome_of, state_of
from counterfoil.calls.table import State
from counterfoil.context import postponed
from counterfoil.context.fold.rounds import Ask
from counterfoil.context.fold.timeline import Timeline
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Answered, Delivered, Outcome, Output, Status
from counterfoil.ledger.journal import Writer
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import digest, parsed_arguments

# Builds the request for a tool, its arguments and an id, under the session's policy.
MakeRequest = Callable[[str, dict[str, Any], str | None], CallRequest]

_SETTINGS = ("effect", "inline_chars", "once", "identity", "reconcile", "reads", "writes")
_IN_FLIGHT = {State.RUNNING: "running", State.SUSPENDED: "suspended"}


class AskedCalls:
    def __init__(self, ledger: Ledger, make_request: MakeRequest, *, pauses_at_unknown: bool) -> None:
        self._ledger, self._make_request, self._pauses_at_unknown = ledger, make_request, pauses_at_unknown

    def arguments(self, ask: Ask) -> dict[str, Any] | CounterfoilError:
        try:
            return parsed_arguments(ask.use.arguments, self._ledger.limits.json_depth)
        except CounterfoilError as invalid:
            return invalid

    def obstacle(self, ask: Ask, arguments: object = None) -> CounterfoilError | None:
        """Why it may never start, if it may not. `arguments` are its own, if they have been parsed."""
        if ask.called.cut_off:
            return CounterfoilError("cut_off", _why_cut_off(ask.called.cut_off))
        arguments = self.arguments(ask) if arguments is None else arguments
        return arguments if isinstance(arguments, CounterfoilError) else None

    def request(self, ask: Ask) -> CallRequest:
        arguments = self.arguments(ask)
        if isinstance(arguments, CounterfoilError):
            arguments = {"invalid_arguments": ask.use.arguments}
        request = self._make_request(ask.use.tool, arguments, ask.use.id)
        if not ask.called.tool:
            return request
        # What the policy does not set for the full name, it may have set for the bare one.
        bare, unnamed = self._make_request(ask.bare_tool, {}, None), self._make_request("", {}, None)
        unset = [name for name in _SETTINGS if getattr(request, name) == getattr(unnamed, name)]
        return replace(request, **{name: getattr(bare, name) for name in unset})

    def asked(self, timeline: Timeline, ask: Ask) -> Asked:
        siblings = frozenset(other.ref for other in timeline.round if other.ref and other is not ask)
        return Asked(
            ask=ask.at,
            ref=ask.ref,
            is_answered=ask.output is not None,
            is_told_unknown=ask.status == "unknown",
            siblings=siblings,
            from_code=ask.called.from_code,
            needs_approval=bool(ask.called.tool) and self._make_request(ask.use.tool, {}, None).approval,
        )

    def find(
        self, writer: Writer, request: CallRequest, at: tuple[int, int] | None = None
    ) -> Asked | Result | None:
        """The ask that a request answers, or the answer that stands for one that may never start."""
        if request.id is None:
            return None
        timeline = writer.folded(Timeline)
        asks = [ask for ask in timeline.latest.get(request.id, ()) if at in (None, ask.at)]
        if not asks and at is None:
            return None
        if not asks:
            raise CounterfoilError("stale_call", f"The model has moved on from the call {request.id}.")
        parsed = {ask: self.arguments(ask) for ask in asks}
        asks = [ask for ask in asks if _is_for(ask, parsed[ask], request)]
        if not asks:
            raise mismatch(f"The id {request.id!r}")
        ask = min(asks, key=lambda ask: (ask.output is not None, ask.ref is not None))
        if ask.output and ask.is_final and (ask.held_for or ask.output.code == "not_run"):
            status: Status = "unknown" if ask.status == "unknown" else "failed"
            ref = ask.held_for or ask.ref or request.id
            return result_of(request.id, ref, status, ask.output, replayed=True)
        if ask.ref is None and (invalid := self.obstacle(ask, parsed[ask])):
            return self.refuse(writer, ask, invalid.code, invalid.message)
        return self.asked(timeline, ask)

    def state_of(self, tx: Transaction, ask: Ask) -> CallState | None:
        ref = ask.ref or ask.held_for
        return state_of(self._ledger, tx, ref) if ref else None

    def status(self, tx: Transaction, ask: Ask) -> str:
        """For an ask with no answer yet: pending, invalid, or the status of a call that has not ended."""
        now = self.state_of(tx, ask)
        if now is None:
            return "invalid" if self.obstacle(ask) else "pending"
        if now.state is State.ABANDONED:
            return "unknown"
        if not ask.held_for and approval.behind(self._ledger, tx, now):
            return "awaiting_approval" if approval.is_blocked(self._ledger, tx, now) else now.status
        return now.status if now.state is State.INTERRUPTED or now.state in _IN_FLIGHT else "pending"

    def refuse(self, writer: Writer, ask: Ask, code: str, reason: str) -> Result:
        """Answer an ask that is not running as never to be run."""
        request = self.request(ask)
        if ask.ref is None:
            return begin.refuse(writer, request, self.asked(writer.folded(Timeline), ask), code, reason)
        output = Output(text=wording.not_run(reason), code=code)
        writer.append(Outcome(ref=ask.ref, status="denied", output=output))
        if ask.output is None:
            writer.append(Answered(ask=ask.at, ref=ask.ref, status="failed", output=output))
        return result_of(request.id, ask.ref, "failed", output, _value=output.text)

    def answer_all(self, writer: Writer) -> None:
        """Give every ask of the open round its answer, or refuse if one can still get a real one."""
        tx, timeline = writer.tx, writer.folded(Timeline)
        unanswered = [ask for ask in timeline.round if ask.output is None]
        waiting = [
            f"{ask.use.id} ({ask.use.tool}) is {state}"
            for ask in unanswered
            if (state := self._awaited(tx, ask))
        ]
        if waiting:
            raise CounterfoilError(
                "calls_pending",
                f"There is no view yet: {'; '.join(waiting)}. Run, deny or wait for each call first.",
            )
        self.pause_if_waiting(tx, timeline)
        for ask in unanswered:
            self.answer(writer, ask)
        for now in postponed.to_tell(self._ledger, tx, timeline):
            postponed.follow_up(writer, now, self.request_by_key(tx, now))

    def pause_if_waiting(self, tx: Transaction, timeline: Timeline) -> None:
        """A user who writes while a call waits for approval is answered. An unknown call pauses even then."""
        calls, may_postpone = [], postponed.user_has_spoken(timeline)
        for ask in timeline.round:
            if ask.output is None and (now := self.state_of(tx, ask)):
                if self._pauses_at(now):
                    calls.append(now)
                elif not ask.held_for and not (may_postpone and approval.is_blocked(self._ledger, tx, now)):
                    calls += approval.behind(self._ledger, tx, now)
        calls += filter(self._pauses_at, postponed.to_tell(self._ledger, tx, timeline))
        if calls:
            raise approval.paused([describe(tx, now) for now in {now.row.ref: now for now in calls}.values()])

    def pause_if_idle(self, tx: Transaction, timeline: Timeline) -> None:
        """A run that is resumed while calls are postponed asks the model only if there is news for it."""
        if any(line.is_notice for line in timeline.asides) or postponed.to_tell(self._ledger, tx, timeline):
            return
        later = (now for ref in timeline.postponed if (now := state_of(self._ledger, tx, ref)))
        if calls := [each for now in later for each in approval.behind(self._ledger, tx, now) or [now]]:
            raise approval.paused([describe(tx, each) for each in calls])

    def _pauses_at(self, now: CallState) -> bool:
        return self._pauses_at_unknown and now.status == "unknown"

    def _awaited(self, tx: Transaction, ask: Ask) -> str | None:
        now = self.state_of(tx, ask)
        if now is None:
            return None if self.obstacle(ask) else "pending"
        return None if ask.held_for or approval.behind(self._ledger, tx, now) else _IN_FLIGHT.get(now.state)

    def has_news(self, timeline: Timeline) -> bool:
        """Whether `answer_all` has something to tell of a postponed call."""
        if not timeline.postponed:
            return False
        with self._ledger.db.read() as tx:
            return bool(postponed.to_tell(self._ledger, tx, timeline))

    def has_work(self, timeline: Timeline) -> bool:
        """Whether a postponed call is now to be run, or told of."""
        if not timeline.postponed:
            return False
        with self._ledger.db.read() as tx:
            return any(postponed.unblocked(self._ledger, tx, timeline))

    def request_by_key(self, tx: Transaction, now: CallState) -> CallRequest:
        """A postponed call is asked for under its key, since a later message may have reused its id."""
        intent = intent_of(tx, now.row)
        request = self._make_request(intent.tool, intent.arguments, intent.ref)
        return replace(request, effect=intent.effect, once=intent.once, server=intent.server)

    def takes_in(self, writer: Writer, id: str, text: str) -> bool:
        """Deal with a result that the caller adds for a call that has waited. Return False for any other."""
        timeline = writer.folded(Timeline)
        asks = timeline.latest.get(id, ())
        ask = min(asks, key=lambda ask: ask.output is not None, default=None)
        ref = ask.ref if ask else id
        is_open, is_postponed = bool(ask and ask.output is None), ref in timeline.postponed
        if ref and wording.says_awaiting(text) and ref in text:  # the caller is passing on that `Result`
            if ask and is_open:
                self.answer(writer, ask)
            return True
        now = state_of(self._ledger, writer.tx, ref) if ref and (is_open or is_postponed) else None
        if now and (now.state is State.AWAITING or (is_postponed and now.row.state in UNSTARTED)):
            raise CounterfoilError(
                "awaiting_approval",
                f"The call {ref} needs an approval and has not run, so it has no result. Nothing was added. "
                "Run it with `call` or `run_pending` once it is approved, or deny it.",
            )
        return is_postponed  # its notice will come from the record

    def close(self, writer: Writer, saw: int) -> None:
        """The model has replied: only what waits for a person may yet start. What it saw is delivered."""
        timeline = writer.folded(Timeline)
        shown = [
            ask.ref for ask in timeline.round if ask.ref and ask.needs_delivery and ask.status == "completed"
        ]
        asides = [] if timeline.open.waits else timeline.asides
        shown += [aside.delivers for aside in asides if aside.delivers and aside.position <= saw]
        for ask in timeline.round:
            if ask.output is None:
                self.answer(writer, ask)
        if shown:
            writer.append(Delivered(refs=shown))

    def answer(self, writer: Writer, ask: Ask) -> None:
        now = self.state_of(writer.tx, ask)
        if now and not ask.held_for and approval.behind(self._ledger, writer.tx, now):
            postponed.postpone(writer, ask, now.row.ref)
            return
        if now is None or (now.state is State.SUSPENDED and not ask.held_for):
            if invalid := self.obstacle(ask):
                self.refuse(writer, ask, invalid.code, invalid.message)
            else:
                self.refuse(writer, ask, "skipped", "the conversation went on before this call was made.")
            return
        status, output = self._word_on(writer, ask, now)
        writer.append(Answered(ask=ask.at, ref=now.row.ref, status=status, output=output))

    def _word_on(self, writer: Writer, ask: Ask, now: CallState) -> tuple[Status, Output]:
        if now.state in (State.RUNNING, State.ABANDONED, State.INTERRUPTED):
            return "unknown", begin.unknown_output(writer, self.request(ask), now, held=bool(ask.held_for))
        if ask.held_for:
            return "failed", Output(text=wording.hold_lifted(now.row.ref), code="not_run")
        status, output = outcome_of(writer.tx, now.row)
        if now.state is State.UNDONE:
            return "failed", Output(text=output.text, code="not_run")
        if now.row.state == "denied":  # as a fork hears of it
            return status, output
        return status, prefixed(output, wording.replayed(writer.now_ms - now.row.updated_ms))


def _is_for(ask: Ask, arguments: dict[str, Any] | CounterfoilError, request: CallRequest) -> bool:
    if ask.request == request.digest:
        return True
    if request.tool not in (ask.use.tool, ask.bare_tool):
        return False
    if isinstance(arguments, CounterfoilError) or ask.called.cut_off:
        return True
    return digest(request.tool, arguments) == request.digest


def function_for(ask: Ask, functions: Mapping[str, Callable[..., Any]]) -> Callable[..., Any] | None:
    """A bare name serves every namespace, unless the caller tells that name's namespaces apart."""
    if ask.use.tool in functions or not ask.called.tool:
        return functions.get(ask.use.tool)
    is_told_apart = any(name.endswith(f".{ask.bare_tool}") for name in functions)
    return None if is_told_apart else functions.get(ask.bare_tool)


def _why_cut_off(stop: str) -> str:
    return (
        f"your reply was cut off ({stop}), so this call may be incomplete. If it is still needed, make it "
        "again, with fewer or shorter calls if the reply was too long."
    )
