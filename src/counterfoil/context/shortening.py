"""Shorter forms of a result, of a call's arguments and of an image, each of which names where it went."""

import base64
import json
from collections.abc import Callable
from typing import Any

from counterfoil.artifacts.catalog import JSON, TEXT
from counterfoil.context.formats.base import Format, Wish
from counterfoil.context.pieces import Ask
from counterfoil.ledger.outputs import Content
from counterfoil.values import valid_unicode

# Stores data of a content type, or takes the handle that already holds it, and returns the stub.
Keep = Callable[[str | bytes, str, str | None], str]

LONGEST_KEPT_CHARS = 200  # of one argument. Paths and short commands say what a call was.
_LARGEST_KEPT_ARGUMENTS_CHARS = 1_500
_SHORTEST_ARCHIVED_CHARS = 100


def stub(handle: str, content_type: str, size: int, remark: str = "") -> str:
    """Every later request pays for each of its characters."""
    unit = "-byte image" if content_type.startswith("image/") else " chars"
    return f"[Stored as {handle}: {size:,}{unit}; use recall.{remark}]"


def short_result(ask: Ask, format: Format, keep: Keep) -> Content:
    assert ask.output
    content, handle = ask.shown, ask.output.handle
    if isinstance(content, str):
        given = ask.output.value  # differs from what was shown if it was not valid Unicode
        is_original = isinstance(given, str) and valid_unicode(given) == content
        return keep(given if is_original else content, TEXT, handle)
    texts = [block for block in content if isinstance(block, dict) and isinstance(block.get("text"), str)]
    text = "\n".join(block["text"] for block in texts)
    if len(text) > _SHORTEST_ARCHIVED_CHARS:
        short = texts[0] | {"text": keep(text, TEXT, handle)}
        first = content.index(texts[0])
        content = [*content[:first], short, *(block for block in content[first:] if block not in texts)]
    return [short_image(block, format, keep) for block in content]


def short_image(block: Any, format: Format, keep: Keep) -> Any:
    if not (image := format.image_in(block)):
        return block
    try:
        data = base64.b64decode(image.base64, validate=True)
    except ValueError:  # it could not be given back as it was
        return block
    return format.text_block(keep(data, image.media_type, None))


def short_arguments(wish: Wish, keep: Keep) -> Any:
    """In the form that they had. Long strings go, or if that is not enough, all that is large."""
    if wish.freeform:
        return _without_long_strings(wish.arguments["input"], keep)
    is_text = isinstance(wish.arguments, str)
    arguments = json.loads(wish.arguments.strip() or "{}") if is_text else wish.arguments
    if _is_small(_without_long_strings(arguments, lambda *_: ""), _LARGEST_KEPT_ARGUMENTS_CHARS):
        short = _without_long_strings(arguments, keep)
    else:
        small = {name: value for name, value in arguments.items() if _is_small(value, LONGEST_KEPT_CHARS)}
        small = small if _is_small(small, _LARGEST_KEPT_ARGUMENTS_CHARS) else {}
        short = small | {"archived": keep(wish.arguments if is_text else _dumps(arguments), JSON, None)}
    return _dumps(short) if is_text else short


def _without_long_strings(value: Any, keep: Keep) -> Any:
    if isinstance(value, dict):
        return {name: _without_long_strings(item, keep) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_long_strings(item, keep) for item in value]
    return keep(value, TEXT, None) if isinstance(value, str) and len(value) > LONGEST_KEPT_CHARS else value


def _is_small(value: Any, chars: int) -> bool:
    try:
        return len(_dumps(value)) <= chars
    except ValueError:  # it holds a number such as 1e400, which cannot be written back as JSON
        return False


def _dumps(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    return text if valid_unicode(text) == text else json.dumps(value)
