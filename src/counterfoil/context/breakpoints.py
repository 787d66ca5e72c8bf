"""Anthropic caches a prefix only where a request marks one, and looks back only 20 blocks from a mark."""

from counterfoil.context.formats.anthropic import SIGNED, blocks_of
from counterfoil.context.formats.base import Message
from counterfoil.context.timeline import Timeline

_MARK = "cache_control"


def marked(timeline: Timeline) -> list[Message]:
    """The view, marked at its end and at the end of the longest earlier request that it still starts with.

    Other marks are removed, which leaves two of the provider's four for the system prompt and the tools.
    """
    view = [_unmarked(message) for message in timeline.messages()]
    rounds, _ = timeline.meter.prefixes[-1]
    for end in (len(timeline.messages_before(rounds)) if rounds else 0, len(view)):
        if end:
            view[end - 1] = _with_mark(view[end - 1])
    return view


def _unmarked(message: Message) -> Message:
    if not any(_MARK in block for block in blocks_of(message)):
        return message
    blocks = [{name: value for name, value in block.items() if name != _MARK} for block in message["content"]]
    return message | {"content": blocks}


def _with_mark(message: Message) -> Message:
    blocks = list(blocks_of(message)) or [{"type": "text", "text": message["content"]}]
    for index in reversed(range(len(blocks))):
        if blocks[index].get("type") not in SIGNED:
            blocks[index] = blocks[index] | {_MARK: {"type": "ephemeral"}}
            break
    return message | {"content": blocks}
