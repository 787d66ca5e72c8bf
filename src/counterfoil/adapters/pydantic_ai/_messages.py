"""Pydantic AI's messages to the shared form and back. Each part of a request is an entry of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple, TypeGuard

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai import ToolDefinition
from pydantic_ai.messages import (
    BinaryContent,
    ImageUrl,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    MultiModalContent,
    NativeToolCallPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
    is_multi_modal_content,
)

from counterfoil.adapters import _messages as chat
from counterfoil.adapters._messages import Content, Entry
from counterfoil.formats.stops import Ending, ending_of

_PLAIN_PARTS = (ToolReturnPart, UserPromptPart)  # the framework reads the content of their subclasses


class _Part(NamedTuple):
    request: ModelRequest
    part: Any  # None stands for a request that has no parts


def read(history: Sequence[ModelMessage]) -> list[Entry]:
    return [entry for message in history for entry in _entries(message)]


def _entries(message: ModelMessage) -> Iterator[Entry]:
    if isinstance(message, ModelResponse):
        yield entry_of(message)
        return
    results = [part for part in message.parts if isinstance(part, ToolReturnPart)]
    others = [part for part in message.parts if not isinstance(part, ToolReturnPart)]
    for part in results:
        if part.outcome != "interrupted":  # a guess made for a missing result, where the session knows
            said = chat.result(part.tool_call_id, result_content(part))
            yield Entry(said, _Part(message, part), is_error=part.outcome != "success")
    for other in others if message.parts else [None]:
        if isinstance(other, UserPromptPart):
            yield Entry(chat.user(content_of(other.content)), _Part(message, other))
        else:
            yield Entry({"role": "system", "content": ""}, _Part(message, other))


def entry_of(response: ModelResponse) -> Entry:
    calls = [(call.tool_call_id, call.tool_name, call.args) for call in response.tool_calls]
    thinking = [chat.signed(part.content) for part in response.parts if _is_signed(part, response)]
    callers = [
        {"id": call.tool_call_id, "caller": value}
        for call in response.tool_calls
        for name, value in (call.provider_details or {}).items()
        if name.endswith("caller")
    ]
    return Entry(chat.reply(response.text or "", calls, thinking, callers), response)


def _is_signed(part: Any, response: ModelResponse) -> TypeGuard[ThinkingPart]:
    by_claude = response.provider_name == "anthropic" or "claude" in (response.model_name or "")
    return by_claude and isinstance(part, ThinkingPart) and bool(part.signature)


def result_content(part: ToolReturnPart[Any, Any]) -> Content:
    return content_of([part.model_response_str(wrap_if_error=False), *part.files])


def content_of(items: str | Sequence[Any]) -> Content:
    if isinstance(items, str):
        return items
    return chat.content_of([part for item in items if (part := _part(item))])


def _part(item: Any) -> dict[str, Any] | None:
    if isinstance(item, BinaryContent) and item.is_image:
        return chat.image_part(item.data_uri)
    if isinstance(item, ImageUrl):
        return chat.image_part(item.url)
    if is_multi_modal_content(item):
        return chat.file_part(_media().dump_python(item, mode="json"))
    text = getattr(item, "content", item)
    return (
        chat.text_part(text if isinstance(text, str) else repr(text))
        if text and not _is_marker(item)
        else None
    )


def _is_marker(item: Any) -> bool:
    return getattr(item, "kind", None) == "cache-point"


@cache
def _media() -> TypeAdapter[Any]:
    return TypeAdapter(MultiModalContent, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


def native_content(content: Content) -> Any:
    return content if isinstance(content, str) else [_item(part) for part in content]


def _item(part: dict[str, Any]) -> Any:
    match part:
        case {"image_url": {"url": url}}:
            return BinaryContent.from_data_uri(url) if url.startswith("data:") else ImageUrl(url)
        case {"file": file}:
            return _media().validate_json(chat.as_json(file))
    return part["text"]


def write(entries: Sequence[Entry]) -> list[ModelMessage]:
    history: list[ModelMessage] = []
    tools: dict[str, str] = {}
    for is_reply, group in groupby(entries, key=lambda entry: entry.role == "assistant"):
        if is_reply:
            for entry in group:
                history.append(_response(entry))
                tools = {id: tool for id, tool, _ in chat.calls_in(entry.message)}
            continue
        asked = list(group)
        parts = [part for entry in asked if (part := _request_part(entry, tools))]
        requests = [entry.native.request for entry in asked if entry.native]
        is_as_given = len(requests) == len(asked) and not any(entry.is_changed for entry in asked)
        given = list({id(request): request for request in requests}.values())
        if is_as_given and sum(len(request.parts) for request in given) == len(parts):
            history += given
        else:
            history.append(replace(given[-1], parts=parts) if given else ModelRequest(parts))
    return history


def _request_part(entry: Entry, tools: dict[str, str]) -> Any:
    if entry.native and (not entry.is_changed or type(entry.native.part) not in _PLAIN_PARTS):
        return entry.native.part
    content = native_content(entry.message["content"])
    if entry.role == "user":
        return UserPromptPart(content)
    id = entry.message["tool_call_id"]
    name = entry.native.part.tool_name if entry.native else tools[id]
    return ToolReturnPart(name, content, id, outcome="failed" if entry.is_error else "success")


def with_results(message: ModelMessage, results: Sequence[Entry]) -> ModelMessage:
    """With their content in place of its own."""
    contents = {id(entry.native.part): native_content(entry.message["content"]) for entry in results}
    if not contents or isinstance(message, ModelResponse):
        return message
    parts = [
        replace(part, content=contents[id(part)])
        if type(part) is ToolReturnPart and id(part) in contents
        else part
        for part in message.parts
    ]
    return replace(message, parts=parts)


def _response(entry: Entry) -> ModelResponse:
    calls = chat.calls_in(entry.message)
    response: ModelResponse | None = entry.native
    if response is None:
        text = chat.text_of(entry.message["content"] or "")
        said: list[ModelResponsePart] = [TextPart(text)] if text or not calls else []
        return ModelResponse([*said, *(ToolCallPart(tool, arguments, id) for id, tool, arguments in calls)])
    if not entry.is_changed:
        return response
    sent = iter(chat.calls_shown(entry.message, [call.tool_call_id for call in response.tool_calls]))
    parts: list[ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, ToolCallPart):
            if now := next(sent):
                changes: dict[str, Any] = {"tool_name": now[0], "args": now[1]}
                parts.append(replace(part, **changes))
        elif "thinking_blocks" in entry.message or not _is_signed(part, response):
            parts.append(part)
    return replace(response, parts=parts)


def dump(response: ModelResponse) -> Any:
    return ModelMessagesTypeAdapter.dump_python([response], mode="json")


def load(data: Any) -> ModelResponse:
    (response,) = ModelMessagesTypeAdapter.validate_json(chat.as_json(data))
    assert isinstance(response, ModelResponse)
    return response


def usage_of(response: ModelResponse) -> dict[str, Any] | None:
    used = response.usage
    hosted = sum(isinstance(part, NativeToolCallPart) for part in response.parts)
    return chat.usage(
        used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens, hosted
    )


def stop_of(response: ModelResponse, tools: Sequence[ToolDefinition]) -> str | None:
    if response.state == "incomplete":
        return "incomplete"
    own = (response.provider_details or {}).get("finish_reason")
    if isinstance(own, str) and ending_of(own) is Ending.CUT_OFF:
        return own
    stop = "tool_calls" if response.finish_reason == "tool_call" else response.finish_reason
    if own or not response.provider_name or ending_of(stop) is not Ending.WHOLE:
        return stop
    # The provider gave no reason, as when its stream breaks, and the framework may have made one up.
    schemas = {tool.name: tool.parameters_json_schema for tool in tools}
    is_blank = any(
        chat.lacks_arguments(call.args, schemas.get(call.tool_name)) for call in response.tool_calls[-1:]
    )
    return "incomplete" if is_blank else stop


def without_doubles(response: ModelResponse) -> ModelResponse:
    """The framework ends its run at a call that came twice."""
    marks = [
        (part.tool_call_id, part.tool_name, chat.canonical(chat.as_json(part.args)))
        if isinstance(part, ToolCallPart)
        else at
        for at, part in enumerate(response.parts)
    ]
    parts = [part for at, part in enumerate(response.parts) if marks.index(marks[at]) == at]
    return response if len(parts) == len(marks) else replace(response, parts=parts)
