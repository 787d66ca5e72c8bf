"""What providers report of a request."""

from typing import Any, NamedTuple


class Usage(NamedTuple):
    """All of a request's input tokens, and how many came from the cache if the provider says."""

    tokens: int
    cached: int | None


def read_usage(usage: dict[str, Any]) -> Usage | None:
    tokens = _count(usage, "prompt_tokens") or _count(usage, "input_tokens") or 0
    cached = _count(usage, "cache_read_input_tokens")
    if "prompt_tokens" not in usage:  # Anthropic counts what it read and wrote apart from the rest
        tokens += (cached or 0) + (_count(usage, "cache_creation_input_tokens") or 0)
    for details in ("prompt_tokens_details", "input_tokens_details"):
        if cached is None:
            cached = _count(usage.get(details), "cached_tokens")
    return Usage(tokens, cached) if tokens else None


def _count(fields: Any, name: str) -> int | None:
    count = fields.get(name) if isinstance(fields, dict) else None
    return count if type(count) is int and 0 <= count < 2**40 else None
