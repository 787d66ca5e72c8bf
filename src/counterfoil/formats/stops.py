"""Why a reply stopped, and what that means for its calls and its turn."""

from enum import Enum

UNFINISHED = "unfinished"  # the reason of a response that gives none, as when its stream broke


class Ending(Enum):
    WHOLE = "the model finished, so its calls run"
    PAUSED = "the provider goes on with the turn when it is asked again; no call runs"
    CUT_OFF = "it was stopped from outside, so no call runs"
    UNSURE = "nobody says that it is whole, so a call runs only if its own text shows that"


_REASONS = {
    Ending.WHOLE: (
        *("end_turn", "tool_use"),  # Anthropic
        *("stop", "tool_calls", "function_call"),  # Chat Completions
        "completed",  # Responses
    ),
    Ending.PAUSED: ("pause_turn", "compaction", "steered"),
    Ending.CUT_OFF: (
        *("max_tokens", "stop_sequence", "refusal", "model_context_window_exceeded", "server_timeout"),
        "schema_enforcement_failed",
        *("length", "content_filter"),
        *("model_length", "error", "safety", "recitation", "malformed_function_call"),  # compatible servers
        *("content_filtered", "guardrail_intervened", "insufficient_system_resource", "abort"),
        *("max_output_tokens", "max_messages", "reasoning_deadline_exceeded"),
        *("incomplete", "failed", "cancelled"),
    ),
    Ending.UNSURE: (UNFINISHED, "in_progress", "queued"),
}
ENDINGS = {reason: ending for ending, reasons in _REASONS.items() for reason in reasons}


def ending_of(reason: str | None) -> Ending:
    """A bare message has no reason, and is taken to be whole."""
    return Ending.WHOLE if reason is None else ENDINGS.get(reason.lower(), Ending.UNSURE)


def reason_from(given: object) -> str:
    """What a whole response has in its field for the reason."""
    return given[:100] if isinstance(given, str) and given else UNFINISHED
