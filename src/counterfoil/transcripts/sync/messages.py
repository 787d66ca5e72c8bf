"""A log's messages, checked for their session's format. Nearly all are ordinary, and need no copy."""

import math
from typing import Any

from counterfoil.formats import FORMATS, describe
from counterfoil.formats.base import Format, Message, Utterance
from counterfoil.values import plain, strict, strict_json, valid_unicode


def utterance_in(message: Message, format: Format, max_depth: int) -> Utterance | None:
    """None for a result. Refuses an unsound message."""
    if format is FORMATS["anthropic"] and _is_ordinary_reply(message) and is_strict(message, max_depth):
        return Utterance(message, message, by_model=True)
    parts = format.parts(message, max_depth)
    format.tool_uses(message)  # an id of NaN is text only in what is shown
    return parts[0] if len(parts) == 1 and isinstance(parts[0], Utterance) else None


def _is_ordinary_reply(message: Message) -> bool:
    """Words, thinking and calls, which the provider takes back just as they are."""
    kind = None
    for block in message["content"] if message["role"] == "assistant" else ():
        kind = block.get("type")
        if kind == "tool_use":
            is_sound = (type(block.get("id")), type(block.get("name")), type(block.get("input"))) == (
                str,
                str,
                dict,
            )
        else:
            is_sound = kind == "thinking" or (
                kind == "text" and len(block) == 2 and _has_words(block.get("text"))
            )
        if not is_sound:
            return False
    return kind in ("text", "tool_use")


def _has_words(text: Any) -> bool:
    return isinstance(text, str) and bool(text) and not text.isspace()


def is_strict(value: Any, levels: int) -> bool:
    """Whether parsed JSON is within the limit of nesting, and has no lone surrogate and no NaN."""
    if levels <= 0:
        return False
    if type(value) is dict and not all(map(str.isascii, value)):
        return False
    for item in value.values() if type(value) is dict else value:
        kind = type(item)
        if kind is str:
            if not item.isascii() and valid_unicode(item) is not item:
                return False
        elif kind is dict or kind is list:
            if not is_strict(item, levels - 1):
                return False
        elif kind is float and not math.isfinite(item):
            return False
    return True


def made_strict(value: Any, max_depth: int) -> Any:
    """For a dict or a list. Refuses one that is nested too deeply."""
    return value if is_strict(value, max_depth) else strict(plain(value, max_depth, "a record"))


def as_chat(message: Message) -> Message:
    """For a session that was made in the default format before its host was known. Only words are kept."""
    blocks = list(describe.blocks(message))
    chat: Message = {
        "role": "user" if describe.speaker(message) == "tool" else describe.speaker(message),
        "content": "\n".join(block.value for block in blocks if block.kind == "text"),
    }
    logged = FORMATS["anthropic" if "role" in message else "openai-responses"]
    for use in logged.tool_uses(message):
        arguments = use.arguments if isinstance(use.arguments, str) else strict_json(use.arguments)
        call = {"id": use.id, "type": "function", "function": {"name": use.tool, "arguments": arguments}}
        chat.setdefault("tool_calls", []).append(call)
    return chat
