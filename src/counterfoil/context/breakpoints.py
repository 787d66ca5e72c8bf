"""Anthropic caches a prefix only where a request marks one, and looks back only 20 blocks from a mark."""

from typing import Any

from counterfoil.context.formats.anthropic import SIGNED, blocks_of
from counterfoil.context.formats.base import Message
from counterfoil.context.timeline import Timeline

_MARK = "cache_control"


def marked(timeline: Timeline) -> list[Message]:
    """The view, marked at its end and at the end of the longest earlier request that it still starts with.

    Other marks are removed, which leaves two of the provider's four for the system prompt and the tools.
    The last of them says how long the cache should live.
    """
    marks: list[Any] = [{"type": "ephemeral"}]
    view = [_unmarked(message, marks) for message in timeline.messages()]
    rounds, _ = timeline.meter.prefixes[-1]
    for end in (len(timeline.messages_before(rounds)) if rounds else 0, len(view)):
        if end:
            view[end - 1] = _with_mark(view[end - 1], marks[-1])
    return view


def _unmarked(holder: Any, marks: list[Any]) -> Any:
    """A message or a block, less the marks on it and within it. They are added to `marks`."""
    if not isinstance(holder, dict):
        return holder
    if blocks := blocks_of(holder):
        holder = holder | {"content": [_unmarked(block, marks) for block in blocks]}
    if holder.get(_MARK):
        marks.append(holder[_MARK])
        holder = {name: value for name, value in holder.items() if name != _MARK}
    return holder


def _with_mark(message: Message, mark: Any) -> Message:
    blocks = list(blocks_of(message)) or [{"type": "text", "text": message["content"]}]
    for index in reversed(range(len(blocks))):
        if blocks[index].get("type") not in SIGNED:
            blocks[index] = blocks[index] | {_MARK: mark}
            break
    return message | {"content": blocks}
