"""The tools that Counterfoil itself offers a model."""

from typing import Any

from counterfoil.artifacts.recall import RECALL_DESCRIPTION, RECALL_SCHEMA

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
