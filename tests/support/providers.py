"""The rules that model providers hold requests to, and a loopback server that enforces them."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

THINKING = ("thinking", "redacted_thinking")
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
            require(is_text, "a tool message holds only text")
            continue
        require(not waiting, f"the calls {waiting} have no tool message directly after them")
        require(message.get("tool_calls") != [], "tool_calls is empty")
        for call in message.get("tool_calls") or []:
            waiting.append(call["id"])
            if "function" in call:
                require_object(call["function"]["arguments"])
    require(not waiting, f"the calls {waiting} have no tool message")


def require_object(arguments):
    try:
        require(isinstance(json.loads(arguments), dict), "arguments are not an object")
    except ValueError:
        raise Rejected("arguments are not JSON") from None


def check_responses(items):
    waiting = []
    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type", "message")
        if kind == "reasoning":
            is_output = following.get("role") == "assistant" or following.get("type", "").endswith(
                ("_call", "reasoning")
            )
            require(is_output, "a reasoning item lacks the item that followed it")
        elif kind.endswith("_call_output"):
            asked = (kind.removesuffix("_output"), item.get("call_id", item.get("id")))
            require(asked in waiting, "an output answers no call")
            waiting.remove(asked)
        elif kind.endswith("_call") and "call_id" in item:
            waiting.append((kind, item["call_id"]))
            if kind == "function_call":
                require_object(item["arguments"])
        elif item.get("role") == "user":
            require(not waiting, f"the calls {waiting} have no output")
    require(not waiting, f"the calls {waiting} have no output")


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
        require(set(message) == {"role", "content"}, f"extra fields in a message: {sorted(message)}")
        content = blocks(message)
        require(content, "a message is empty")
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        leading = [block.get("tool_use_id") for block in content[: len(waiting)]]
        require(results == leading and sorted(results) == sorted(waiting), "a tool_use lacks its tool_result")
        require(not results or message["role"] == "user", "a tool_result is not in a user message")
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        for block in content:
            require(block["type"] != "tool_use" or isinstance(block["input"], dict), "input is not an object")
            require(block["type"] != "text" or block["text"].strip(), "a text block is empty")
            require(
                block["type"] not in THINKING or "cache_control" not in block, "thinking has a breakpoint"
            )
    require(not waiting, "a tool_use lacks its tool_result")
    require(len(breakpoints(messages)) <= 4, "more than 4 cache breakpoints")
    every = flat(messages)
    for at, (_, block) in enumerate(every):
        if block["type"] == "thinking":
            require(block["signature"] == fingerprint(every[:at]), "a thinking block has a stale signature")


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
        }[path]
        messages = body.get("messages", body.get("input"))
        check(format, messages)
        self.requests.append(messages)
        answer = {"id": f"reply_{len(self.requests)}", "model": body["model"], **reply(messages)}
        self.usages.append(answer["usage"])
        return answer

    def _completion(self, messages):
        message, size = self.script("openai-chat", messages), self.tokens(messages)
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": size, "completion_tokens": 1, "total_tokens": size + 1}
        return {"object": "chat.completion", "created": 0, "choices": [choice], "usage": usage}

    def _response(self, items):
        size = self.tokens(items)
        usage = {"input_tokens": size, "output_tokens": 1, "total_tokens": size + 1}
        return {"object": "response", "output": self.script("openai-responses", items), "usage": usage}

    def _message(self, messages):
        every = flat(messages)
        signatures = [block["signature"] for _, block in every if block["type"] == "thinking"]
        if every[-1][1]["type"] != "tool_result":
            self._round_thinking = []
        require(set(self._round_thinking) <= set(signatures), "thinking was dropped within a tool round")
        content = self.script("anthropic", messages)
        uses_tools = any(block["type"] == "tool_use" for block in content)
        signed = [block["signature"] for block in content if block["type"] == "thinking"]
        self._round_thinking = self._round_thinking + signed if uses_tools else []
        usage = {**self._through_cache(every, breakpoints(messages)), "output_tokens": 1}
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


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, answer = 200, self.server.provider.answer(self.path, body)
        except Rejected as error:
            status, answer = 400, {"error": {"type": "invalid_request_error", "message": str(error)}}
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
