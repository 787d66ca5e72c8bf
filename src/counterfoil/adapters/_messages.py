"""Messages in the one form that the adapters share: OpenAI Chat's."""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from counterfoil.formats.base import is_from_code
from counterfoil.values import digest

Message = dict[str, Any]
Content = str | list[dict[str, Any]]  # text, or a list of text, image and file parts

_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


@dataclass(frozen=True, eq=False)
class Entry:
    """One of a framework's messages, or one that Counterfoil adds, which has no `native` form."""

    message: Message
    native: Any = None
    id: str | None = None  # the framework's name for it, if that survives a rewrite of its content
    is_error: bool = False
    is_changed: bool = False  # `native` must be brought in line with `message`

    @property
    def role(self) -> str:
        return str(self.message["role"])

    @cached_property
    def marks(self) -> list[Hashable]:
        return marks_of(self.message)

    def showing(self, message: Message, *, is_error: bool = False) -> Self:
        return type(self)(message, self.native, self.id, is_error, is_changed=True)


@dataclass(frozen=True)
class Answer:
    """How a tool call ended. `extras` is what the framework keeps of a result and no model sees."""

    content: Content
    extras: Any = None
    is_error: bool = False
    cause: BaseException | None = None  # the exception that the framework made this error of

    @property
    def text(self) -> str:
        return text_of(self.content)


@dataclass(frozen=True)
class Agent:
    """Who makes a request, and what its model is given beside the messages."""

    name: str | None
    model: str | None
    instructions: str | None
    tools: list[dict[str, Any]]  # as `tool` makes them
    output: dict[str, Any] | None = None  # the schema of a structured answer

    @cached_property
    def version(self) -> bytes:
        return digest(_encode([self.name, self.model, self.instructions, self.tools, self.output]))

    @cached_property
    def likeness(self) -> str:
        """Another model, or a tool that is reworded, does not make another agent."""
        return digest(self.instructions, sorted(self.tool_names), _encode(self.output)).hex()[:16]

    @cached_property
    def tool_names(self) -> frozenset[str]:
        return frozenset(tool["name"] for tool in self.tools)


def tool(
    name: str, description: str | None = None, schema: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    return {"name": name} | {k: v for k, v in (("description", description), ("schema", schema)) if v}


def user(content: Content) -> Message:
    return {"role": "user", "content": content}


def result(id: str, content: Content) -> Message:
    return {"role": "tool", "tool_call_id": id, "content": content}


def reply(
    text: str,
    calls: Iterable[tuple[str, str, Any]],
    thinking: Sequence[Any] = (),
    native: Sequence[Mapping[str, Any]] = (),
) -> Message:
    """Each call is an id, a tool and its arguments. `thinking` holds the signed blocks that bind the past.

    The provider's `native` blocks or items say which calls come from code.
    """
    callers = {
        each.get("call_id") or each.get("id"): {"caller": each["caller"]}
        for each in native
        if is_from_code(each.get("caller"))
    }
    tool_calls = [
        {"id": id, "type": "function", "function": {"name": tool, "arguments": as_json(arguments)}}
        | callers.get(id, {})
        for id, tool, arguments in calls
    ]
    optional = {"tool_calls": tool_calls, "thinking_blocks": list(thinking)}
    return {"role": "assistant", "content": text} | {name: given for name, given in optional.items() if given}


def signed(thought: str) -> dict[str, str]:
    return {"type": "thinking", "thinking": thought}


def usage(
    input_tokens: int, output_tokens: int, cached_tokens: int, written_tokens: int, hosted_calls: int
) -> dict[str, Any] | None:
    """`hosted_calls` ran at the provider, which then adds up several passes over the context."""
    if not input_tokens:
        return None
    details = {"cached_tokens": cached_tokens} | (
        {"cache_write_tokens": written_tokens} if written_tokens else {}
    )
    return {
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens,
        "prompt_tokens_details": details,
    } | ({"server_tool_use": {"requests": hosted_calls}} if hosted_calls else {})


def response(message: Message, usage: dict[str, Any] | None, stop: str | None, model: object) -> Message:
    """A reply with what is known of its request. `stop` is None if the framework does not say."""
    choice = {"message": message} | ({"finish_reason": stop} if stop else {})
    return {"choices": [choice], "usage": usage, "model": model if isinstance(model, str) else None}


def lacks_arguments(written: Any, schema: Mapping[str, Any] | None) -> bool:
    """A call that was cut off before its arguments is valid, and would run with all its defaults."""
    is_blank = written is None or (isinstance(written, str) and not written.strip())
    return is_blank and bool(schema and schema.get("properties"))


def as_json(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else _encode(arguments or {})


def calls_in(message: Message) -> list[tuple[str, str, str]]:
    """The id, the tool and the arguments, as the model wrote them, of each call."""
    calls = [(call["id"], call.get("function") or call["custom"]) for call in message.get("tool_calls") or ()]
    return [(id, call["name"], as_json(call.get("arguments"))) for id, call in calls]


def calls_shown(message: Message, ids: Sequence[str | None]) -> list[tuple[str, str] | None]:
    """The tool and arguments to send for each of a framework's calls, or None for the second of a double."""
    left = calls_in(message)
    found = []
    for id in ids:
        at = next((at for at, call in enumerate(left) if call[0] == id), None)
        found.append(None if at is None else left.pop(at)[1:])
    return found


def canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments


def marks_of(message: Message) -> list[Hashable]:
    """What a message is known by. For a reply any one call will do, since a filter may drop others."""
    calls: list[Hashable] = [(id, tool, canonical(arguments)) for id, tool, arguments in calls_in(message)]
    content = message.get("content") or ""
    return calls or [(message["role"], text_of(content), repr(media_in(content)))]


def text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def image_part(url: str, **details: Any) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url, **details}}


def file_part(native: Any) -> dict[str, Any]:
    """Whatever is neither text nor an image, in the framework's own form."""
    return {"type": "file", "file": native}


def content_of(parts: list[dict[str, Any]]) -> Content:
    return parts if media_in(parts) else text_of(parts)


def text_of(content: Content) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part.get("type") == "text")


def media_in(content: Content) -> list[dict[str, Any]]:
    return [] if isinstance(content, str) else [part for part in content if part.get("type") != "text"]
