"""Codex's rollouts: OpenAI Responses items, among events that retell them for its interface."""

from collections.abc import Iterable
from typing import Any

from counterfoil.context.formats.base import Message
from counterfoil.upkeep.transcripts.log import COMPACTED, REPEATED, Item, Log, moment_of
from counterfoil.upkeep.transcripts.omissions import Omissions

Record = dict[str, Any]

_TYPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")


def recognises(record: Record) -> bool:
    return record.get("type") in _TYPES and isinstance(record.get("payload"), dict)


def read(records: Iterable[tuple[int, Record]], omissions: Omissions) -> Log:
    log = Log("codex", "openai-responses")
    seen, shell_calls = set[str](), set[str]()
    reply: Message | None = None  # the model's last item, until its usage is known
    for line, record in records:
        match record:
            case {"type": "response_item", "payload": {"type": "ghost_snapshot"}}:
                omissions.no_message(line, "ghost_snapshot")
            case {"type": "response_item", "payload": dict(item)}:
                if "timestamp" in record and repr(record) in seen:
                    omissions.note(line, REPEATED, routine=True)
                    continue
                seen.add(repr(record))
                if item.get("type") == "local_shell_call":
                    shell_calls.add(str(item.get("call_id")))
                log.items.append(Item(line, item := _as_sent(item, shell_calls), moment_of(record)))
                if item.get("role") == "assistant" or str(item.get("type")).endswith("_call"):
                    reply = item
            case {"payload": {"type": "token_count", "info": {"last_token_usage": dict(usage)}}} if reply:
                reply["usage"], reply = _as_reported(usage), None
            case {"type": "compacted", "payload": dict(mark)}:
                log.restarts[len(log.items)] = [Item(line, item) for item in _left_by(mark)]
                omissions.note(line, COMPACTED, routine=True)
            case _:
                omissions.no_message(line, record.get("type"))
    return log


def _as_sent(item: Message, shell_calls: set[str]) -> Message:
    if item.get("type") == "function_call_output" and str(item.get("call_id")) in shell_calls:
        item = item | {"type": "local_shell_call_output", "id": item.get("call_id")}
    match item.get("output"):
        case {"type": str()} as block if item.get("type") in (
            "function_call_output",
            "custom_tool_call_output",
        ):
            return item | {"output": [block]}
        case {"content": str(text), "success": _}:
            return item | {"output": text}
    return item


def _as_reported(usage: dict[str, Any]) -> dict[str, Any]:
    return usage | {"input_tokens_details": {"cached_tokens": usage.get("cached_input_tokens")}}


def _left_by(mark: dict[str, Any]) -> list[Message]:
    if isinstance(history := mark.get("replacement_history"), list):
        return [item for item in history if isinstance(item, dict)]
    return [{"role": "user", "content": mark.get("message")}]
