"""The rule of `doubt.py`, for a server's reply. MCP has no way to say "timed out"."""

from typing import Any

from counterfoil.doubt import HTTP_IN_DOUBT, RPC_TIMED_OUT, doubt_in_report, tells_of_a_loss
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.results import Json, outcome_of
from counterfoil.mcp.wrap.large_results import blocks_of, visible_text
from counterfoil.values import strict_json


def has_failed(reply: Json) -> bool:
    result = reply.get("result")
    return "result" not in reply or (isinstance(result, dict) and result.get("isError") is True)


def error_of(reply: Json) -> Json:
    error = reply.get("error")
    return error if isinstance(error, dict) and "result" not in reply else {}


def doubt_in(reply: Json, arguments: Any, *, is_repeatable: bool, seconds: float = 0) -> str | None:
    """The cause, if a reply that took `seconds` is a failure that leaves the call's effect open."""
    if not has_failed(reply):
        return None
    result = reply.get("result")
    if not isinstance(result, dict):
        error = error_of(reply)
        number, message = error.get("code"), str(error.get("message", ""))
        if number in jsonrpc.NOT_UNDERSTOOD:
            return None
        if number in (RPC_TIMED_OUT, *HTTP_IN_DOUBT) or tells_of_a_loss(message, arguments):
            return f"the server reported error {number}: {message}"
        return None if is_repeatable else doubt_in_report([message], arguments, seconds)
    if outcome := outcome_of(result):  # another Counterfoil has judged it
        return _held_by_the_server(outcome) if outcome.get("status") == "unknown" else None
    if is_repeatable:  # it runs again either way, so the result stays as it is
        return None
    return doubt_in_report(_words_of(result), arguments, seconds)


def _words_of(result: Json) -> list[str]:
    texts = [
        visible_text({"content": [block]}).strip() for block in blocks_of(result) if not _is_media(block)
    ]
    structured = result.get("structuredContent")
    return texts if structured is None else [*texts, strict_json(structured)]


def media_of(result: Json) -> list[Json]:
    """What a cause, which is text, cannot hold."""
    return [block for block in blocks_of(result) if _is_media(block)]


def _is_media(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in ("image", "audio")


def _held_by_the_server(outcome: Json) -> str:
    cause = "the server is another Counterfoil, and does not know it either"
    settling = outcome.get("next_action")
    if not isinstance(settling, dict):
        return cause
    call, tool = outcome["data"].get("call"), settling.get("tool")
    return f"{cause}. That one holds it as {call}, which must be settled too, with its tool {tool}"
