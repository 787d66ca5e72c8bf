"""Bare messages in one of the three formats: a list, JSON Lines, or the body of a request."""

from collections.abc import Iterable, Iterator
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.formats import FORMATS, detect
from counterfoil.formats.base import Message, blocks_of, has_role, system_message
from counterfoil.transcripts.log import Item, Log, Omissions
from counterfoil.transcripts.readers.known import LOGS

Record = dict[str, Any]

READABLE = f"{LOGS}, or OpenAI or Anthropic messages as JSON or JSON Lines"

_OTHER_CONTENT = ("parts", "message", "text", "value", "blocks", "body")
_OTHER_CALLS = ("toolCalls", "toolCallId", "callId", "toolUseID", "toolUseId", "toolInvocations")
_OTHER_BLOCKS = ("toolCall", "tool-call", "tool-result", "toolRequest", "toolResponse", "tool_call")
_SENT = {
    *("role", "type", "content", "name", "refusal", "tool_calls", "tool_call_id", "function_call", "audio"),
    *(
        "reasoning",
        "reasoning_content",
        "reasoning_details",
        "thinking_blocks",
        "extra_content",
        "id",
        "status",
    ),
    *("phase", "cache_control", "output_config", "stop_reason", "tools"),
}


def read(records: Iterable[tuple[int, Record]], omissions: Omissions, format: str | None) -> Log:
    found = list(_unwrapped(records, omissions))
    log = Log(format or detect(record for _, record in found))
    for line, record in found:
        if sign := _sign_of_another_format(record):
            raise _refusal(f"Line {line} is of a format that is not read: {sign}.")
        if not FORMATS[log.format].is_message(record):
            omissions.no_message(line, record.get("type"))
            continue
        if "extra" in record:
            omissions.note(line, "the field 'extra', which is a harness's own", routine=True)
            record = _less_extra(record)
        log.items.append(Item(line, record))
    if log.items and not any(has_role(item.message) or _is_item(item.message) for item in log.items):
        raise _refusal(f"Line {log.items[0].line} and the others like it are not messages.")
    return log


def as_sent(message: Message) -> Message:
    """Less every field that no provider takes, for a price. A harness keeps its own notes in others."""
    if has_role(message):
        return {name: value for name, value in message.items() if name in _SENT}
    return {name: value for name, value in message.items() if name != "usage"}


def _refusal(cause: str) -> CounterfoilError:
    return CounterfoilError("bad_transcript", f"{cause} Nothing was imported. Give {READABLE}.")


def _is_item(record: Record) -> bool:
    return not record.keys().isdisjoint(("choices", "call_id", "encrypted_content"))


def _less_extra(record: Record) -> Record:
    """mini-swe-agent keeps the whole response there, and so its usage."""
    message = {name: value for name, value in record.items() if name != "extra"}
    match record["extra"]:
        case {"response": {"usage": dict(usage)}}:
            return {"usage": usage} | message
    return message


def _sign_of_another_format(record: Record) -> str | None:
    """Read as one of the three, such a file would give messages that say nothing, or lose its calls."""
    if name := next((name for name in _OTHER_CALLS if record.get(name)), None):
        return f"it has the field {name!r}"
    if not has_role(record):
        is_wrapped = has_role(record.get("message")) and "type" in record
        return "its message is inside a record of some agent's own" if is_wrapped else None
    if not record.get("content") and not record.keys() & {"tool_calls", "type"}:
        name = next((name for name in _OTHER_CONTENT if record.get(name)), None)
        return name and f"its words are under {name!r}, and not 'content'"
    for block in blocks_of(record):
        if not isinstance(block, dict):
            continue
        if "type" not in block and block:
            return f"a block of its content has no type, but {next(iter(block))[:40]!a}"
        if block.get("type") in _OTHER_BLOCKS or not block.keys().isdisjoint(_OTHER_CALLS):
            return f"its block of type {str(block['type'])[:40]!a} is neither OpenAI's nor Anthropic's"
    return None


def _unwrapped(records: Iterable[tuple[int, Record]], omissions: Omissions) -> Iterator[tuple[int, Record]]:
    has_body = False
    for line, record in records:
        match record:
            case _ if has_role(record):
                yield line, record
            case {"messages": list()} | {"input": list()} if has_body:
                omissions.note(line, "a further conversation; only the file's first is imported")
            case {"messages": list(listed)} | {"input": list(listed)}:
                has_body = True
                if instructions := record.get("system") or record.get("instructions"):
                    yield line, system_message(instructions)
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
