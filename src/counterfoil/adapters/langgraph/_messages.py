"""LangChain's messages to the shared form and back."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from counterfoil.adapters import _messages as chat
from counterfoil.adapters._messages import Content, Entry

_THINKING = ("thinking", "redacted_thinking", "reasoning_content")  # the last is Bedrock's name


def read(messages: Sequence[BaseMessage]) -> list[Entry]:
    return [entry_of(message) for message in messages if not _is_guess(message)]


def _is_guess(message: BaseMessage) -> bool:
    """deepagents makes one for a missing result, where the session knows."""
    if not isinstance(message, ToolMessage) or message.status != "error":
        return False
    return str(message.content).startswith(
        f"Tool call {message.name} with id {message.tool_call_id} did not complete"
    )


def entry_of(message: BaseMessage) -> Entry:
    if isinstance(message, AIMessage):
        asked: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
        calls = [(call["id"], call["name"] or "", call["args"]) for call in asked if call["id"]]
        is_claude = not str(message.response_metadata.get("model_provider")).startswith("google")
        thinking = [chat.signed(block.get("thinking", "")) for block in _thinking(message) if is_claude]
        blocks = [block for block in message.content if isinstance(block, dict)]
        return Entry(chat.reply(str(message.text), calls, thinking, blocks), message, message.id)
    content = content_of(message.content)
    if isinstance(message, ToolMessage):
        return Entry(chat.result(message.tool_call_id, content), message, is_error=message.status == "error")
    return Entry({"role": "system" if message.type == "system" else "user", "content": content}, message)


def _thinking(message: AIMessage) -> list[dict[str, Any]]:
    return [block for block in message.content if isinstance(block, dict) and block.get("type") in _THINKING]


def content_of(content: str | Sequence[Any]) -> Content:
    return content if isinstance(content, str) else chat.content_of([_part(block) for block in content])


def _part(block: Any) -> dict[str, Any]:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return chat.text_part(text)
        case {"type": "image_url", "image_url": {"url": _}}:
            return dict(block)
        case {"type": "image", "base64": str(data), "mime_type": str(kind)}:
            return chat.image_part(f"data:{kind};base64,{data}")
    return chat.file_part(block)


def native_content(content: Content) -> str | list[Any]:
    if isinstance(content, str):
        return content
    return [part["file"] if part["type"] == "file" else part for part in content]


def write(entries: Sequence[Entry]) -> list[Any]:
    return [_made(entry) if entry.native is None else _changed(entry) for entry in entries]


def _made(entry: Entry) -> BaseMessage:
    content = native_content(entry.message["content"] or "")
    if entry.role == "assistant":
        calls = chat.calls_in(entry.message)
        return AIMessage(content, tool_calls=[_call(id, tool, given) for id, tool, given in calls])
    if entry.role == "tool":
        status = "error" if entry.is_error else "success"
        return ToolMessage(content, tool_call_id=entry.message["tool_call_id"], status=status)
    return HumanMessage(content)


def _call(id: str, tool: str, arguments: str) -> dict[str, Any]:
    return {"type": "tool_call", "id": id, "name": tool, "args": json.loads(arguments or "{}")}


def _changed(entry: Entry) -> Any:
    message = entry.native
    if not entry.is_changed:
        return message
    if entry.role == "user":
        return message.model_copy(update={"content": native_content(entry.message["content"])})
    if isinstance(message, ToolMessage):
        content = native_content(entry.message["content"])
        return message.model_copy(
            update={"content": content, "status": "error" if entry.is_error else "success"}
        )
    sent = chat.calls_shown(entry.message, [call["id"] for call in message.tool_calls])
    calls = [
        call | _call(call["id"], *now) if now else call
        for call, now in zip(message.tool_calls, sent, strict=True)
        if now or not call["id"]
    ]
    shown = {call["id"]: call for call in calls}
    stale = [] if "thinking_blocks" in entry.message else _thinking(message)
    content = message.content
    if isinstance(content, list):
        content = [_with_arguments(block, shown) for block in _once(content) if block not in stale]
    return message.model_copy(update={"content": content, "tool_calls": calls})


def _once(blocks: list[Any]) -> list[Any]:
    """Less the second block of a call that came twice."""
    calls = [_call_in(block) for block in blocks]
    return [block for at, block in enumerate(blocks) if calls[at] is None or calls[at] not in calls[:at]]


def _call_in(block: Any) -> tuple[Any, Any] | None:
    match block:
        case {"type": "tool_use", "id": id, "input": given} | {"call_id": id, "arguments": given}:
            return id, given
    return None


def _with_arguments(block: Any, calls: dict[str, dict[str, Any]]) -> Any:
    """Some providers repeat a call among the blocks of content."""
    match block:
        case {"type": "tool_use", "id": id} if id in calls:
            return {**block, "name": calls[id]["name"], "input": calls[id]["args"]}
        case {"type": "function_call", "call_id": id} if id in calls:
            return {**block, "name": calls[id]["name"], "arguments": json.dumps(calls[id]["args"])}
    return block


def usage_of(message: AIMessage) -> dict[str, Any] | None:
    if (used := message.usage_metadata) is None:
        return None
    details: dict[str, Any] = dict(used.get("input_token_details", {}))
    cached = details.get("cache_read") or 0
    by_lifetime = sum(details.get(f"ephemeral_{lifetime}_input_tokens") or 0 for lifetime in ("5m", "1h"))
    written = details.get("cache_creation") or by_lifetime
    hosted = sum(block["type"] == "server_tool_call" for block in message.content_blocks)
    return chat.usage(used["input_tokens"], used["output_tokens"], cached, written, hosted)
