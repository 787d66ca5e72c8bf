"""OpenAI Chat Completions: each call needs its tool message directly after."""

from collections.abc import Sequence
from typing import Any

from counterfoil.formats import base, stops
from counterfoil.formats.base import (
    Answer,
    Format,
    Image,
    Message,
    Naming,
    Path,
    Route,
    ToolResult,
    ToolUse,
    Utterance,
)
from counterfoil.values import is_recall, strict

_ROLES = ("system", "developer", "user", "assistant", "tool")


class OpenAIChat(Format):
    joins_replies = False
    block_types = ("image_url", "input_audio", "file")

    def recognises(self, message: Message) -> bool:
        return bool(message.get("tool_calls")) or message.get("role") == "tool" or "choices" in message

    def parts(self, raw: Any, max_depth: int) -> list[Utterance | ToolResult]:
        message = base.as_dict(raw, max_depth)
        usage, stop, origin = base.take_usage(message), None, {}
        match message:
            case {"choices": [{"message": dict(reply)} as choice, *_]} if "role" not in message:
                stop, origin = _stop(raw, choice), base.origin(message)
                message = reply | {"role": reply.get("role") or "assistant"}
        base.require_role(message, _ROLES)
        base.refuse_foreign(message)
        if message["role"] == "tool":
            return [base.result_in(message, "tool_call_id", "content")]
        if message.get("function_call") and not message.get("tool_calls"):
            raise base.bad_message(
                "its function_call has no id to answer. Offer `tools`, and not `functions`"
            )
        shown = self._acceptable(message, max_depth)
        return [Utterance(message, shown, message["role"] == "assistant", usage, stop=stop, **origin)]

    def _acceptable(self, message: Message, max_depth: int) -> Message:
        shown: Message = strict(message)
        shown.pop("parsed", None)  # the SDK's own, as is `parsed_arguments`
        if shown.get("tool_calls") == []:
            del shown["tool_calls"]
        if not shown.get("content") and (shown.get("content") == [] or not shown.get("tool_calls")):
            shown["content"] = ""
        if isinstance(audio := shown.get("audio"), dict) and "id" in audio:  # the provider keeps the sound
            shown["audio"] = {"id": audio["id"]}
        for use, call in zip(self.tool_uses(shown), shown.get("tool_calls") or (), strict=False):
            call["type"] = call.get("type") or ("custom" if use.freeform else "function")
            if use.freeform:
                call["custom"]["input"] = base.text_in(call["custom"], "input")
            else:
                call["function"].pop("parsed_arguments", None)
                call["function"]["arguments"] = base.acceptable_arguments(use.arguments, max_depth)
                call["function"]["name"] = use.tool
        return shown

    def tool_uses(self, message: Message) -> list[ToolUse]:
        calls = message.get("tool_calls") if message.get("role") == "assistant" else None
        if not isinstance(calls, list | None):
            raise base.bad_message("its tool_calls is not a list")
        return [_tool_use(call, index) for index, call in enumerate(calls or ())]

    def route(self, message: Message, use: ToolUse) -> Route:
        """The adapters keep other APIs' calls in this format, each with its `caller`."""
        return Route(from_code=base.is_from_code(message["tool_calls"][use.path[1]].get("caller")))

    def renamed(self, shown: Message, names: Sequence[Naming | None]) -> Message:
        calls = [
            call | {"id": name.id, kind: call[kind] | {"name": name.tool}}
            for call, use, name in zip(shown["tool_calls"], self.tool_uses(shown), names, strict=True)
            if name
            for kind in ["custom" if use.freeform else "function"]
        ]
        return shown | {"tool_calls": calls}

    def answers(self, answers: Sequence[Answer]) -> list[Message]:
        messages, images = [], []
        for id, use, content, fields, _ in answers:
            if isinstance(content, list) and is_recall(use.tool):  # a tool message holds only text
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


def _stop(raw: Any, choice: dict[str, Any]) -> str | None:
    """An SDK's choice has the field even if no chunk set it. A dict may have been made without."""
    if "finish_reason" not in choice and isinstance(raw, dict):
        return None
    return stops.reason_from(choice.get("finish_reason"))


def _tool_use(call: Any, index: int) -> ToolUse:
    # Each call passes here three times, and a pattern on a mapping takes several times as long.
    if isinstance(call, dict) and isinstance(id := call.get("id"), str):
        if isinstance(asked := call.get("function"), dict) and isinstance(tool := asked.get("name"), str):
            return ToolUse(id, tool, asked.get("arguments"), ["tool_calls", index, "function", "arguments"])
        if isinstance(asked := call.get("custom"), dict) and isinstance(tool := asked.get("name"), str):
            path: Path = ["tool_calls", index, "custom", "input"]
            return ToolUse(id, tool, {"input": asked.get("input")}, path, freeform=True)
        if isinstance(asked := call.get("function"), dict) and asked.get("name") is None:  # cut off before it
            return ToolUse(id, "", asked.get("arguments"), ["tool_calls", index, "function", "arguments"])
    raise base.bad_message("each of its tool calls needs an id and a function with a name")
