"""Replies to a model's calls of the file tools, as they are sent and as they are replayed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from counterfoil.calls.request import Result
from counterfoil.errors import CounterfoilError
from counterfoil.values import strict, valid_unicode
from counterfoil.workspace.replies import Refusal, Reply, reply_to
from counterfoil.workspace.tools import schemas


def effect_of(tool: str) -> str:
    """An edit's receipt makes it safe to run again, so its outcome is never unknown."""
    return "read" if tool in schemas.READING else "idempotent"


def fit_to_send(reply: Reply) -> Reply:
    return Reply(**strict(reply.outcome), text=valid_unicode(reply.text))


def replayed(result: Result) -> Reply:
    """The reply that a recorded result stands for."""
    outcome = result.value
    if not isinstance(outcome, dict) or "next_action" not in outcome:  # not answered by `Workspace.call`
        if result.status == "completed":
            return Reply("completed", None, result.text, data={"replayed": True})
        reply = reply_to(CounterfoilError(result.code or "failed", ""))
        return replace(reply, text=result.text, data={"call": result.key})
    again = {"applied": False, "prior_applied": True} if outcome["data"].get("applied") else {}
    return Reply(**{**outcome, "data": {**outcome["data"], **again, "replayed": True}}, text=result.text)


class Function:
    """A file tool for `Session.run_pending`, which has begun its call."""

    def __init__(self, tool: str, run: Callable[[str, dict[str, Any]], Reply]) -> None:
        self._tool, self._run = tool, run
        self.counterfoil_declared = {"effect": effect_of(tool)}

    def __call__(self, /, **arguments: Any) -> str:
        reply = self._run(self._tool, arguments)
        if reply.is_error:
            raise Refusal(reply.status, reply.code or reply.status, reply.text)
        return reply.text
