"""A model's call of a file tool, recorded like any other call of its session."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.attempts import current_call
from counterfoil.ledger.requests import Result, parsed_arguments
from counterfoil.values import strict, valid_unicode
from counterfoil.workspace import tools
from counterfoil.workspace.changes import DriftError
from counterfoil.workspace.replies import Refusal, Reply, reply_to
from counterfoil.workspace.session_files import SessionFiles

Arguments = Mapping[str, Any] | str | None


@dataclass(frozen=True)
class Caller:
    """`retried` answers from the receipt that a call has left, if it has left one."""

    files: SessionFiles
    dispatch: Callable[[tools.Arguments], Reply]
    retried: Callable[[str, bool], Reply | None]

    def call(self, tool: str, arguments: Arguments, id: str | None, key: str | None) -> Reply:
        try:
            # The sync of an edit's own intent makes the call's durable too. A check has no such intent.
            how = {"key": key, "effect": _effect(tool), "syncs_first": tool != "verify_edit"}
            attempt = self.files.begin(tool, arguments, id, wait=True, **how)
        except CounterfoilError as error:
            if isinstance(error, DriftError) and tool == "check_drift":
                return _fit_to_send(self.dispatch(tools.CheckDrift()))
            return _fit_to_send(reply_to(error))
        assert attempt
        with attempt:
            if attempt.result:
                return self._answered(attempt.result, is_keyed=bool(key))
            with attempt.current():
                reply = self.reply(tool, arguments, is_keyed=bool(key))
            end = attempt.fail if reply.is_error else attempt.complete
            result = end(reply.outcome, content=reply.text)
        return reply if result.code else replace(reply, text=result.text)

    def reply(self, tool: str, arguments: Arguments, *, is_keyed: bool = False) -> Reply:
        """Run the tool of the call that has begun."""
        call = current_call()
        try:
            # A call that was cut off may come again long after the window for retries has closed.
            reply = self.retried(call.key, is_keyed) if call.attempt > 1 and call.key else None
            reply = reply or self.dispatch(
                tools.parsed_call(tool, parsed_arguments(arguments, self.files.ledger.limits.json_depth))
            )
        except CounterfoilError as error:
            reply = reply_to(error)
        if reply.status == "denied":
            self.files.audit_refusal(tool, reply.code or reply.status)
        return _fit_to_send(reply)

    def _answered(self, result: Result, *, is_keyed: bool) -> Reply:
        try:
            if is_keyed and (reply := self.retried(result.key, True)):
                return _fit_to_send(reply)
            outcome = result.value
        except CounterfoilError as error:
            return _fit_to_send(reply_to(error))
        if not isinstance(outcome, dict) or "next_action" not in outcome:  # not answered by `call`
            if result.status == "completed":
                return Reply("completed", None, result.text, data={"replayed": True})
            return replace(reply_to(CounterfoilError(result.code or "failed", "")), text=result.text)
        again = {"applied": False, "prior_applied": True} if outcome["data"].get("applied") else {}
        return Reply(**{**outcome, "data": {**outcome["data"], **again, "replayed": True}}, text=result.text)


class Function:
    """A file tool for `Session.run_pending`, which has begun its call."""

    def __init__(self, caller: Caller, tool: str) -> None:
        self._caller, self._tool = caller, tool
        self.counterfoil_declared = {"effect": _effect(tool)}

    def __call__(self, /, **arguments: Any) -> str:
        reply = self._caller.reply(self._tool, arguments)
        if reply.is_error:
            raise Refusal(reply.status, reply.code or reply.status, reply.text)
        return reply.text


def _effect(tool: str) -> str:
    """An edit's receipt makes it safe to run again, so its outcome is never unknown."""
    return "read" if tool in tools.READING else "idempotent"


def _fit_to_send(reply: Reply) -> Reply:
    return Reply(**strict(reply.outcome), text=valid_unicode(reply.text))
