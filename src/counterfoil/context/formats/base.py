"""What a format must do: take a message apart, and put answers together."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.outputs import Content
from counterfoil.ledger.requests import parsed_arguments
from counterfoil.values import plain, strict_json

Message = dict[str, Any]
Path = list[str | int]  # the keys and indexes that lead to a part of a message


class Wish(NamedTuple):
    """A call as a model wrote it. A `freeform` tool takes one text, which goes under "input"."""

    id: str
    tool: str
    arguments: Any
    path: Path
    freeform: bool = False


class Given(NamedTuple):
    """A tool's result, given as a message or a part of one."""

    id: str
    content: Content
    fields: dict[str, Any]
    is_error: bool = False


class Spoken(NamedTuple):
    """Any other message. `shown` is as much like it as a provider accepts."""

    message: Message
    shown: Message
    by_model: bool
    usage: dict[str, Any] | None = None
    joined: bool = False  # it is the rest of a message that began with results
    continues: bool | None = False  # it is a further item of one reply; None if only the session can tell


class Answer(NamedTuple):
    id: str
    wish: Wish
    content: Content
    fields: dict[str, Any]
    is_error: bool


class Half(NamedTuple):
    id: str
    is_output: bool

    @property
    def other(self) -> "Half":
        return Half(self.id, not self.is_output)


class Image(NamedTuple):
    media_type: str
    base64: str


class Format(ABC):
    groups_results: ClassVar[bool] = False  # whether all of a round's results go in one message

    @abstractmethod
    def parts(self, given: Any, max_depth: int) -> list[Spoken | Given]:
        """Check a dict or an SDK object, and split it into the results it gives and what else it says."""

    @abstractmethod
    def wishes(self, message: Message) -> list[Wish]: ...

    @abstractmethod
    def answers(self, answers: Sequence[Answer]) -> list[Message]:
        """A message for each answer, or one for all, and then any that must follow them."""

    @abstractmethod
    def tool(self, name: str, description: str, schema: dict[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def image_in(self, block: Any) -> Image | None:
        """The image that a content block holds, unless it only points to one."""

    @abstractmethod
    def image_block(self, image: Image) -> dict[str, Any]: ...

    def text_block(self, text: str) -> dict[str, Any]:
        return {"type": "text", "text": text}

    def notice(self, text: str) -> Message:
        return {"role": "user", "content": text}

    def may_end_turn(self, message: Message) -> bool:
        """Whether a model that said this last, and asked for no call, has finished."""
        return message.get("role") == "assistant"

    def needs_sequel(self, message: Message) -> bool:
        """Whether a provider refuses this item unless the model's next item follows it."""
        return False

    def half(self, message: Message) -> Half | None:
        """If it is a call that the caller runs and answers with no help from the session, or that answer."""
        return None

    def output_texts(self, message: Message) -> list[Path]:
        """Where such an answer holds text that a stub can stand for."""
        return []

    def signed(self, message: Message) -> list[Path]:
        """The blocks of a model's message whose signatures cover all that comes before them."""
        return []


def bad_message(problem: str) -> CounterfoilError:
    return CounterfoilError("bad_message", f"A message cannot be added: {problem}. Nothing was added.")


def as_dict(given: Any, max_depth: int) -> Message:
    message = _as_sent(given)
    for name in ("content", "tool_calls", "output") if isinstance(message, dict) else ():
        if isinstance(message.get(name), list):
            message = message | {name: [_as_sent(item) for item in message[name]]}
    message = plain(message, max_depth, "the message")
    if not isinstance(message, dict):
        raise bad_message(f"it is a {type(given).__name__}, and not a dict or an SDK's message")
    return message


def _as_sent(given: Any) -> Any:
    """An SDK's object without the fields that the SDK made up, which a provider would refuse."""
    if not callable(dump := getattr(given, "model_dump", None)):
        return given
    unsent = getattr(given, "__api_exclude__", None)
    fields = dump(mode="json", by_alias=True, exclude_unset=True, exclude=unsent)
    for name in ("output", "content"):
        if isinstance(fields.get(name), list):
            fields[name] = [_as_sent(item) for item in getattr(given, name, fields[name])]
    return fields


def take_usage(message: Message) -> dict[str, Any] | None:
    usage = message.pop("usage", None)
    return usage if isinstance(usage, dict) else None


def require_role(message: Message, roles: Sequence[str]) -> None:
    if message.get("role") not in roles:
        raise bad_message(f"its role is {str(message.get('role'))[:40]!a}, and not one of {', '.join(roles)}")
    if not isinstance(message.get("content"), str | list | None):
        raise bad_message("its content is neither text nor a list of parts")


def given(message: Message, id: str, content: str, *, is_error: bool = False) -> Given:
    """The result in a message or block, from the names of the fields that hold its id and its content."""
    if not isinstance(message.get(id), str):
        raise bad_message(f"a tool's result needs a {id}")
    value = message.get(content)
    if not isinstance(value, str | list):
        value = "" if value is None else strict_json(value)
    fields = {name: field for name, field in message.items() if name not in ("role", "type", id, content)}
    return Given(message[id], value, fields, is_error)


def acceptable_arguments(written: Any, max_depth: int) -> Any:
    """Providers refuse a history with arguments that were cut off, so those are wrapped in an object."""
    try:
        parsed_arguments(written, max_depth)
    except CounterfoilError:
        return json.dumps({"invalid_arguments": written})
    return "{}" if written is None else written


def from_data_url(url: Any) -> Image | None:
    if not isinstance(url, str) or not url.startswith("data:image/"):
        return None
    start, found, data = url.partition(";base64,")
    return Image(start.removeprefix("data:"), data) if found else None


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"
