"""The rules that model providers hold requests to, and a loopback server that enforces them."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from typing import NamedTuple

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
HOSTED = ("web_search_call", "code_interpreter_call", "image_generation_call", "mcp_call")
LOOKBACK_BLOCKS = 20
MARK_CHARS = len('[{"type":"text","text":,"cache_control":{"type":"ephemeral"}}]')


class Rejected(AssertionError):
    """What the provider would answer with HTTP 400."""


def require(condition, complaint):
    if not condition:
        raise Rejected(complaint)


def check(format, view):
    """Raise `Rejected` unless the format's provider would accept these messages."""
    json.dumps(view, allow_nan=False, ensure_ascii=False).encode()
    {"openai-chat": check_chat, "openai-responses": check_responses, "anthropic": check_anthropic}[format](
        view
    )


def check_chat(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            require(message["tool_call_id"] in waiting, "a tool message answers no call")
            waiting.remove(message["tool_call_id"])
            content = message["content"]
            is_text = isinstance(content, str) or all(part["type"] == "text" for part in content)
            require(is_text and content != [], "a tool message holds only text")
            continue
        require(not waiting, f"the calls {waiting} have no tool message directly after them")
        require(message.get("tool_calls") != [], "tool_calls is empty")
        require(message.get("content") not in (None, []) or message.get("tool_calls"), "a message is empty")
        require("parsed" not in message and "data" not in (message.get("audio") or {}), "unknown fields")
        for call in message.get("tool_calls") or []:
            require(call["id"] not in waiting, "two calls have one id")
            waiting.append(call["id"])
            require_call(call.get("function") or call["custom"])
    require(not waiting, f"the calls {waiting} have no tool message")


def require_call(call):
    require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call["name"]), f"a tool is named {call['name']!r}")
    require("parsed_arguments" not in call, "a call has unknown fields")
    if "arguments" in call:
        require_object(call["arguments"])
    else:
        require(isinstance(call["input"], dict if call.get("type") == "tool_use" else str), "bad input")


def require_object(arguments):
    require(isinstance(arguments, str), "arguments are not text")
    try:
        parsed = json.loads(arguments, parse_constant=lambda name: require(False, f"{name} is not JSON"))
    except ValueError:
        raise Rejected("arguments are not JSON") from None
    require(isinstance(parsed, dict), "arguments are not an object")


def check_responses(items):
    waiting, programs = {}, set()
    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type", "message")
        require("created_by" not in item, "created_by is not a field of an input item")
        if kind == "reasoning":
            is_output = following.get("role") == "assistant" or following.get("type", "").endswith(
                ("_call", "reasoning", "program", "_request")
            )
            require(is_output, "a reasoning item lacks the item that followed it")
        elif kind == "program":
            programs.add(item["call_id"])
        elif kind in HOSTED:
            require(item.get("status") in (None, "completed", "failed"), "a hosted call is unfinished")
        elif kind == "mcp_approval_request":
            waiting[kind, item["id"]] = item
        elif kind == "mcp_approval_response":
            require(waiting.pop(("mcp_approval_request", item["approval_request_id"]), None), "no request")
        elif kind.endswith("_call_output"):
            call = waiting.pop((kind.removesuffix("_output"), item.get("call_id", item.get("id"))), None)
            require(call, "an output answers no call")
            require(item.get("caller") == call.get("caller"), "an output lacks its call's caller")
        elif kind.endswith("_call") and "call_id" in item:
            _check_responses_call(item, waiting, programs)
        elif item.get("role") == "user":
            require(not waiting, f"the calls {list(waiting)} have no output")
    require(not waiting, f"the calls {list(waiting)} have no output")


def _check_responses_call(item, waiting, programs):
    require(item["call_id"] and (item["type"], item["call_id"]) not in waiting, "a call's id is not its own")
    waiting[item["type"], item["call_id"]] = item
    if item["type"] in ("function_call", "custom_tool_call"):
        require_call(item)
    if program := (item.get("caller") or {}).get("caller_id"):
        require(program in programs, "a call comes from no program")


