"""Which of a server's failures leave the effect in doubt.

MCP has no way to say "timed out", so the words must tell. A failure that is wrongly doubted costs a held
call, and one that is wrongly believed may repeat an effect. So the rule leans to doubt.
"""

import re
from collections.abc import Iterator
from typing import Any

from counterfoil.mcp import jsonrpc
from counterfoil.mcp.outcome import Json, outcome_of
from counterfoil.mcp.shortening import blocks_of, visible_text
from counterfoil.values import strict_json

_TIMED_OUT = (-32001, 408, 504)  # the official SDKs' numbers, and HTTP's
_LOST = (
    r"(?i:timed[ _-]?out|deadline[ _]?exceeded)",
    r"(?i:(?<!bad )(?<!invalid )(?<!unknown )time-?out(?![a-z_]|\.\w|\W? (must|should|is required)))",
    r"(?i:connection[ _]?(was |has been )?(closed|reset|lost|aborted|broken|terminated))",
    r"(?i:(lost|closed|reset) (the )?connection|(forcibly|unexpectedly|peer|other side) closed)",
    r"(?i:broken ?pipe|hang up|disconnected|premature close|bad gateway|gone away)",
    r"(?i:(http|status)( code| error)?\W{1,3}(408|502|504)\b)|MCP error -32001",
    r"Timeout[A-Z]|ECONN(RESET|ABORTED)|EPIPE|UND_ERR_SOCKET|\b(ReadError|WriteError|IncompleteRead)",
    r"(?i:unexpected[ _]eof)(?! while)|: EOF$|(^|: )terminated$",
)
_IN_DOUBT = re.compile("|".join(_LOST), re.MULTILINE)
# Clients say this of a connection that was lost and of one that was never made. The rest tells which.
_VAGUE = re.compile(r"(?i)fetch failed|(connection|network) ?error|error sending request")
_NEVER_CONNECTED = re.compile(r"(?i)refused|ENOTFOUND|EAI_AGAIN|getaddrinfo|failed to (establish|resolve)")
# The Python SDK and FastMCP withhold the words of an exception.
_WITHHELD = re.compile(r"(Error (executing|calling) tool \S+:? ?)*(Error:?)?")
_SHORTEST_TIMEOUT_SECONDS = 1  # a quicker crash is taken for an ordinary exception, as most are
# The SDKs' words for a call that never reached its tool.
_NEVER_RAN = re.compile(
    r"MCP error -3260[0-2]|Input validation error|Unknown tool"
    r"|(Error executing tool \S+ )?\d+ validation errors? for (\w+Arguments|call\[)"
)
_MESSAGE_CHARS = 1_000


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
        is_lost = number not in jsonrpc.NOT_UNDERSTOOD and _tells_of_a_loss(message, arguments)
        return f"the server reported error {number}: {message}" if is_lost or number in _TIMED_OUT else None
    if outcome := outcome_of(result):  # another Counterfoil has judged it
        return _held_by_the_server(outcome) if outcome.get("status") == "unknown" else None
    if is_repeatable:  # it runs again either way, so the result stays as it is
        return None
    texts = _words_of(result)
    said = "".join(texts)
    is_wordless = said.endswith(":")  # the words were passed on, and httpx's losses have none
    if _WITHHELD.fullmatch(said) and (is_wordless or seconds >= _SHORTEST_TIMEOUT_SECONDS):
        return f"the server did not say why it failed, so it may have timed out ({said or 'no text'})"
    if any(_tells_of_a_loss(text, arguments) for text in texts):
        return "the server reported: " + "\n".join(texts)
    return None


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


def _tells_of_a_loss(text: str, arguments: Any) -> bool:
    if _NEVER_RAN.match(text):
        return False
    if len(text) > _MESSAGE_CHARS:  # output or a traceback, whose verdict is at one end
        head, tail = text[:_MESSAGE_CHARS], text[-_MESSAGE_CHARS:]
        text = "\n".join((head.partition("\n")[0], tail.rpartition("\n")[2]))
    for given in _texts_in(arguments):
        if len(given) < len(text) and (sign := _IN_DOUBT.search(given)) and sign[0] != given:
            text = text.replace(given, "", 1)  # an error often quotes what it was given
    return bool(_IN_DOUBT.search(text) or (_VAGUE.search(text) and not _NEVER_CONNECTED.search(text)))


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(member)
