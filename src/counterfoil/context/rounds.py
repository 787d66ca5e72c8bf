"""Where messages meet calls: which call a request means, which may run, and answering the rest."""

from collections.abc import Callable
from typing import Any

from counterfoil.context.pieces import Ask
from counterfoil.context.timeline import Timeline
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import calls, wording
from counterfoil.ledger.events import Answered, Delivered, Outcome, Output, Status
from counterfoil.ledger.journal import Writer
from counterfoil.ledger.outputs import prefixed
from counterfoil.ledger.requests import Asked, Request, Result, mismatch, parsed_arguments, result_of
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.standing import Standing, outcome_of, standing
from counterfoil.ledger.table import State
from counterfoil.values import digest

# Builds the request for a tool, its arguments and an id, under the session's policy.
MakeRequest = Callable[[str, dict[str, Any], str | None], Request]

_IN_FLIGHT = {State.RUNNING: "running", State.SUSPENDED: "suspended"}


class Rounds:
    def __init__(self, ledger: Ledger, make_request: MakeRequest) -> None:
        self._ledger, self._make_request = ledger, make_request

    def arguments(self, ask: Ask) -> dict[str, Any] | CounterfoilError:
        try:
            return parsed_arguments(ask.wish.arguments, self._ledger.limits.json_depth)
        except CounterfoilError as invalid:
            return invalid

    def request(self, ask: Ask) -> Request:
        arguments = self.arguments(ask)
        if isinstance(arguments, CounterfoilError):
            arguments = {"invalid_arguments": ask.wish.arguments}
        return self._make_request(ask.wish.tool, arguments, ask.wish.id)

    def asked(self, timeline: Timeline, ask: Ask) -> Asked:
        siblings = frozenset(other.ref for other in timeline.round if other.ref and other is not ask)
        return Asked(
            ask=ask.at,
            ref=ask.ref,
            is_answered=ask.output is not None,
            is_told_unknown=ask.status == "unknown",
            siblings=siblings,
        )

    def find(
        self, writer: Writer, request: Request, at: tuple[int, int] | None = None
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
        if ask.ref is None and isinstance(invalid := parsed[ask], CounterfoilError):
            return self.refuse(writer, ask, invalid.code, invalid.message)
        return self.asked(timeline, ask)

    def standing(self, tx: Transaction, ask: Ask) -> Standing | None:
        ref = ask.ref or ask.held_for
        return standing(self._ledger, tx, ref) if ref else None

    def status(self, tx: Transaction, ask: Ask) -> str:
        """For an ask with no answer yet: pending, running, suspended, interrupted, unknown or invalid."""
        now = self.standing(tx, ask)
        if now is None:
            return "invalid" if isinstance(self.arguments(ask), CounterfoilError) else "pending"
        if now.state is State.ABANDONED:
            return "unknown"
        return now.status if now.state is State.INTERRUPTED or now.state in _IN_FLIGHT else "pending"

    def refuse(self, writer: Writer, ask: Ask, code: str, reason: str) -> Result:
        """Answer an ask that is not running as never to be run."""
        request = self.request(ask)
        if ask.ref is None:
            return calls.refuse(writer, request, self.asked(writer.folded(Timeline), ask), code, reason)
        output = Output(text=wording.not_run(reason), code=code)
        writer.append(Outcome(ref=ask.ref, status="denied", output=output))
        if ask.output is None:
            writer.append(Answered(ask=ask.at, ref=ask.ref, status="failed", output=output))
        return result_of(request.id, ask.ref, "failed", output, _value=output.text)

    def answer_all(self, writer: Writer) -> None:
        """Give every ask of the open round its answer, or refuse if one can still get a real one."""
        unanswered = [ask for ask in writer.folded(Timeline).round if ask.output is None]
        waiting = [
            f"{ask.wish.id} ({ask.wish.tool}) is {state}"
            for ask in unanswered
            if (state := self._awaited(writer.tx, ask))
        ]
        if waiting:
            raise CounterfoilError(
                "calls_pending",
                f"There is no view yet: {'; '.join(waiting)}. Run, deny or wait for each call first.",
            )
        for ask in unanswered:
            self.answer(writer, ask)

    def _awaited(self, tx: Transaction, ask: Ask) -> str | None:
        if now := self.standing(tx, ask):
            return None if ask.held_for else _IN_FLIGHT.get(now.state)
        return "pending" if self.status(tx, ask) == "pending" else None

    def close(self, writer: Writer, saw: int) -> None:
        """The model has replied: what is unanswered never starts, and what it was shown is delivered."""
        timeline = writer.folded(Timeline)
        shown = [
            ask.ref for ask in timeline.round if ask.ref and ask.needs_delivery and ask.status == "completed"
        ]
        shown += [aside.delivers for aside in timeline.asides if aside.delivers and aside.position <= saw]
        for ask in timeline.round:
            if ask.output is None:
                self.answer(writer, ask)
        if shown:
            writer.append(Delivered(refs=shown))

    def answer(self, writer: Writer, ask: Ask) -> None:
        now = self.standing(writer.tx, ask)
        if now is None or (now.state is State.SUSPENDED and not ask.held_for):
            invalid = self.arguments(ask)
            if isinstance(invalid, CounterfoilError):
                self.refuse(writer, ask, invalid.code, invalid.message)
            else:
                self.refuse(writer, ask, "skipped", "the conversation went on before this call was made.")
            return
        status, output = self._word_on(writer, ask, now)
        writer.append(Answered(ask=ask.at, ref=now.row.ref, status=status, output=output))

    def _word_on(self, writer: Writer, ask: Ask, now: Standing) -> tuple[Status, Output]:
        if now.state in (State.RUNNING, State.ABANDONED, State.INTERRUPTED):
            return "unknown", calls.unknown_output(writer, ask.wish.tool, now, held=bool(ask.held_for))
        if ask.held_for:
            return "failed", Output(text=wording.hold_lifted(now.row.ref), code="not_run")
        status, output = outcome_of(writer.tx, now.row)
        if now.state is State.UNDONE:
            return "failed", Output(text=output.text, code="not_run")
        return status, prefixed(output, wording.replayed(writer.now_ms - now.row.updated_ms))


def _is_for(ask: Ask, arguments: dict[str, Any] | CounterfoilError, request: Request) -> bool:
    if ask.request == request.digest:
        return True
    if isinstance(arguments, CounterfoilError):
        return ask.wish.tool == request.tool
    return digest(ask.wish.tool, arguments) == request.digest
