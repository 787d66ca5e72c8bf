"""OpenAI Responses: a reply is several items, and a reasoning item needs the item that followed it.

The session runs calls to function and custom tools. The caller runs the provider's tools, such as its shell.
"""

from collections.abc import Sequence
from typing import Any

from counterfoil.context.formats import base
from counterfoil.context.formats.base import Answer, Format, Given, Half, Image, Message, Path, Spoken, Wish
from counterfoil.values import strict

_ROLES = ("system", "developer", "user", "assistant")
_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_PROVIDERS_TOOLS = ("computer", "shell", "local_shell", "apply_patch")
_PROVIDERS_CALLS = ("tool_search_call", *(f"{tool}_call" for tool in _PROVIDERS_TOOLS))
_PROVIDERS_OUTPUTS = ("tool_search_output", *(f"{tool}_call_output" for tool in _PROVIDERS_TOOLS))
_BY_MODEL = ("reasoning", "mcp_list_tools", "mcp_approval_request", "program")


class OpenAIResponses(Format):
    def parts(self, given: Any, max_depth: int) -> list[Spoken | Given]:
        item = base.as_dict(given, max_depth)
        usage = base.take_usage(item)
        if "type" not in item and "role" not in item and isinstance(item.get("output"), list):
            return [
                self._spoken(part, max_depth)._replace(
                    by_model=True, usage=None if index else usage, continues=index > 0
                )
                for index, part in enumerate(item["output"])
            ]
        if item.get("type") in _OUTPUTS:
            return [base.given(item, "call_id", "output")]
        return [self._spoken(item, max_depth)._replace(usage=usage)]

    def _spoken(self, item: Any, max_depth: int) -> Spoken:
        kind = (item.get("type") or "message") if isinstance(item, dict) else None
        if not isinstance(kind, str):
            raise base.bad_message("an item must be a dict whose type is text")
        if kind == "message":
            base.require_role(item, _ROLES)
            if item.get("tool_calls"):
                raise base.bad_message('it is a Chat Completions message. Use format="openai-chat"')
        shown = strict(item)
        for wish in self.wishes(shown):
            if not wish.freeform:
                shown["arguments"] = base.acceptable_arguments(wish.arguments, max_depth)
        by_model = item.get("role") == "assistant" or kind.endswith("_call") or kind in _BY_MODEL
        return Spoken(item, shown, by_model, continues=None if by_model else False)

    def wishes(self, message: Message) -> list[Wish]:
        match message:
            case {"type": "function_call", "call_id": str(id), "name": str(tool)}:
                return [Wish(id, tool, message.get("arguments"), ["arguments"])]
            case {"type": "custom_tool_call", "call_id": str(id), "name": str(tool)}:
                return [Wish(id, tool, {"input": message.get("input")}, ["input"], freeform=True)]
        if message.get("type") in _CALLS:
            raise base.bad_message("a call needs a call_id and a name")
        return []

    def answers(self, answers: Sequence[Answer]) -> list[Message]:
        return [
            {"type": _OUTPUTS[wish.freeform], "call_id": id, "output": content, **fields}
            for id, wish, content, fields, _ in answers
        ]

    def tool(self, name: str, description: str, schema: dict[str, Any]) -> dict[str, Any]:
        # Strict mode, the default here, would make every argument required.
        function = {"name": name, "description": description, "parameters": schema, "strict": False}
        return {"type": "function", **function}

    def image_in(self, block: Any) -> Image | None:
        match block:
            case {"type": "input_image" | "computer_screenshot", "image_url": url}:
                return base.from_data_url(url)
        return None

    def image_block(self, image: Image) -> dict[str, Any]:
        return {"type": "input_image", "image_url": base.data_url(image)}

    def text_block(self, text: str) -> dict[str, Any]:
        return {"type": "input_text", "text": text}

    def half(self, message: Message) -> Half | None:
        match message:
            case {"execution": "server"}:
                return None
            case {"type": kind, "call_id": str(id)} if kind in _PROVIDERS_CALLS + _PROVIDERS_OUTPUTS:
                return Half(id, kind in _PROVIDERS_OUTPUTS)
            case {"type": "local_shell_call_output", "id": str(id)}:
                return Half(id, is_output=True)
        return None

    def output_texts(self, message: Message) -> list[Path]:
        match message:
            case {"type": "local_shell_call_output" | "apply_patch_call_output", "output": str()}:
                return [["output"]]
            case {"type": "shell_call_output", "output": list(commands)}:
                return [
                    ["output", index, stream]
                    for index, command in enumerate(commands)
                    for stream in ("stdout", "stderr")
                    if isinstance(command, dict) and isinstance(command.get(stream), str)
                ]
        return []

    def needs_sequel(self, message: Message) -> bool:
        return message.get("type") == "reasoning"
