"""Anthropic caches a prefix only where a request marks one, and looks back only 20 blocks from a mark."""

from typing import Any

from counterfoil.context.formats.base import Message
from counterfoil.context.timeline import Timeline

_UNMARKABLE = ("thinking", "redacted_thinking")


def mark(view: list[Message], timeline: Timeline) -> None:
    """Mark the view's end, and the end of the longest earlier request that it still starts with.

    Other marks are removed, which leaves two of the provider's four for the system prompt and the tools.
    """
    for message in view:
        for block in message["content"] if isinstance(message["content"], list) else ():
            block.pop("cache_control", None)
    rounds, _ = timeline.meter.prefixes[-1]
    for end in (len(timeline.messages_before(rounds)) if rounds else 0, len(view)):
        if end and (block := _last_markable(view[end - 1])):
            block["cache_control"] = {"type": "ephemeral"}


def _last_markable(message: Message) -> dict[str, Any] | None:
    if isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    return next((b for b in reversed(message["content"]) if b.get("type") not in _UNMARKABLE), None)
