"""The outcome envelope: what a program reads in `_meta`, beside the text that a model reads."""

from collections.abc import Sequence
from typing import Any, Literal

from counterfoil.errors import CounterfoilError
from counterfoil.values import valid_unicode

OUTCOME = "counterfoil/outcome"

Json = dict[str, Any]
Status = Literal[
    "completed",
    "completed_with_issues",
    "failed",
    "unknown",
    "needs_read",
    "conflict",
    "recovery_exhausted",
    "not_found",
    "denied",
    "invalid_input",
]

_STATUS_BY_CODE: dict[str, Status] = {
    "not_found": "not_found",
    "deleted": "not_found",
    "denied": "denied",
    "drift": "conflict",
    "still_running": "denied",
    **dict.fromkeys(("identity_mismatch", "invalid_arguments", "invalid_input"), "invalid_input"),
    **dict.fromkeys(("not_json", "not_unknown", "out_of_range", "query_too_costly"), "invalid_input"),
    **dict.fromkeys(("ambiguous_call", "too_deep", "too_large"), "invalid_input"),
}
# The same request may succeed later.
_PASSING_CODES = frozenset({"busy", "disk_full", "still_running"})


def envelope(
    status: Status,
    *,
    code: str | None = None,
    retryable: bool = False,
    next_action: Json | None = None,
    required_reads: Sequence[str] = (),
    **data: Any,
) -> Json:
    """Other keywords go in `data`, except those that are None."""
    return {
        "status": status,
        "code": code,
        "retryable": retryable,
        "next_action": next_action,
        "required_reads": list(required_reads),
        "data": {name: value for name, value in data.items() if value is not None},
    }


def action(tool: str, /, **arguments: Any) -> Json:
    return {"tool": tool, "arguments": arguments}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def tool_result(text: str, outcome: Json) -> Json:
    """A `tools/call` result in its wire form."""
    return {
        "content": [text_block(valid_unicode(str(text)))],
        "isError": outcome["status"] not in ("completed", "completed_with_issues"),
        "_meta": {OUTCOME: outcome},
    }


def with_outcome(result: Json, outcome: Json) -> Json:
    """Another's result with the envelope added, and the rest of its `_meta` kept."""
    return {**result, "_meta": {**meta_of(result), OUTCOME: outcome}}


def meta_of(holder: Any) -> Json:
    meta = holder.get("_meta") if isinstance(holder, dict) else None
    return meta if isinstance(meta, dict) else {}


def refusal(error: CounterfoilError) -> Json:
    code = error.code
    status = _STATUS_BY_CODE.get(code, "invalid_input" if code.startswith("bad_") else "failed")
    return tool_result(error.message, envelope(status, code=code, retryable=code in _PASSING_CODES))
