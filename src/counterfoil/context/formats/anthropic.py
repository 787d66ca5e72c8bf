"""Anthropic Messages: each tool_use needs its tool_result at the start of the next user message."""

from collections.abc import Sequence
from typing import Any

from counterfoil.context.formats import base
from counterfoil.context.formats.base import Answer, Format, Given, Image, Message, Path, Spoken, Wish
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.requests import parsed_arguments
from counterfoil.values import strict

NO_CONTENT = "[no content]"  # the provider refuses an empty message

_ROLES = ("user", "assistant", "system")
SIGNED = ("thinking", "redacted_thinking")


class Anthropic(Format):
    groups_results = True

    def parts(self, given: Any, max_depth: int) -> list[Spoken | Given]:
        message = base.as_dict(given, max_depth)
        usage = base.take_usage(message)
        base.require_role(message, _ROLES)
        if message.get("tool_calls"):
            raise base.bad_message('it is a Chat Completions message. Use format="openai-chat"')
        if message.get("type") == "message" or "stop_reason" in message:  # a whole response
            message = {"role": message["role"], "content": message.get("content")}
        if not all(isinstance(block, dict) for block in blocks_of(message)):
            raise base.bad_message("each of its content blocks must be a dict")
        results: list[Spoken | Given] = [
            base.given(block, "tool_use_id", "content", is_error=block.get("is_error") is True)
            for block in blocks_of(message)
            if _is_result(block)
        ]
        if not results:
            shown = _acceptable(message, max_depth)
            shown["content"] = shown["content"] or NO_CONTENT
            self.wishes(shown)
            return [Spoken(message, shown, message["role"] == "assistant", usage)]
        if message["role"] != "user":
            raise base.bad_message("a tool_result belongs in a user message")
        rest = {**message, "content": [block for block in blocks_of(message) if not _is_result(block)]}
        if rest == {"role": "user", "content": []}:
            return results
        return [*results, Spoken(rest, _acceptable(rest, max_depth), by_model=False, joined=True)]

    def wishes(self, message: Message) -> list[Wish]:
        blocks = blocks_of(message) if message.get("role") == "assistant" else []
        return [_wish(block, index) for index, block in enumerate(blocks) if block.get("type") == "tool_use"]

    def answers(self, answers: Sequence[Answer]) -> list[Message]:
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": content, **fields}
            | ({"is_error": True} if is_error else {})
            for id, _, content, fields, is_error in answers
        ]
        return [{"role": "user", "content": blocks}]

    def tool(self, name: str, description: str, schema: dict[str, Any]) -> dict[str, Any]:
        return {"name": name, "description": description, "input_schema": schema}

    def image_in(self, block: Any) -> Image | None:
        match block:
            case {"type": "image", "source": {"type": "base64", "media_type": str(kind), "data": str(data)}}:
                return Image(kind, data)
        return None

    def image_block(self, image: Image) -> dict[str, Any]:
        source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
        return {"type": "image", "source": source}

    def may_end_turn(self, message: Message) -> bool:
        # The provider pauses a long turn at a call to one of its own tools, and goes on when asked again.
        return not any(block.get("type") == "server_tool_use" for block in blocks_of(message)[-1:])

    def signed(self, message: Message) -> list[Path]:
        blocks = enumerate(blocks_of(message))
        return [["content", index] for index, block in blocks if block.get("type") in SIGNED]


def blocks_of(message: Message) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def _is_result(block: dict[str, Any]) -> bool:
    return block.get("type") == "tool_result"


def _is_blank(text: Any) -> bool:
    return text is None or (isinstance(text, str) and not text.strip())


def _wish(block: dict[str, Any], index: int) -> Wish:
    match block:
        case {"id": str(id), "name": str(tool)}:
            return Wish(id, tool, block.get("input"), ["content", index, "input"])
    raise base.bad_message("each tool_use needs an id and a name")


def _acceptable(message: Message, max_depth: int) -> Message:
    shown: Message = strict(message)
    if not isinstance(shown.get("content"), list):
        return shown | {"content": ""} if _is_blank(shown.get("content")) else shown
    blocks = [b for b in shown["content"] if b.get("type") != "text" or not _is_blank(b.get("text"))]
    for block in blocks:
        if block.get("type") == "tool_use" and not isinstance(block.get("input"), dict):
            try:
                block["input"] = strict(parsed_arguments(block.get("input"), max_depth))
            except CounterfoilError:
                block["input"] = {"invalid_arguments": block["input"]}
    return shown | {"content": blocks}