def check_alternation(view):
    """The rule of Mistral's models, and of many chat templates."""
    roles = [message["role"] for message in view if message["role"] not in ("system", "developer")]
    for pair in pairwise(roles):
        require(
            pair not in (("user", "user"), ("assistant", "assistant"), ("tool", "user")), f"{pair} in a row"
        )


def blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def flat(messages):
    """Each block with its role and without its breakpoint: what signatures and the cache are bound to."""
    return [
        [message["role"], {name: value for name, value in block.items() if name != "cache_control"}]
        for message in messages
        for block in blocks(message)
    ]


def fingerprint(prefix):
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


def thinking_after(messages, thought="Let me see."):
    """The block that a model would sign at the start of its reply to these messages."""
    return {"type": "thinking", "thinking": thought, "signature": fingerprint(flat(messages))}


def check_anthropic(messages):
    waiting = []
    for message in messages:
        content = blocks(message)
        own = {"output_config", "clear_at"} if message["role"] == "system" else set()
        require(set(message) - own == {"role", "content"}, f"extra fields in a message: {sorted(message)}")
        require(content or message.get("output_config"), "a message is empty")
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        leading = [block.get("tool_use_id") for block in content[: len(waiting)]]
        require(results == leading and sorted(results) == sorted(waiting), "a tool_use lacks its tool_result")
        require(not results or message["role"] == "user", "a tool_result is not in a user message")
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        _check_blocks(content)
    _check_calls(messages)
    _check_system_messages(messages)
    require(not waiting, "a tool_use lacks its tool_result")
    require(len(breakpoints(messages)) <= 4, "more than 4 cache breakpoints")
    every = flat(messages)
    for at, (_, block) in enumerate(every):
        if block["type"] == "thinking":
            require(block["signature"] == fingerprint(every[:at]), "a thinking block has a stale signature")
        if block["type"] == "compaction":
            require(block["content"] != "", "a compaction block is empty")
            is_first = all(role == "system" for role, _ in every[:at])
            require(is_first or not block.get("signature"), "a signed compaction block is not first")


def _check_blocks(content):
    kinds = [block["type"] for block in content]
    require(not kinds or kinds[-1] not in THINKING, "a message ends with thinking")
    for at, block in enumerate(content):
        require(block["type"] != "text" or block["text"].strip(), "a text block is empty")
        is_markable = block["type"] not in (*THINKING, "fallback")
        require(is_markable or "cache_control" not in block, f"{block['type']} has a breakpoint")
        is_void = block["type"] in (*THINKING, "tool_use") and "fallback" in kinds[at:]
        require(not is_void, f"{block['type']} comes before a fallback")
        if block["type"] == "tool_result":
            require(block.get("content") or not block.get("is_error"), "an error result is empty")
            require(not {"status", "is_error"} <= set(block), "a result has both status and is_error")
            _check_blocks(block["content"] if isinstance(block.get("content"), list) else [])


def _check_calls(messages):
    calls, running = {}, set()
    for role, block in flat(messages):
        if block["type"] == "tool_use":
            require_call(block)
            require(re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]), f"a call has the id {block['id']!r}")
            require(block["id"] not in calls, "two calls have one id")
            calls[block["id"]] = block
            program = (block.get("caller") or {}).get("tool_id")
            require(not program or str(messages).count(repr(program)) > 1, "a call comes from no program")
        elif block["type"] == "tool_result":
            toolset = calls[block["tool_use_id"]].get("toolset_name")
            require(block.get("toolset_name") == toolset, "a result lacks its call's toolset_name")
        elif block["type"] in SERVER_CALLS:
            running.add(block["id"])
        elif block["type"].endswith("_tool_result"):
            require(block["tool_use_id"] in running, "a server tool's result answers no call")
            running.remove(block["tool_use_id"])
        elif role != "assistant":
            require(not running, "only results may follow a server tool's call that has no result")


def _check_system_messages(messages):
    """Those at the start stand for the request's own `system`."""
    roles = "".join(message["role"][0] for message in messages).lstrip("s")
    require(not re.search("as|su", roles), "a system message is not between a user's message and a reply")


def breakpoints(messages):
    every = [block for message in messages for block in blocks(message)]
    return [at + 1 for at, block in enumerate(every) if "cache_control" in block]


