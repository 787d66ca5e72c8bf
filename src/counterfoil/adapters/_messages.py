"""Messages in the one form that the adapters share: OpenAI Chat's."""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

Message = dict[str, Any]
Content = str | list[dict[str, Any]]  # text, or a list of text, image and file parts

_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


@dataclass(frozen=True)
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


class Reader:
    """Reads a history that mostly holds the same objects as the last one, and converts only the others."""

    def __init__(self, read: Callable[[list[Any]], list[Entry]]) -> None:
        self._read = read
        self._known: dict[int, tuple[Any, list[Entry]]] = {}  # it holds each message, so no id is reused

    def __call__(self, history: Sequence[Any]) -> list[Entry]:
        known = [self._known.get(id(message)) or (message, self._read([message])) for message in history]
        self._known = {id(pair[0]): pair for pair in known}
        return [entry for _, entries in known for entry in entries]


def user(content: Content) -> Message:
    return {"role": "user", "content": content}


def result(id: str, content: Content) -> Message:
    return {"role": "tool", "tool_call_id": id, "content": content}


def reply(text: str, calls: Iterable[tuple[str, str, Any]], thinking: Sequence[Any] = ()) -> Message:
    """Each call is an id, a tool and its arguments. `thinking` holds the signed blocks that bind the past."""
    tool_calls = [
        {"id": id, "type": "function", "function": {"name": tool, "arguments": as_json(arguments)}}
        for id, tool, arguments in calls
    ]
    optional = {"tool_calls": tool_calls, "thinking_blocks": list(thinking)}
    return {"role": "assistant", "content": text} | {name: given for name, given in optional.items() if given}


def signed(thought: str) -> dict[str, str]:
    return {"type": "thinking", "thinking": thought}


def usage(input_tokens: int, output_tokens: int, cached_tokens: int) -> dict[str, Any] | None:
    if not input_tokens:
        return None
    details = {"cached_tokens": cached_tokens}
    return {
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens,
        "prompt_tokens_details": details,
    }


def as_json(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else _encode(arguments or {})


def calls_in(message: Message) -> list[tuple[str, str, str]]:
    """The id, the tool and the arguments, as the model wrote them, of each call."""
    calls = [(call["id"], call.get("function") or call["custom"]) for call in message.get("tool_calls") or ()]
    return [(id, call["name"], as_json(call.get("arguments"))) for id, call in calls]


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
