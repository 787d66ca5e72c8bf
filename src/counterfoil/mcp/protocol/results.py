"""A tool's result in its wire form: text for a model, and the outcome envelope in `_meta` for a program."""

from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.outcomes import envelope, is_error, may_pass, status_of, told
from counterfoil.values import valid_unicode

OUTCOME = "counterfoil/outcome"

Json = dict[str, Any]


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def tool_result(text: str, outcome: Json) -> Json:
    return {
        "content": [text_block(valid_unicode(str(text)))],
        "isError": is_error(outcome["status"]),
        "_meta": {OUTCOME: outcome},
    }


def with_outcome(result: Json, outcome: Json) -> Json:
    """Another's result with the envelope added, and the rest of its `_meta` kept."""
    return {**result, "_meta": {**meta_of(result), OUTCOME: outcome}}


def outcome_of(result: Any) -> Json | None:
    """The envelope of a result that has passed through a Counterfoil."""
    outcome = meta_of(result).get(OUTCOME)
    return outcome if isinstance(outcome, dict) and isinstance(outcome.get("data"), dict) else None


def meta_of(holder: Any) -> Json:
    meta = holder.get("_meta") if isinstance(holder, dict) else None
    return meta if isinstance(meta, dict) else {}


def refusal(error: CounterfoilError) -> Json:
    code = error.code
    return tool_result(told(error), envelope(status_of(code), code=code, retryable=may_pass(code)))
