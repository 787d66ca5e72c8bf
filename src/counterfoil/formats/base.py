"""What a format must do: take a message apart, put answers together, and read what a request used."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

from counterfoil.errors import CounterfoilError
from counterfoil.values import Content, parsed_arguments, plain, strict_json

Message = dict[str, Any]
Path = list[str | int]  # the keys and indexes that lead to a part of a message
K = TypeVar("K")

NO_CONTENT = "[no content]"  # Anthropic refuses an empty message

# Calls and results as blocks, by their type or their only field, and whose they are.
_FOREIGN_BLOCKS = {
    **dict.fromkeys(
        ("tool_use", "tool_result"), 'Anthropic\'s format. Open a session with format="anthropic"'
    ),
    **dict.fromkeys(("toolUse", "toolResult"), "the format of Bedrock's Converse API"),
    **dict.fromkeys(("functionCall", "functionResponse"), "Gemini's own format"),
    **dict.fromkeys(("function_call", "function_response"), "Gemini's own format, or a framework's"),
    **dict.fromkeys(("tool_call", "tool-call", "tool-result"), "a framework's own format"),
}
_TOOL_NAME, _NOT_IN_NAMES = re.compile(r"[A-Za-z0-9_-]{1,64}"), re.compile(r"[^A-Za-z0-9_-]")
# What laxer providers let a tool be called, less the prefixes that OpenAI's models make up.
_LAX_NAME = re.compile(r"(?!multi_tool_use\.|functions\.)[A-Za-z0-9_.:/-]{1,128}")


class ToolUse(NamedTuple):
    """A call as a model wrote it. A `freeform` tool takes one text, which goes under "input"."""

    id: str
    tool: str
    arguments: Any
    path: Path
    freeform: bool = False


class Route(NamedTuple):
    """Where a call belongs and comes from, beyond its tool's name."""

    group: str | None = None  # its namespace or toolset
    fields: dict[str, Any] | None = None  # which its result must repeat
    from_code: bool = False  # its result goes to a running program, and not to the model


class Naming(NamedTuple):
    id: str
    tool: str


class ToolResult(NamedTuple):
    """A tool's result, given as a message or a part of one."""

    id: str
    content: Content
    fields: dict[str, Any]
    is_error: bool = False


class Utterance(NamedTuple):
    """Any other message. `shown` is as much like it as a provider accepts."""

    message: Message
    shown: Message
    by_model: bool
    usage: dict[str, Any] | None = None
    joined: bool = False  # it is the rest of a message that began with results
    continues: bool | None = False  # it is a further item of one reply; None if only the session can tell
    reply: str | None = None  # the id of the response, and its model
    model: str | None = None
    stop: str | None = None  # why the reply stopped, in the provider's word. A bare message does not say.
    done: bool | None = True  # whether it ends the turn, if no call waits. None leaves that as it was.
    is_left_out: bool = False  # no form of it would be accepted
    is_retold: bool = False  # its calls were made and answered before
    waits: bool = False  # the provider is in the middle of a call of its own, so only results may follow
    compacts: bool = False  # it stands for all that came before its reply
    ran_tools: bool = False  # the provider did, while it made the reply
    lost_call: bool = False  # a call was cut off that no result can answer


class Answer(NamedTuple):
    id: str
    use: ToolUse
    content: Content
    fields: dict[str, Any]
    is_error: bool


class ProviderCall(NamedTuple):
    """A call to one of the provider's own tools, or its output. The caller runs it, and not the session."""

    id: str
    is_output: bool

    @property
    def other(self) -> "ProviderCall":
        return ProviderCall(self.id, not self.is_output)


class Image(NamedTuple):
    media_type: str
    base64: str


