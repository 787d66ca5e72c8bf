"""What a message says, for a reader or a search. It may be of any format, or of none."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from counterfoil.formats.base import Format, Message, blocks_of

_NOT_WORDS = ("type", "role", "id", "call_id", "status", "signature", "encrypted_content", "file_data")


class Block(NamedTuple):
    kind: Literal["text", "thinking", "call", "media", "other"]
    value: Any  # the text, the thinking's blocks, the call's arguments, or the whole of another block
    name: str = ""  # the call's tool, or the block's type
    url: str = ""  # of an image


def speaker(message: Message) -> str:
    kinds = [block.get("type") if isinstance(block, dict) else None for block in blocks_of(message)]
    if str(message.get("type")).endswith("_output") or (
        kinds and all(kind == "tool_result" for kind in kinds)
    ):
        return "tool"
    return str(message.get("role") or "assistant")


def blocks(message: Message) -> Iterator[Block]:
    said = [message.get(field) for field in ("content", "refusal", "tool_calls")]
    return content_blocks(said if "role" in message else message)


def content_blocks(content: Any) -> Iterator[Block]:
    match content:
        case None | "":
            pass
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            yield Block("text", text)
        case list():
            for block in content:
                yield from content_blocks(block)
        case (
            {"function": {"name": str(tool), "arguments": arguments}}
            | {"custom": {"name": str(tool), "input": arguments}}
            | {"name": str(tool), "arguments": arguments}
            | {"name": str(tool), "input": arguments}
        ):
            yield Block("call", arguments, tool)
        case {"type": "tool_result", "content": inner} | {"call_id": _, "output": inner}:
            yield from content_blocks(inner)
        case {"thinking": inner} | {"type": "reasoning", "summary": inner}:
            yield Block("thinking", list(content_blocks(inner)))
        case {"type": "redacted_thinking"}:
            yield Block("thinking", [])
        case {"type": str(kind)} if any(word in kind for word in ("image", "audio", "file", "document")):
            yield Block("media", "", kind, _image_url(content))
        case {"type": str(kind)}:
            yield Block("other", content, kind)
        case _:
            yield Block("other", content, "data")


def _image_url(block: Any) -> str:
    match block:
        case {"source": {"media_type": str(kind), "data": str(data)}} | {
            "mimeType": str(kind),
            "data": str(data),
        }:
            return f"data:{kind};base64,{data}"
        case {"image_url": str(url) | {"url": str(url)}}:
            return url
    return ""


def attached_in(holder: dict[str, Any]) -> str:
    """The encoded file that a block, or the part of one, holds. A model does not read that as text."""
    match holder:
        case {"type": "base64", "data": str(data), "media_type": str(kind)} if not kind.startswith("text/"):
            return data
        case {"file_data": str(data)} if not data.startswith("data:text/"):
            return data
        case {"format": str(), "data": str(data)} | {"type": "image_generation_call", "result": str(data)}:
            return data
    urls = [holder.get(name) for name in ("audio_url", "image_url", "video_url", "url")]
    return next((url for url in urls if isinstance(url, str) and url.startswith("data:")), "")


def words(value: Any, format: Format, ignored: list[Any]) -> Iterator[str]:
    """The texts of a message, or of any part of one, that a search should look through."""
    if value in ignored or format.image_in(value):
        return
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from words(item, format, ignored)
    elif isinstance(value, dict) and value.get("type") != "base64":
        for name, item in value.items():
            if name == "arguments" and isinstance(item, str) and item not in ignored:
                yield _unescaped(item)
            elif name not in _NOT_WORDS:
                yield from words(item, format, ignored)


def _unescaped(arguments: str) -> str:
    """A model searches for the text that it meant, and not for the way that JSON spells it."""
    if "\\" in arguments:
        with suppress(ValueError, RecursionError):
            return "\n".join(_leaves(json.loads(arguments)))
    return arguments


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value if isinstance(value, str) else json.dumps(value)
