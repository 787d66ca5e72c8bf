"""Whole responses and streams, as each provider sends them."""

import json

import anthropic
import openai

from tests.support.providers import Stream


def message(stop, *content, **fields):
    return {"type": "message", "role": "assistant", "content": list(content), "stop_reason": stop, **fields}


def completion(stop, said, **fields):
    choice = {"index": 0, "message": said, "finish_reason": stop}
    return {"object": "chat.completion", "created": 0, "choices": [choice], **fields}


def response(stop, *output, **fields):
    """`stop` is a status, or the reason for being incomplete."""
    if stop not in ("completed", "failed", "cancelled", "in_progress", "queued", "incomplete"):
        stop, fields = "incomplete", {"incomplete_details": {"reason": stop}, **fields}
    return {"object": "response", "status": stop, "output": list(output), **fields}


def whole(format, stop, items, **fields):
    """The response that brings what `dialects.reply` gives."""
    if format == "anthropic":
        return message(stop, *items[0]["content"], **fields)
    return (
        completion(stop, items[0], **fields) if format == "openai-chat" else response(stop, *items, **fields)
    )


def text(words):
    return {"type": "text", "text": words}


def tool_use(id, name, input, **fields):
    return {"type": "tool_use", "id": id, "name": name, "input": input, **fields}


def server_use(id, name="web_search"):
    return {"type": "server_tool_use", "id": id, "name": name, "input": {}}


def server_result(id, name="web_search"):
    return {"type": f"{name}_tool_result", "tool_use_id": id, "content": []}


def function_call(id, name, arguments, **fields):
    written = json.dumps(arguments) if isinstance(arguments, dict) else arguments
    return {"type": "function_call", "call_id": id, "name": name, "arguments": written, **fields}


def output_text(words, **fields):
    content = [{"type": "output_text", "text": words, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", "content": content, **fields}


def client_for(format, provider):
    options = {"api_key": "dummy", "max_retries": 0}
    if format == "anthropic":
        return anthropic.Anthropic(base_url=provider.url, **options)
    return openai.OpenAI(base_url=f"{provider.url}/v1", **options)


def streamed_call(format, tool, written, stop, *, custom=False):
    """A stream of one call, of which `written` has come. With no `stop`, it breaks off there."""
    pieces = [written[: len(written) // 2], written[len(written) // 2 :]]
    if format == "anthropic":
        return Stream(_message_events(tool, pieces, stop))
    if format == "openai-chat":
        return Stream(_chunks(tool, pieces, stop))
    return Stream(_response_events(tool, pieces, stop, custom))


def _message_events(tool, pieces, stop):
    start = message(None, id="msg", model="scripted", usage={"input_tokens": 9, "output_tokens": 1})
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    end = [
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]
    return [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": tool_use("a", tool, {})},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        *(end if stop else ()),
    ]


def chunk(delta, stop=None):
    choice = {"index": 0, "delta": delta, "finish_reason": stop}
    return {"id": "chat", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": [choice]}


def _chunks(tool, pieces, stop):
    call = {"index": 0, "id": "a", "type": "function", "function": {"name": tool, "arguments": ""}}
    return [
        chunk({"role": "assistant", "tool_calls": [call]}),
        *(chunk({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}) for piece in pieces),
        *([chunk({}, stop)] if stop else ()),
    ]


def _response_events(tool, pieces, stop, custom):
    kind, field = ("custom_tool_call", "input") if custom else ("function_call", "arguments")
    item = {"type": kind, "id": "item", "call_id": "a", "name": tool, field: ""}
    ended = item | {field: "".join(pieces)}
    if not custom:  # a custom tool's call has no status
        item["status"], ended["status"] = "in_progress", "completed" if stop == "completed" else "incomplete"
    at = {"output_index": 0, "item_id": "item"}
    events = [
        {"type": "response.created", "response": response("in_progress", id="resp")},
        {"type": "response.output_item.added", "item": item, **at},
        *({"type": f"response.{kind}_{field}.delta", "delta": piece, **at} for piece in pieces),
    ]
    if stop:
        last = response(stop, ended, id="resp")
        events.append({"type": "response.output_item.done", "item": ended, **at})
        events.append({"type": f"response.{last['status']}", "response": last})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]
