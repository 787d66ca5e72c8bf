"""OpenAI Chat Completions: each call needs its tool message directly after."""

from collections.abc import Sequence
from typing import Any

from counterfoil.context.formats import base
from counterfoil.context.formats.base import Answer, Format, Given, Image, Message, Path, Spoken, Wish
from counterfoil.ledger.outputs import is_recall
from counterfoil.values import strict

_ROLES = ("system", "developer", "user", "assistant", "tool")


class OpenAIChat(Format):
    def parts(self, given: Any, max_depth: int) -> list[Spoken | Given]:
        message = base.as_dict(given, max_depth)
        usage = base.take_usage(message)
        match message:
            case {"choices": [{"message": dict(reply)}, *_]} if "role" not in message:
                message = reply
        base.require_role(message, _ROLES)
        if message["role"] == "tool":
            return [base.given(message, "tool_call_id", "content")]
        match message.get("content"):
            case list(blocks) if any(map(_is_anthropic, blocks)):
                raise base.bad_message('it is in Anthropic\'s format. Open a session with format="anthropic"')
        return [Spoken(message, self._acceptable(message, max_depth), message["role"] == "assistant", usage)]

    def _acceptable(self, message: Message, max_depth: int) -> Message:
        shown: Message = strict(message)
        if shown.get("tool_calls") == []:
            del shown["tool_calls"]
        if shown["role"] == "assistant" and shown.get("content") is None and not shown.get("tool_calls"):
            shown["content"] = ""
        for wish, call in zip(self.wishes(shown), shown.get("tool_calls") or (), strict=False):
            if not wish.freeform:
                call["function"]["arguments"] = base.acceptable_arguments(wish.arguments, max_depth)
        return shown

    def wishes(self, message: Message) -> list[Wish]:
        calls = message.get("tool_calls") if message.get("role") == "assistant" else None
        if not isinstance(calls, list | None):
            raise base.bad_message("its tool_calls is not a list")
        return [_wish(call, index) for index, call in enumerate(calls or ())]

    def answers(self, answers: Sequence[Answer]) -> list[Message]:
        messages, images = [], []
        for id, wish, content, fields, _ in answers:
            if isinstance(content, list) and is_recall(wish.tool):  # a tool message holds only text
                images += [block for block in content if self.image_in(block)]
                content = [block for block in content if not self.image_in(block)]
            messages.append({"role": "tool", "tool_call_id": id, "content": content, **fields})
        return [*messages, {"role": "user", "content": images}] if images else messages

    def tool(self, name: str, description: str, schema: dict[str, Any]) -> dict[str, Any]:
        function = {"name": name, "description": description, "parameters": schema}
        return {"type": "function", "function": function}

    def image_in(self, block: Any) -> Image | None:
        match block:
            case {"type": "image_url", "image_url": {"url": url} | url}:
                return base.from_data_url(url)
        return None

    def image_block(self, image: Image) -> dict[str, Any]:
        return {"type": "image_url", "image_url": {"url": base.data_url(image)}}

    def signed(self, message: Message) -> list[Path]:
        # Gateways that serve Claude in this format carry its thinking beside the content.
        match message:
            case {"thinking_blocks": [_, *_]}:
                return [["thinking_blocks"]]
            case {"reasoning_details": [{"signature": str()}, *_]}:
                return [["reasoning_details"]]
        return []


def _is_anthropic(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in ("tool_use", "tool_result")


def _wish(call: Any, index: int) -> Wish:
    # Each call passes here three times, and a pattern on a mapping takes several times as long.
    if isinstance(call, dict) and isinstance(id := call.get("id"), str):
        if isinstance(asked := call.get("function"), dict) and isinstance(tool := asked.get("name"), str):
            return Wish(id, tool, asked.get("arguments"), ["tool_calls", index, "function", "arguments"])
        if isinstance(asked := call.get("custom"), dict) and isinstance(tool := asked.get("name"), str):
            path: Path = ["tool_calls", index, "custom", "input"]
            return Wish(id, tool, {"input": asked.get("input")}, path, freeform=True)
    raise base.bad_message("each of its tool calls needs an id and a function with a name")