class Format(ABC):
    groups_results: ClassVar[bool] = False  # whether all of a round's results go in one message
    ids: ClassVar[re.Pattern[str]] = re.compile(r"(?s).*")  # the ids of calls that the provider takes back
    reuses_ids: ClassVar[bool] = True  # whether two replies may use one id
    joins_replies: ClassVar[bool] = True  # whether the model's messages in a row are read as one turn
    sends_system_apart: ClassVar[bool] = False  # so the provider's own summary does not stand for it
    block_types: ClassVar[tuple[str, ...]]  # of the content blocks that no other format has

    @abstractmethod
    def recognises(self, message: Message) -> bool:
        """Whether it has fields that only this format's messages have."""

    def is_message(self, record: dict[str, Any]) -> bool:
        """Whether a record of a file is meant as a message, sound or not."""
        return has_role(record) or "choices" in record

    @abstractmethod
    def parts(self, raw: Any, max_depth: int) -> list[Utterance | ToolResult]:
        """Check a dict or an SDK object, and split it into the results it gives and what else it says."""

    def gathered(self, given: list[Any]) -> list[Any]:
        """What was added together, with the pieces that mean something only as a whole made one."""
        return given

    def following(self, reply: Utterance, waiting: list[Message]) -> Utterance:
        """The reply, as it must be shown after those that were `waiting` for it."""
        return reply

    @abstractmethod
    def tool_uses(self, message: Message) -> list[ToolUse]: ...

    def route(self, message: Message, use: ToolUse) -> Route:
        return Route()

    @abstractmethod
    def renamed(self, shown: Message, names: Sequence[Naming | None]) -> Message | None:
        """With these for its calls, less those given as None. None if that leaves nothing."""

    def acceptable_result(self, content: Content, *, is_error: bool) -> Content:
        return content or ""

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

    def images(self, message: Message) -> list[Path]:
        return [["content", index] for index, block in enumerate(blocks_of(message)) if self.image_in(block)]

    def split_results(self, message: Message, keys: Sequence[K], rest: K) -> dict[K, Message]:
        """A message of results, divided. Each result goes under its key, and all else under `rest`."""
        return {keys[0]: message}

    def join_results(self, results: Message, rest: Message) -> Message:
        """Put results back into the message that they came in."""
        return rest | {"content": results["content"] + rest["content"]}

    def mark_for_cache(self, view: list[Message], ends: Sequence[int]) -> list[Message]:
        """Ask for the prefixes of these lengths to be cached, if the provider must be asked."""
        return view

    def may_be_misplaced(self, message: Message, before: Iterable[Message], *, is_first_round: bool) -> bool:
        """Whether a view needs `in_order` once this is added, after these others since the last reply."""
        return False

    def in_order(self, view: list[Message]) -> list[Message]:
        """With each message where the provider allows it."""
        return view

    def is_instruction(self, message: Message) -> bool:
        return message.get("role") in ("system", "developer")

    def text_block(self, text: str) -> dict[str, Any]:
        return {"type": "text", "text": text}

    def notice(self, text: str) -> Message:
        return {"role": "user", "content": text}

    def may_end_turn(self, message: Message) -> bool:
        """Whether a model that said this last has finished, for the replies of format 1, which do not say."""
        return message.get("role") == "assistant"

    def needs_sequel(self, message: Message) -> bool:
        """Whether a provider refuses this item unless the model's next item follows it."""
        return False

    def provider_call(self, message: Message) -> ProviderCall | None:
        return None

    def awaited_call(self, message: Message) -> ProviderCall | None:
        """As `provider_call`, with all else that the caller must answer, such as a request for approval."""
        return None

    def program_of(self, message: Message) -> ProviderCall | None:
        """The program that this item starts, or else, as an output, the one that it comes from."""
        return None

    def output_texts(self, message: Message) -> list[Path]:
        """Where the output of a provider's own tool holds text that a stub can stand for."""
        return []

    def signed(self, message: Message) -> list[Path]:
        """The blocks of a model's message whose signatures cover all that comes before them."""
        return []


def has_role(value: Any) -> bool:
    """Whether it is a message proper, and not another item of a Responses reply or a log's own record."""
    return isinstance(value, dict) and "role" in value


def has_content(message: Message) -> bool:
    return bool(message["content"])


def blocks_of(message: Message) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def is_only_block(message: Message, path: Path) -> bool:
    return path == ["content", 0] and len(message["content"]) == 1


def system_message(content: Any) -> Message:
    return {"role": "system", "content": content}


def bad_message(problem: str) -> CounterfoilError:
    return CounterfoilError("bad_message", f"A message cannot be added: {problem}. Nothing was added.")


def as_dict(raw: Any, max_depth: int) -> Message:
    message = _as_sent(raw)
    for name in ("content", "tool_calls", "output") if isinstance(message, dict) else ():
        if isinstance(message.get(name), list):
            message = message | {name: [_as_sent(item) for item in message[name]]}
    message = plain(message, max_depth, "the message")
    if not isinstance(message, dict):
        raise bad_message(f"it is a {type(raw).__name__}, and not a dict or an SDK's message")
    return message


