"""What a request used, as its provider reports it."""

from typing import Any, NamedTuple

_DETAILS = ("prompt_tokens_details", "input_tokens_details")
_MODEL_PASSES = ("message", "fallback_message")  # the others read another context: a summary's, an advisor's


class Usage(NamedTuple):
    """All of a request's input tokens, and how many came from the cache if the provider says."""

    tokens: int
    cached: int | None


def read_usage(usage: dict[str, Any]) -> Usage | None:
    tokens = _count(usage, "prompt_tokens") or _count(usage, "input_tokens") or 0
    cached = _count(usage, "cache_read_input_tokens")
    if "prompt_tokens" not in usage:  # Anthropic counts what it read and wrote apart from the rest
        tokens += (cached or 0) + (_count(usage, "cache_creation_input_tokens") or 0)
    for details in _DETAILS:
        if cached is None:
            cached = _count(usage.get(details), "cached_tokens")
    return Usage(tokens, cached) if tokens else None


def written_to_cache(usage: dict[str, Any]) -> int:
    """How many of the input tokens were. The index of steps stores `Usage`, so that has no place for it."""
    counts = [_count(usage.get(details), "cache_write_tokens") for details in _DETAILS]
    return _count(usage, "cache_creation_input_tokens") or next(filter(None, counts), 0)


def is_summed(usage: dict[str, Any], *, ran_tools: bool) -> bool:
    """Whether it adds up several passes over the context, as when the provider runs tools in a loop."""
    if passes := _passes(usage):
        return len(passes) > 1
    counts = usage.get("server_tool_use")
    return ran_tools or (isinstance(counts, dict) and any(counts.values()))


def last_pass(usage: dict[str, Any]) -> Usage | None:
    """The size that the context had reached, where the provider lists its passes."""
    own = [each for each in _passes(usage) if each.get("type") in _MODEL_PASSES]
    return read_usage(own[-1]) if own else None


def _passes(usage: dict[str, Any]) -> list[dict[str, Any]]:
    listed = usage.get("iterations")
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _count(fields: Any, name: str) -> int | None:
    count = fields.get(name) if isinstance(fields, dict) else None
    return count if type(count) is int and 0 <= count < 2**40 else None
