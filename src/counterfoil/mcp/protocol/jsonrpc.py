"""JSON-RPC messages, each kept beside its bytes so that one left untouched is relayed as it came."""

import codecs
import json
import os
import re
from dataclasses import dataclass
from typing import IO, Any, Self

import msgspec

from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits
from counterfoil.mcp.protocol.results import Json
from counterfoil.values import strict, too_deep

PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32602, -32603
METHOD_NOT_FOUND, CONNECTION_CLOSED = -32601, -32000
# These are about the request itself, and say that nothing was done.
NOT_UNDERSTOOD = (PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS)

RequestId = str | int | float

_LEVELS_AROUND_ARGUMENTS = 2  # so that a call may have the arguments that the library would take
_LINE_ENDS_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")
_EDGE_BYTES = 4096
_SCALAR = rb'(?:"(?:[^"\\]|\\.)*+"|-?\d++|null)'
_MEMBER = rb'\s*"\w+"\s*:\s*' + _SCALAR + rb"\s*"
# Without a parser, only members before the first nested value or after the last are known to be top-level.
_LEADING_ID = re.compile(rb"\s*\{(?:" + _MEMBER + rb',)*?\s*"id"\s*:\s*(' + _SCALAR + rb")\s*[,}]")
_TRAILING_ID = re.compile(rb'[}\]"]\s*,\s*"id"\s*:\s*(' + _SCALAR + rb")\s*(?:," + _MEMBER + rb")*\}\s*$")
_LEADING_REPLY = re.compile(rb"\s*\{(?:" + _MEMBER + rb',)*\s*"(result|error)"')


@dataclass(slots=True)
class Message:
    """`is_strict` is false if `data` has what strict JSON in UTF-8 forbids, such as NaN."""

    body: Json
    data: bytes
    is_strict: bool = True

    @classmethod
    def of(cls, body: Json, is_strict: bool = True) -> Self:
        return cls(body, encode(body) if is_strict else json.dumps(body).encode(), is_strict)

    @property
    def id(self) -> Any:
        return self.body.get("id")

    @property
    def method(self) -> str | None:
        return self.body.get("method")

    @property
    def params(self) -> Json:
        params = self.body.get("params")
        return params if isinstance(params, dict) else {}

    @property
    def result(self) -> Json | None:
        result = self.body.get("result")
        return result if isinstance(result, dict) else None

    @property
    def is_request(self) -> bool:
        return "method" in self.body and "id" in self.body

    def strict_data(self) -> bytes:
        return self.data if self.is_strict else encode(strict(self.body))


@dataclass(slots=True)
class Unreadable:
    """What came in place of a message. If it looks like a response, `answers` says with what."""

    error: CounterfoilError
    data: bytes | IO[bytes]
    id: RequestId | None = None
    answers: str | None = None

    def rejection(self) -> Message:
        number = PARSE_ERROR if self.error.code == "bad_json" else INVALID_REQUEST
        return Message.of(error_response(self.id, number, self.error))


Incoming = Message | Unreadable


class ServerRefusal(CounterfoilError):
    """The server's transport turned a request away. `details` is its JSON-RPC error, if it gave one."""

    def __init__(self, message: str, details: Json | None) -> None:
        super().__init__("server_refused", message)
        self.details = details


def parse(data: bytes | IO[bytes], limits: Limits) -> Incoming | list[Incoming]:
    """A file holds, from its position on, what was too long for memory. A list is a batch."""
    if not isinstance(data, bytes):
        return _oversized(data, limits)
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        body, is_strict = _decode(data)
        if isinstance(body, list) and body:
            return [_message(item, json.dumps(item).encode(), is_strict, limits) for item in body]
    except RecursionError:
        return _by_its_edges(too_deep("a message", limits.json_depth), data, data, data)
    except MemoryError:
        too_much = CounterfoilError("too_large", "A message needs more memory than the gateway has.")
        return _by_its_edges(too_much, data, data, data)
    except ValueError as error:
        malformed = CounterfoilError("bad_json", f"A message is not valid JSON ({error}). It was dropped.")
        # It may be cut short, so that its last `id` is a nested one.
        tail = data if b'"jsonrpc"' in data[-100:] else b""
        return _by_its_edges(malformed, data, data, tail)
    if b"\n" in data or b"\r" in data:  # it must stay one line, on a pipe or in an event
        data = data.translate(_LINE_ENDS_TO_SPACES).strip() if is_strict else json.dumps(body).encode()
    return _message(body, data, is_strict, limits)


def _oversized(spool: IO[bytes], limits: Limits) -> Unreadable:
    start = spool.tell()
    head = spool.read(_EDGE_BYTES)
    spool.seek(max(start, spool.seek(0, os.SEEK_END) - _EDGE_BYTES))
    tail = spool.read()
    spool.seek(start)
    error = CounterfoilError(
        "too_large", f"A message is over the limit of {limits.message_bytes:,} bytes, and was not relayed."
    )
    return _by_its_edges(error, spool, head, tail)


def _decode(data: bytes) -> tuple[Any, bool]:
    try:
        return msgspec.json.decode(data), True
    except (msgspec.DecodeError, UnicodeDecodeError):
        return json.loads(data.decode("utf-8", "surrogateescape"), strict=False), False


def _message(body: Any, data: bytes, is_strict: bool, limits: Limits) -> Incoming:
    if not isinstance(body, dict):
        return Unreadable(_not_a_message(), data)
    request_id = body["id"] if type(body.get("id")) in (str, int, float) else None
    if "method" in body:
        answers, levels = None, limits.json_depth + _LEVELS_AROUND_ARGUMENTS
        if not isinstance(body["method"], str) or (request_id is None and "id" in body):
            return Unreadable(_not_a_message(), data, request_id)
    elif "error" in body or "result" in body:
        answers, levels = "result" if "result" in body else "error", limits.json_depth
        body["id"] = request_id
    else:
        return Unreadable(_not_a_message(), data, request_id, "nothing" if "jsonrpc" in body else None)
    if len(data) > 2 * levels and _is_deeper(body, levels):
        return Unreadable(too_deep("a message", limits.json_depth), data, request_id, answers)
    return Message(body, data, is_strict)


def _not_a_message() -> CounterfoilError:
    return CounterfoilError(
        "bad_message", "A message is not a JSON-RPC request, notification or response. It was dropped."
    )


def _is_deeper(body: Json, levels: int) -> bool:
    holders: list[Any] = [body]
    for _ in range(levels):
        holders = [
            member
            for holder in holders
            for member in (holder.values() if type(holder) is dict else holder)
            if type(member) is dict or type(member) is list
        ]
        if not holders:
            return False
    return True


def _by_its_edges(error: CounterfoilError, data: bytes | IO[bytes], head: bytes, tail: bytes) -> Unreadable:
    head, tail = head[:_EDGE_BYTES], tail[-_EDGE_BYTES:]
    found = _LEADING_ID.match(head) or _TRAILING_ID.search(tail)
    reply = _LEADING_REPLY.match(head)
    try:
        request_id = json.loads(found[1]) if found else None
    except ValueError:
        request_id = None
    return Unreadable(error, data, request_id, reply[1].decode() if reply else None)


def encode(body: Any) -> bytes:
    """For values with finite numbers. Pass others through `strict` first."""
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return msgspec.json.encode(strict(body))


def error_response(request_id: RequestId | None, number: int, error: CounterfoilError) -> Json:
    details = {"code": number, "message": error.message, "data": {"code": error.code}}
    own_words = error.details if isinstance(error, ServerRefusal) else None
    return {"jsonrpc": "2.0", "id": request_id, "error": own_words or details}
