"""The tools that Counterfoil itself offers a model."""

from collections.abc import Callable
from typing import Any

from counterfoil.artifacts.recall.definition import RECALL_DESCRIPTION, RECALL_SCHEMA
from counterfoil.errors import CounterfoilError

RECALL, RESOLVE_CALL = "recall", "resolve_call"

DEFINITIONS: dict[str, tuple[str, dict[str, Any]]] = {
    RECALL: (RECALL_DESCRIPTION, RECALL_SCHEMA),
    RESOLVE_CALL: (
        "Settle a call whose outcome was reported as unknown, once you have checked whether it took effect. "
        "Do not guess: after happened=false the call can run again.",
        {
            "type": "object",
            "properties": {
                "call": {"type": "string", "description": "The call's name, from the report."},
                "happened": {"type": "boolean", "description": "Whether its effect took place."},
            },
            "required": ["call", "happened"],
        },
    ),
}


def resolve_call(resolve: Callable[..., None], /, call: Any = None, happened: Any = None, **_: Any) -> str:
    """Record a model's claim with a session's `resolve`, and say what follows from it."""
    if happened in ("true", "false"):  # some models quote every value
        happened = happened == "true"
    if not isinstance(call, str) or not isinstance(happened, bool):
        raise CounterfoilError(
            "invalid_input",
            "This tool takes `call`, the name from the report, and `happened`, true or false. "
            "Nothing was settled.",
        )
    resolve(call, happened=happened, claim=True)
    now = "happened. Do not repeat it." if happened else "did not happen. It will run if you call it again."
    return f"Recorded: {call} {now}"
