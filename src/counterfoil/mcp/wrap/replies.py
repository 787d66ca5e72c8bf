"""Replies to `tools/call` that the gateway makes from the record. Each is a response without its id."""

import re
from collections.abc import Callable
from typing import Any

from counterfoil import CounterfoilError, Result
from counterfoil.mcp.builtin_tools import RECALL, RESOLVE_CALL
from counterfoil.mcp.protocol.results import Json, outcome_of, text_block, tool_result, with_outcome
from counterfoil.mcp.wrap.large_results import blocks_of
from counterfoil.outcomes import Status, action, envelope
from counterfoil.values import strict

_NOTICE = "counterfoil/notice"
_OWN_CLAIM = re.compile(rf"then say so with {RESOLVE_CALL}\(.*?\) if you have that tool\. Otherwise")


def carrying(result: Any) -> Json:
    return {"jsonrpc": "2.0", "result": result}


def marked(result: Json, next_action: Json | None = None, **data: Any) -> Json:
    """The result with `data` in its envelope. One that it has already, as from `serve`, is added to."""
    outcome = outcome_of(result) or envelope("failed" if result.get("isError") is True else "completed")
    more = {"data": outcome["data"] | data, "next_action": next_action or outcome.get("next_action")}
    return with_outcome(result, outcome | more)


def with_notice(result: Json, notice: str) -> Json:
    return {**result, "content": [text_block(notice), *blocks_of(result)]}


def _also_structured(result: Json, notice: str) -> Json:
    """Some hosts show a model only the structured content."""
    structured = result.get("structuredContent")
    if not isinstance(structured, dict):
        return result
    notices = f"{structured[_NOTICE]}\n{notice}" if _NOTICE in structured else notice
    return {**result, "structuredContent": {_NOTICE: None} | structured | {_NOTICE: notices}}


def unstored(result: Json, call: str) -> Json:
    """The client gets the only copy, however large."""
    notice = "[Counterfoil could not store this result, so it cannot be recalled. Here is all of it.]"
    status: Status = "failed" if result.get("isError") is True else "completed_with_issues"
    return with_outcome(with_notice(result, notice), envelope(status, code="not_stored", call=call))


def unknown(result: Result, name_of: Callable[[str], str | None], *, is_repeatable: bool) -> Json:
    resolve_call = name_of(RESOLVE_CALL)
    if resolve_call:
        text = result.text.replace(f" {RESOLVE_CALL}(", f" {resolve_call}(")
    else:
        text = _OWN_CLAIM.sub("and", result.text)
    if f" {RECALL}(handle=" in text:
        text = text.replace(f" {RECALL}(handle=", f" {name_of(RECALL) or RECALL}(handle=")
    outcome = envelope(
        "unknown",
        code=result.code or ("interrupted" if is_repeatable else "outcome_unknown"),
        retryable=is_repeatable,
        next_action=action(resolve_call, call=result.key) if resolve_call and not is_repeatable else None,
        call=result.key,
    )
    return carrying(tool_result(text, outcome))


def awaiting(result: Result) -> Json:
    """It does not wait for the person: hosts give up on a call long before people answer."""
    outcome = envelope("awaiting_approval", code=result.code, retryable=True, call=result.key)
    return carrying(tool_result(result.text, outcome))


def replayed(result: Result, *, is_keyed: bool, is_for_code: bool) -> Json:
    """A program that sent a key expects a replay, and gets the very data that it would have got at first.

    So does a model's script, which finds each block where it was, and the notice after them.
    """
    data: Json = {"call": result.key, "replayed": True}
    try:
        reply, code = strict(result.value), result.code
    except CounterfoilError as missing:
        reply, code = None, missing.code
    if isinstance(reply, dict) and "jsonrpc" in reply and result.notice:
        if isinstance(first := reply.get("result"), dict) and is_for_code:
            return carrying(
                marked(first | {"content": [*blocks_of(first), text_block(result.notice)]}, **data)
            )
        if isinstance(reply.get("result"), dict):
            told = marked(with_notice(reply["result"], result.notice), **data)
            return carrying(told if is_keyed else _also_structured(told, result.notice))
        if isinstance(error := reply.get("error"), dict):
            return reply | {"error": error | {"message": f"{result.notice}\n{error.get('message')}"}}
    # No reply of the server's is at hand: someone settled or denied the call, or its result has gone.
    status: Status = "denied" if code == "denied" else result.status
    if code and status == "completed":
        status = "completed_with_issues"
    text = result.text
    if code == "not_stored":  # all that was kept of it may be a stub whose handle never worked
        text = f"{result.notice}\nThe call {result.status}, but its result could not be stored."
    return carrying(tool_result(text, envelope(status, code=code, handle=result.handle, **data)))


def with_warning(result: Json, warning: str) -> Json:
    return _also_structured(marked({**result, "content": [*blocks_of(result), text_block(warning)]}), warning)
