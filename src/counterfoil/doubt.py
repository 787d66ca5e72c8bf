"""The one rule for whether a failure leaves its effect in doubt: the request left, and no verdict came back.

A failure that is wrongly doubted costs a held call, and one that is wrongly believed may repeat an effect.
So the rule leans to doubt. Here it is applied to a report, which is all that an MCP server gives.
`calls/in_doubt.py` applies it to an exception, which shows more of what happened.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

# Whoever answered gave up waiting for the one who does the work: a proxy, mostly. The 52x are Cloudflare's.
HTTP_IN_DOUBT = (408, 499, 502, 504, 520, 522, 524, 598, 599)
# These send the client elsewhere for the result of what may have been done.
HTTP_SEE_OTHER = (302, 303)
RPC_TIMED_OUT = -32001  # in MCP's official SDKs

# A verdict comes at once, or with a report of the work. A timeout comes late, and has little to say.
_SLOW_SECONDS, _SHORT_CHARS = 2, 300
_SLOW_CRASH_SECONDS = 1  # for one with no words at all. A quicker one is an ordinary exception, as most are.
_MESSAGE_CHARS = 1_000

# The patterns are compiled at the first failure, since that would slow every start.
_STATUS = r"(?i:(?:^|\(|\b(?:http(?:/[\d.]+)?|status|error|response|returned)(?:[ _]?code)?\W{1,4}))(\d{3})\b"
_EXIT = r"(?i:(?:exit(?:ed)?(?: with)?(?:[ _]?(?:code|status))?|return[ _]?code)[\s\"':=>]{1,4})(-?\d{1,3})\b"
_LOST = (
    r"(?i:timed[ _-]?out|deadline[ _]?exceeded)",
    r"(?i:(?<!bad )(?<!invalid )(?<!unknown )(?<!--)time-?out(?![a-z_]|\.\w|\W? (must|should|is required)))",
    r"(?i:connection[ _]?(was |has been )?(closed|reset|lost|broken|terminat))",
    r"(?i:(lost|closed|reset|terminating) (the )?connection|(forcibly|unexpectedly|peer|side|socket) closed)",
    r"(?i:broken ?pipe|hang up|disconnected|premature close|bad gateway|gone away|empty reply)",
    r"Timeout[A-Z]|ECONN(RESET|ABORTED)|EPIPE|UND_ERR_SOCKET|\b(ReadError|WriteError|IncompleteRead)",
    rf"(?i:unexpected[ _]eof)(?! while)|: EOF$|(^|: )terminated$|RST_STREAM|MCP error {RPC_TIMED_OUT}",
    r"(?i:aborted|abort_?err|cancell?ed|\binterrupted|\bkilled\b|(by|with|received) signal)",
    r"\bSIG(KILL|TERM|INT|HUP|SEGV|ABRT|BUS)\b",
)
_SIGNS = "(?m)" + "|".join(_LOST)
# These tell of the state of what was asked about, and not of how the request ended.
_STATES = (
    r"(?i)\b(already( been)?|be|not|is|are|an?|the|status\W*|transaction( was)?) (cancell?ed|aborted)\b"
    r"|\b(statement|lock|lock wait) timeout"
)
# Clients say this of a connection that was lost and of one that was never made. The rest tells which.
_VAGUE = r"(?i)fetch failed|(connection|network) ?error|error sending request"
_NEVER_CONNECTED = r"(?i)refused|ENOTFOUND|EAI_AGAIN|getaddrinfo|failed to (establish|resolve|connect)"
_TEST_SUMMARY = r"(?i)\b\d+ (tests? )?(failed|passed|failing|passing)\b"
# MCP's SDKs withhold the words of an exception, and have their own for a call that never reached its tool.
_WITHHELD = r"(Error (executing|calling) tool \S+:? ?)*(Error:?)?"
_NEVER_RAN = (
    r"MCP error -3260[0-2]|Input validation error|Unknown tool"
    r"|(Error executing tool \S+ )?\d+ validation errors? for (\w+Arguments|call\[)"
)


def was_killed(exit_status: int) -> bool:
    """By a signal, as Python or a shell reports that, or by `timeout`. 129 is also git's wrong usage."""
    return exit_status < 0 or exit_status == 124 or 130 <= exit_status < 160


def doubt_in_report(texts: Sequence[str], arguments: Any, seconds: float) -> str | None:
    """Why a write is in doubt that failed with these words after `seconds`, or None if they are a verdict."""
    said = "\n".join(dict.fromkeys(filter(None, map(str.strip, texts))))
    if re.fullmatch(_WITHHELD, said):
        # After a colon the exception's words were passed on, and httpx's losses have none.
        if said.endswith(":") or seconds >= _SLOW_CRASH_SECONDS:
            return f"it did not say why it failed, so it may have timed out ({said or 'no text'})"
    elif any(tells_of_a_loss(text, arguments) for text in texts):
        return f"it reported: {said}"
    elif seconds >= _SLOW_SECONDS and all(map(_is_short, texts)) and not _gives_a_verdict(said):
        return f"it failed after {seconds:.0f} seconds with one short line, as a timeout does: {said}"
    return None


def tells_of_a_loss(text: str, arguments: Any) -> bool:
    if re.match(_NEVER_RAN, text):
        return False
    text = _conclusion(text)
    for given in _texts_in(arguments):
        if len(given) < len(text) and (sign := re.search(_SIGNS, given)) and sign[0] != given:
            text = text.replace(given, "", 1)  # an error often quotes what it was given
    if any(map(was_killed, _numbers(_EXIT, text))):
        return True
    if re.search(_TEST_SUMMARY, text):  # whatever befell the tests, their run came to its end
        return False
    return bool(
        gives_a_status_in_doubt(text)
        or re.search(_SIGNS, re.sub(_STATES, "", text))
        or (re.search(_VAGUE, text) and not never_connected(text))
    )


def gives_a_status_in_doubt(text: str) -> bool:
    return any(status in HTTP_IN_DOUBT for status in _numbers(_STATUS, text))


def never_connected(text: str) -> bool:
    return bool(re.search(_NEVER_CONNECTED, text))


def _conclusion(text: str) -> str:
    """Output or a traceback says how it ended at one end. It may be inside JSON."""
    if len(text) <= _MESSAGE_CHARS:
        return text
    head, tail = (end.replace("\\n", "\n") for end in (text[:_MESSAGE_CHARS], text[-_MESSAGE_CHARS:]))
    last = [line for line in tail.split("\n") if line.strip()]
    return "\n".join([head.lstrip().partition("\n")[0], *last[-2:]])


def _is_short(text: str) -> bool:
    return len(text) <= _SHORT_CHARS and "\n" not in text.strip()


def _gives_a_verdict(line: str) -> bool:
    """Numbers and codes say that in any language."""
    return bool(
        any(400 <= status < 500 for status in _numbers(_STATUS, line))
        or _numbers(_EXIT, line)
        or re.match(_NEVER_RAN, line)
        or re.search(rf"{_TEST_SUMMARY}|connection refused|ECONNREFUSED|ENOTFOUND", line)
    )


def _numbers(pattern: str, text: str) -> list[int]:
    return [int(number) for number in re.findall(pattern, text)]


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(member)