def _as_sent(raw: Any) -> Any:
    """An SDK's object without the fields that the SDK made up, which a provider would refuse."""
    if not callable(dump := getattr(raw, "model_dump", None)):
        return raw
    unsent = getattr(raw, "__api_exclude__", None)
    fields = dump(mode="json", by_alias=True, exclude_unset=True, exclude=unsent)
    for name in ("output", "content"):
        if isinstance(fields.get(name), list):
            fields[name] = [_as_sent(item) for item in getattr(raw, name, fields[name])]
    return fields


def take_usage(message: Message) -> dict[str, Any] | None:
    usage = message.pop("usage", None)
    return usage if isinstance(usage, dict) else None


def origin(response: Message) -> dict[str, Any]:
    """The fields of an `Utterance` that say which response it came in."""
    given = {"reply": response.get("id"), "model": response.get("model")}
    return {name: value for name, value in given.items() if value and isinstance(value, str)}


def require_role(message: Message, roles: Sequence[str]) -> None:
    if message.get("role") not in roles:
        raise bad_message(f"its role is {str(message.get('role'))[:40]!a}, and not one of {', '.join(roles)}")
    if not isinstance(message.get("content"), str | list | None):
        raise bad_message("its content is neither text nor a list of parts")


def refuse_foreign(message: Message, own: Sequence[str] = ()) -> None:
    """Another format's call would pass for the model's last word, and its result for the user's."""
    marks = ["functionCall"] if "parts" in message and "content" not in message else []
    for block in blocks_of(message):
        if isinstance(block, dict):
            marks += [str(block["type"])] if block.get("type") else [name for name in block if block[name]]
    for mark in marks:
        if mark in _FOREIGN_BLOCKS and mark not in own:
            raise bad_message(f"it is in {_FOREIGN_BLOCKS[mark]}")


def result_in(message: Message, id: str, content: str, *, is_error: bool = False) -> ToolResult:
    """The result in a message or block, from the names of the fields that hold its id and its content."""
    if not isinstance(message.get(id), str):
        raise bad_message(f"a tool's result needs a {id}")
    value = message.get(content)
    if not isinstance(value, str | list):
        value = "" if value is None else strict_json(value)
    unsent = ("role", "type", "created_by", id, content)
    fields = {name: field for name, field in message.items() if name not in unsent}
    return ToolResult(message[id], value, fields, is_error)


def is_from_code(caller: Any) -> bool:
    return isinstance(caller, dict) and caller.get("type") != "direct"


def acceptable_name(tool: str) -> str:
    """A model can make up any name, and providers refuse a history that holds some."""
    return tool if _TOOL_NAME.fullmatch(tool) else _NOT_IN_NAMES.sub("_", tool[:64]) or "unnamed"


def needs_lax_provider(tool: str) -> bool:
    """Whether only some providers take this name. One that was offered such a tool does."""
    return not _TOOL_NAME.fullmatch(tool) and bool(_LAX_NAME.fullmatch(tool))


def acceptable_arguments(written: Any, max_depth: int) -> str:
    """The text of a JSON object, which is all that providers take. Other arguments are wrapped in one."""
    try:
        arguments = parsed_arguments(written, max_depth)
    except CounterfoilError:
        return json.dumps({"invalid_arguments": written})
    return written if _is_strict_object(written) else strict_json(arguments)


def _is_strict_object(written: Any) -> bool:
    if not isinstance(written, str) or not written.lstrip().startswith("{"):
        return False
    constants: list[str] = []
    if "NaN" in written or "Infinity" in written:
        json.loads(written, parse_constant=constants.append)
    return not constants


def text_in(holder: dict[str, Any], field: str) -> str:
    """What a stream that was cut off may not have filled in."""
    value = holder.get(field)
    return value if isinstance(value, str) else "" if value is None else strict_json(value)


def without(holder: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in holder.items() if name not in names}


def from_data_url(url: Any) -> Image | None:
    if not isinstance(url, str) or not url.startswith("data:image/"):
        return None
    start, found, data = url.partition(";base64,")
    return Image(start.removeprefix("data:"), data) if found else None


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"
