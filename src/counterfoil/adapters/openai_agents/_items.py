"""The SDK's input items to the shared form and back. The items of one response make one entry."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from counterfoil.adapters import _messages as chat
from counterfoil.adapters._errands import is_errand_id
from counterfoil.adapters._messages import Content, Entry
from counterfoil.adapters._prefix import Converter

Item = dict[str, Any]

# The calls that are answered here and not at the provider: the tool's name, and the field with its arguments.
_LOCAL_CALLS = {
    "function_call": (None, "arguments"),
    "custom_tool_call": (None, "input"),
    "shell_call": ("shell", "action"),
    "local_shell_call": ("local_shell", "action"),
    "apply_patch_call": ("apply_patch", "operation"),
    "computer_call": ("computer", "action"),
}
_ANSWERS = {f"{kind}_output" for kind in _LOCAL_CALLS}
_NOT_BY_MODEL = _ANSWERS | {"mcp_approval_response", "item_reference", "compaction"}
_TEXT_ANSWERS = ("function_call_output", "custom_tool_call_output")


def read(items: str | list[Any]) -> list[Entry]:
    listed: list[Item] = [chat.user(items)] if isinstance(items, str) else items
    groups = [(by_model, list(group)) for (by_model, _), group in groupby(listed, key=_source)]
    return [
        entry
        for by_model, group in groups
        for entry in ([entry_of(group)] if by_model else map(_entry, group))
    ]


def reader() -> Converter[Item, Entry]:
    return Converter(read, lambda item: not _is_by_model(item))


def _source(item: Item) -> tuple[bool, bool]:
    """An errand may follow the model's last words, and is no part of them."""
    return _is_by_model(item), is_errand_id(item.get("call_id") or "")


def _is_by_model(item: Item) -> bool:
    return item["role"] == "assistant" if "role" in item else item.get("type") not in _NOT_BY_MODEL


def entry_of(items: list[Item]) -> Entry:
    text = "".join(chat.text_of(content_of(item["content"])) for item in items if "role" in item)
    calls = [call_in(item) for item in items if _is_local_call(item)]
    thinking = [chat.signed("") for item in items if _is_signed(item)]
    return Entry(chat.reply(text, calls, thinking, items), items)


def _is_local_call(item: Item) -> bool:
    is_hosted = (item.get("environment") or {}).get("type", "local") != "local"
    return item.get("type") in _LOCAL_CALLS and not is_hosted


def call_in(item: Item) -> tuple[str, str, Any]:
    tool, field = _LOCAL_CALLS[item["type"]]
    arguments = {field: item.get(field)} if field == "input" else item.get(field)
    return item["call_id"], tool or name_of(item["name"], item.get("namespace")), arguments


def name_of(tool: str, namespace: str | None) -> str:
    return f"{namespace}.{tool}" if namespace and namespace != tool else tool


def _is_signed(item: Item) -> bool:
    """LiteLLM carries Claude's signed thinking in a reasoning item."""
    model = str((item.get("provider_data") or {}).get("model"))
    return item.get("type") == "reasoning" and "encrypted_content" in item and "claude" in model


def _entry(item: Item) -> Entry:
    if item.get("type") in _ANSWERS:
        output = item.get("output", "")
        content = content_of(output) if item["type"] in _TEXT_ANSWERS else chat.as_json(output)
        return Entry(chat.result(item.get("call_id") or item["id"], content), item)
    role = "user" if item.get("role") == "user" else "system"
    return Entry({"role": role, "content": content_of(item.get("content", ""))}, item)


def content_of(content: str | Sequence[Item]) -> Content:
    return content if isinstance(content, str) else chat.content_of([_part(part) for part in content])


def _part(part: Item) -> dict[str, Any]:
    match part:
        case {"text": str(text)} | {"refusal": str(text)}:
            return chat.text_part(text)
        case {"type": "input_image", "image_url": str(url)}:
            return chat.image_part(url, **({"detail": part["detail"]} if part.get("detail") else {}))
    return chat.file_part(dict(part))


def native_content(content: Content) -> str | list[Item]:
    return content if isinstance(content, str) else [_native_part(part) for part in content]


def _native_part(part: dict[str, Any]) -> Item:
    match part:
        case {"image_url": {"url": url, "detail": detail}}:
            return {"type": "input_image", "image_url": url, "detail": detail}
        case {"image_url": {"url": url}}:
            return {"type": "input_image", "image_url": url}
        case {"file": dict(file)}:
            return file
    return {"type": "input_text", "text": part["text"]}


def write(entries: Sequence[Entry]) -> list[Any]:
    return [
        item for entry in entries for item in (_reply(entry) if entry.role == "assistant" else [_item(entry)])
    ]


def _item(entry: Entry) -> Item:
    item: Item | None = entry.native
    if item and not entry.is_changed:
        return item
    content = native_content(entry.message["content"])
    if entry.role == "user":
        return {"role": "user", "content": content}
    if item is None:
        return {"type": "function_call_output", "call_id": entry.message["tool_call_id"], "output": content}
    if item["type"] == "shell_call_output":
        outcome = item["output"][-1]["outcome"] if item["output"] else {"type": "exit", "exit_code": 0}
        return item | {"output": [{"stdout": content, "stderr": "", "outcome": outcome}]}
    return item if item["type"] == "computer_call_output" else item | {"output": content}


def _reply(entry: Entry) -> list[Item]:
    if entry.native is not None and not entry.is_changed:
        return list(entry.native)
    calls = chat.calls_in(entry.message)
    if entry.native is None:
        text = chat.text_of(entry.message["content"] or "")
        said = [{"role": "assistant", "content": text}] if text or not calls else []
        return said + [_function_call(*call) for call in calls]
    sent = iter(
        chat.calls_shown(entry.message, [item["call_id"] for item in entry.native if _is_local_call(item)])
    )
    items = []
    for item in entry.native:
        if _is_local_call(item):
            if now := next(sent):
                items.append(item | {"arguments": now[1]} if item["type"] == "function_call" else item)
        elif "thinking_blocks" in entry.message or not _is_signed(item):
            items.append(item)
    return items


def hosted_calls(items: list[Item]) -> int:
    return sum(str(item.get("type")).endswith("_call") and not _is_local_call(item) for item in items)


def _function_call(id: str, tool: str, arguments: str) -> Item:
    namespace, _, name = tool.rpartition(".")
    call = {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
    return call | {"namespace": namespace} if namespace else call
