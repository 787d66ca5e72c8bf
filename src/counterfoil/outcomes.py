"""How a request ended, as an agent is told: the outcome envelope, and the words for a refusal."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from counterfoil.errors import CounterfoilError

Status = Literal[
    "completed",
    "completed_with_issues",
    "failed",
    "unknown",
    "awaiting_approval",
    "needs_read",
    "conflict",
    "recovery_exhausted",
    "not_found",
    "denied",
    "invalid_input",
]

_STATUS_BY_CODE: dict[str, Status] = {
    "drift": "conflict",
    "awaiting_approval": "awaiting_approval",
    **dict.fromkeys(("not_found", "deleted"), "not_found"),
    **dict.fromkeys(("denied", "still_running"), "denied"),
    **dict.fromkeys(("ambiguous_call", "copied_stub", "identity_mismatch", "not_unknown"), "invalid_input"),
    **dict.fromkeys(("not_json", "out_of_range", "query_too_costly"), "invalid_input"),
}
_INVALID_PREFIXES = ("bad_", "invalid_", "too_")
_PASSING_CODES = (
    "awaiting_approval",
    "backend_unavailable",
    "busy",
    "disk_full",
    "io_error",
    "still_running",
    "unavailable",
)

_RETRY = "Retry later, or tell its owner."
_STORE_TROUBLE = {
    "backend_unavailable": f"cannot reach its artifact backend. {_RETRY}",
    "busy": f"stayed locked by another process. {_RETRY}",
    "closed": "has been closed. Tell its owner.",
    "commit_unknown": f"went away during a commit. {_RETRY}",
    "damaged": "is damaged. Other parts may still be readable. Its owner can run `counterfoil check`.",
    "disk_full": f"has no room left on its disk. {_RETRY}",
    "io_error": f"could not be read or written. {_RETRY}",
    "newer_format": "has a format that is too new for this Counterfoil. Tell its owner.",
    "read_only": "cannot be written. Tell its owner.",
    "store_replaced": "was removed or replaced while it was open. Tell its owner.",
    "unavailable": f"cannot be reached. {_RETRY}",
}


def is_error(status: str) -> bool:
    return status not in ("completed", "completed_with_issues")


def status_of(code: str) -> Status:
    return _STATUS_BY_CODE.get(code, "invalid_input" if code.startswith(_INVALID_PREFIXES) else "failed")


def may_pass(code: str) -> bool:
    """Whether the same request may succeed later."""
    return code in _PASSING_CODES


def told(error: CounterfoilError) -> str:
    """The error in words for an agent. The store's own name its paths and hosts, so they go to the log."""
    # A subclass may use the same codes for a workspace's files.
    if type(error) is not CounterfoilError or error.code not in _STORE_TROUBLE:
        return error.message
    logging.getLogger("counterfoil").warning("%s", error.message)
    return f"The store {_STORE_TROUBLE[error.code]}"


def envelope(
    status: Status,
    *,
    code: str | None = None,
    retryable: bool = False,
    next_action: Mapping[str, Any] | None = None,
    required_reads: Sequence[str] = (),
    **data: Any,
) -> dict[str, Any]:
    """Other keywords go in `data`, except those that are None."""
    return {
        "status": status,
        "code": code,
        "retryable": retryable,
        "next_action": next_action,
        "required_reads": list(required_reads),
        "data": {name: value for name, value in data.items() if value is not None},
    }


def action(tool: str, /, **arguments: Any) -> dict[str, Any]:
    return {"tool": tool, "arguments": arguments}
