"""What Streamable HTTP asks of a request before it may go on. The rules for headers are the SDK's own."""

from typing import Any

import msgspec
from mcp.shared import inbound
from starlette.requests import Request
from starlette.responses import Response

from counterfoil import CounterfoilError
from counterfoil.mcp.http import EVENTS, JSON, TASK_METHODS, VERSION_HEADER
from counterfoil.mcp.http.streams import Stream
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.jsonrpc import Message
from counterfoil.mcp.protocol.results import Json

# A server's handlers use these for ordinary failures too, and those are sent with 200.
_AMBIGUOUS = (jsonrpc.PARSE_ERROR, jsonrpc.INVALID_REQUEST, jsonrpc.INVALID_PARAMS)
_HEADER_MISMATCH = -32020


class Rejection(Exception):
    def __init__(self, status: int, body: Json, headers: dict[str, str] | None = None) -> None:
        self.response = Response(jsonrpc.encode(body), status, headers, media_type=JSON)


def rejection(status: int, code: str, message: str, **headers: str) -> Rejection:
    body = jsonrpc.error_response(None, jsonrpc.INVALID_REQUEST, CounterfoilError(code, message))
    return Rejection(status, body, headers)


def media_types(request: Request, stream: Stream) -> None:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        raise rejection(415, "bad_header", f"Content-Type must be {JSON}.")
    if not (stream.takes_json or stream.takes_events):
        raise rejection(406, "bad_header", f"Accept must list {JSON} and {EVENTS}.")


def lone_message(request: Request, message: Message | None) -> Message:
    """For a request without a session, whose headers must agree with its body."""
    if message is None or message.method is None:
        raise rejection(400, "bad_message", "In this revision a body is one request or notification.")
    if not message.is_request:
        version = request.headers.get(VERSION_HEADER, "")
        _heed(inbound.unsupported_protocol_version_rejection(version), message)
    elif twice := inbound.find_duplicated_routing_header(request.headers.items()):
        _heed(inbound.InboundLadderRejection(_HEADER_MISMATCH, f"The header {twice} is repeated."), message)
    else:
        _heed(inbound.classify_inbound_request(message.body, headers=request.headers), message)
        if message.method == "initialize":  # it would turn the server that all share to an older revision
            gone = CounterfoilError(
                "bad_message", "This revision has no `initialize`. Use `server/discover`."
            )
            raise Rejection(404, jsonrpc.error_response(message.id, jsonrpc.METHOD_NOT_FOUND, gone))
        task = message.params.get("taskId") if message.method in TASK_METHODS else None
        if task is not None and inbound.decode_header_value(request.headers.get("mcp-name")) != task:
            _heed(inbound.InboundLadderRejection(_HEADER_MISMATCH, "Mcp-Name is not the task's id."), message)
    return message


def mirrored_arguments(request: Request, message: Message, input_schema: Any) -> None:
    if isinstance(arguments := message.params.get("arguments") or {}, dict):
        _heed(inbound.validate_mcp_param_headers(input_schema, arguments, request.headers), message)


def _heed(verdict: object, message: Message) -> None:
    if isinstance(verdict, inbound.InboundLadderRejection):
        error = {"code": verdict.code, "message": verdict.message}
        more = {} if verdict.data is None else {"data": verdict.data}
        raise Rejection(400, {"jsonrpc": "2.0", "id": message.id, "error": error | more})


class _Reply(msgspec.Struct):
    error: Any = None


def error_in(answer: bytes) -> Any:
    return msgspec.json.decode(answer, type=_Reply).error


def status_of(answer: bytes | None) -> int:
    error = error_in(answer) if answer else None
    number = error.get("code") if isinstance(error, dict) else None
    if not isinstance(number, int) or number in _AMBIGUOUS:
        return 200
    return inbound.ERROR_CODE_HTTP_STATUS.get(number, 200)
