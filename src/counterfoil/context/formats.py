"""Providers' message formats: taking a message apart, and putting answers together."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Output
from counterfoil.ledger.outputs import Content
from counterfoil.ledger.requests import parsed_arguments
from counterfoil.values import plain, strict

Message = dict[str, Any]


class Wish(NamedTuple):
    """A call as a model wrote it."""

    id: str
    tool: str
    arguments: Any


class Given(NamedTuple):
    """A tool's result, given as a message or a part of one."""

    id: str
    content: Content
    fields: dict[str, Any]
    is_error: bool = False


class Spoken(NamedTuple):
    message: Message
    shown: Message
    by_model: bool
    usage: dict[str, Any] | None


class Answer(NamedTuple):
    id: str
    output: Output
    is_error: bool


class Format(Protocol):
    def parts(self, given: Any, max_depth: int) -> list[Spoken | Given]:
        """Check a dict or an SDK object, and split it into the results it gives and what else it says."""

    def wishes(self, message: Message) -> list[Wish]: ...

    def answers(self, answers: Sequence[Answer]) -> list[Message]: ...

    def notice(self, text: str) -> Message: ...

    def tool(self, name: str, description: str, schema: dict[str, Any]) -> dict[str, Any]: ...


def bad_message(problem: str) -> CounterfoilError:
    return CounterfoilError("bad_message", f"A message cannot be added: {problem}. Nothing was added.")


def as_dict(given: Any, max_depth: int) -> Message:
    if callable(dump := getattr(given, "model_dump", None)):
        unsent = getattr(given, "__api_exclude__", None)
        given = dump(mode="json", by_alias=True, exclude_unset=True, exclude=unsent)
    message = plain(given, max_depth, "the message")
    if not isinstance(message, dict):
        raise bad_message(f"it is a {type(given).__name__}, and not a dict or an SDK's message")
    return message


class OpenAIChat:
    _ROLES = ("system", "developer", "user", "assistant", "tool")

    def parts(self, given: Any, max_depth: int) -> list[Spoken | Given]:
        message = as_dict(given, max_depth)
        usage = message.pop("usage", None)
        match message:
            case {"choices": [{"message": dict(reply)}, *_]} if "role" not in message:
                message = reply
        if message.get("role") not in self._ROLES:
            raise bad_message(f"its role is {message.get('role')!r}, and not one of {', '.join(self._ROLES)}")
        if not isinstance(message.get("content"), str | list | None):
            raise bad_message("its content is neither text nor a list of parts")
        if message["role"] == "tool":
            if not isinstance(message.get("tool_call_id"), str):
                raise bad_message("a tool message needs a tool_call_id")
            fields = {k: v for k, v in message.items() if k not in ("role", "tool_call_id", "content")}
            content = message.get("content")
            return [Given(message["tool_call_id"], "" if content is None else content, fields)]
        shown = self._acceptable(message, max_depth)
        return [
            Spoken(message, shown, message["role"] == "assistant", usage if isinstance(usage, dict) else None)
        ]

    def _acceptable(self, message: Message, max_depth: int) -> Message:
        shown: Message = strict(message)
        if shown.get("tool_calls") == []:
            del shown["tool_calls"]
        if shown["role"] == "assistant" and shown.get("content") is None and not shown.get("tool_calls"):
            shown["content"] = ""
        for wish, call in zip(self.wishes(shown), shown.get("tool_calls") or (), strict=False):
            if isinstance(wish.arguments, str):
                try:
                    parsed_arguments(wish.arguments, max_depth)
                except CounterfoilError:
                    call["function"]["arguments"] = json.dumps({"invalid_arguments": wish.arguments})
        return shown

    def wishes(self, message: Message) -> list[Wish]:
        calls = message.get("tool_calls") if message["role"] == "assistant" else None
        if not isinstance(calls, list | None):
            raise bad_message("its tool_calls is not a list")
        return [self._wish(call) for call in calls or ()]

    def _wish(self, call: Any) -> Wish:
        match call:
            case {"id": str(id), "function": {"name": str(tool)} as function}:
                return Wish(id, tool, function.get("arguments"))
            case {"id": str(id), "custom": {"name": str(tool)} as custom}:
                return Wish(id, tool, {"input": custom.get("input")})
        raise bad_message("each of its tool calls needs an id and a function with a name")

    def answers(self, answers: Sequence[Answer]) -> list[Message]:
        return [
            {
                "role": "tool",
                "tool_call_id": id,
                "content": output.text if output.blocks is None else output.blocks,
                **(output.fields or {}),
            }
            for id, output, _ in answers
        ]

    def notice(self, text: str) -> Message:
        return {"role": "user", "content": text}

    def tool(self, name: str, description: str, schema: dict[str, Any]) -> dict[str, Any]:
        return {
            "type": "function",
            "function": {"name": name, "description": description, "parameters": schema},
        }


FORMATS: dict[str, Format] = {"openai-chat": OpenAIChat()}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise CounterfoilError("bad_format", f"The formats are {', '.join(FORMATS)}; {name!r} is not one.")
    return FORMATS[name]
