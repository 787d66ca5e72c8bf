"""Bare messages in one of the three formats: a list, JSON Lines, or the body of a request."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from counterfoil.context.formats.base import Message
from counterfoil.upkeep.transcripts.log import Item, Log
from counterfoil.upkeep.transcripts.omissions import Omissions

Record = dict[str, Any]

_CHAT, _RESPONSES, _ANTHROPIC = "openai-chat", "openai-responses", "anthropic"
_BLOCKS = {
    **dict.fromkeys(("image_url", "input_audio", "file"), _CHAT),
    **dict.fromkeys(("input_text", "output_text", "input_image", "input_file"), _RESPONSES),
    **dict.fromkeys(
        ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document"), _ANTHROPIC
    ),
}
_ITEM_ENDINGS = ("_call", "_output", "reasoning", "compaction", "item_reference")
_OTHER_ITEMS = ("mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "agent_message", "program")


def read(records: Iterable[tuple[int, Record]], omissions: Omissions, format: str | None) -> Log:
    found, votes = list(_unwrapped(records, omissions)), Counter[str]()
    for _, record in found:
        votes.update(_signs(record))
    log = Log("messages", format or max((_CHAT, _ANTHROPIC, _RESPONSES), key=votes.__getitem__))
    for line, record in found:
        if "role" in record or "choices" in record or (log.format == _RESPONSES and _is_item(record)):
            log.items.append(Item(line, record))
        else:
            omissions.no_message(line, record.get("type"))
    return log


def _unwrapped(records: Iterable[tuple[int, Record]], omissions: Omissions) -> Iterator[tuple[int, Record]]:
    has_body = False
    for line, record in records:
        match record:
            case {"role": _}:
                yield line, record
            case {"messages": list()} | {"input": list()} if has_body:
                omissions.note(line, "a further conversation; only the file's first is imported")
            case {"messages": list(listed)} | {"input": list(listed)}:
                has_body = True
                if instructions := record.get("system") or record.get("instructions"):
                    yield line, {"role": "system", "content": instructions}
                yield from _objects(line, [*listed, *_output_of(record)], omissions)
            case {"output": list(), "object": "response"}:
                yield from _objects(line, _output_of(record), omissions)
            case _:
                yield line, record


def _output_of(record: Record) -> list[Any]:
    return list(record["output"]) if isinstance(record.get("output"), list) else []


def _objects(line: int, values: list[Any], omissions: Omissions) -> Iterator[tuple[int, Record]]:
    for value in values:
        if isinstance(value, dict):
            yield line, value
        else:
            omissions.no_message(line, None)


def _is_item(record: Record) -> bool:
    """Items of types yet to come are told from other records by their id."""
    kind = record.get("type")
    return isinstance(kind, str) and (kind.endswith(_ITEM_ENDINGS) or kind in _OTHER_ITEMS or "id" in record)


def _signs(message: Message) -> Iterator[str]:
    """The formats that a message's fields point to. Plain text points to none."""
    kind, content = message.get("type"), message.get("content")
    if message.get("tool_calls") or message.get("role") == "tool" or "choices" in message:
        yield _CHAT
    elif "stop_reason" in message:
        yield _ANTHROPIC
    elif "role" not in message and isinstance(kind, str) and kind.endswith(_ITEM_ENDINGS):
        yield _RESPONSES
    for block in content if isinstance(content, list) else ():
        if isinstance(block, dict) and isinstance(block.get("type"), str) and block["type"] in _BLOCKS:
            yield _BLOCKS[block["type"]]