def tokens(messages, marks=True):
    """At four bytes of JSON a token. Without `marks`, less what cache breakpoints add."""
    text = json.dumps(messages, separators=(",", ":"))
    return (len(text) - (0 if marks else text.count('"cache_control"') * MARK_CHARS)) // 4


class Bill:
    """The price of a series of requests, where the cache hits only on the whole of an earlier one."""

    def __init__(self, cache_read, tokens=tokens):
        self.cache_read, self.tokens, self.cost, self._requests = cache_read, tokens, 0, [[]]

    def charge(self, request):
        while self._requests[-1] != request[: len(self._requests[-1])]:
            self._requests.pop()
        hit = self.tokens(self._requests[-1])
        self.cost += self.cache_read * hit + 1.25 * (self.tokens(request) - hit)
        self._requests.append(request)


class Whole(NamedTuple):
    """What a script gives to write a response's own fields."""

    fields: dict


class Stream(NamedTuple):
    """What a script gives to answer with server-sent events."""

    events: list


class Provider:
    """Serves the three APIs on loopback. `script(format, messages)` gives what the model says."""

    def __init__(self, script, chars_per_token=4):
        self.script, self.chars_per_token = script, chars_per_token
        self.requests, self.usages = [], []
        self._cached, self._round_thinking = set(), []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def tokens(self, value):
        return len(json.dumps(value)) // self.chars_per_token

    def answer(self, path, body):
        format, reply = {
            "/v1/chat/completions": ("openai-chat", self._completion),
            "/v1/responses": ("openai-responses", self._response),
            "/v1/messages": ("anthropic", self._message),
        }[path.partition("?")[0]]
        messages = body.get("messages", body.get("input"))
        check(format, messages)
        self.requests.append(messages)
        if format == "anthropic":
            self._check_round(messages)
        said = self.script(format, messages)
        if isinstance(said, Stream):
            return said
        fields = said.fields if isinstance(said, Whole) else reply(messages, said)
        answer = {"id": f"reply_{len(self.requests)}", "model": body["model"], "usage": None, **fields}
        self.usages.append(answer["usage"])
        return answer

    def _completion(self, messages, message):
        size = self.tokens(messages)
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": size, "completion_tokens": 1, "total_tokens": size + 1}
        return {"object": "chat.completion", "created": 0, "choices": [choice], "usage": usage}

    def _response(self, items, output):
        size = self.tokens(items)
        usage = {"input_tokens": size, "output_tokens": 1, "total_tokens": size + 1}
        return {"object": "response", "output": output, "usage": usage}

    def _check_round(self, messages):
        every = flat(messages)
        signatures = [block["signature"] for _, block in every if block["type"] == "thinking"]
        if every[-1][1]["type"] != "tool_result":
            self._round_thinking = []
        require(set(self._round_thinking) <= set(signatures), "thinking was dropped within a tool round")

    def _message(self, messages, content):
        uses_tools = any(block["type"] == "tool_use" for block in content)
        signed = [block["signature"] for block in content if block["type"] == "thinking"]
        self._round_thinking = self._round_thinking + signed if uses_tools else []
        usage = {**self._through_cache(flat(messages), breakpoints(messages)), "output_tokens": 1}
        stop = "tool_use" if uses_tools else "end_turn"
        return {
            "type": "message",
            "role": "assistant",
            "content": content,
            "stop_reason": stop,
            "usage": usage,
        }

    def _through_cache(self, every, marks):
        near = {end for mark in marks for end in range(max(mark - LOOKBACK_BLOCKS, 0) + 1, mark + 1)}
        hit = max((end for end in near if fingerprint(every[:end]) in self._cached), default=0)
        self._cached.update(fingerprint(every[:mark]) for mark in marks)
        read, cached, whole = (
            sum(map(self.tokens, every[:end])) for end in (hit, max(marks, default=0), None)
        )
        return {
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
            "input_tokens": whole - cached,
        }


def _sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, answer = 200, self.server.provider.answer(self.path, body)
        except Rejected as error:
            status, answer = 400, {"error": {"type": "invalid_request_error", "message": str(error)}}
        kind, data = "application/json", json.dumps(answer).encode()
        if isinstance(answer, Stream):
            kind, data = "text/event-stream", "".join(map(_sent, answer.events)).encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
