"""The rule of `doubt.py`, for an exception. It shows how far the request got, and what came back.

Clients are known by their names and attributes, so that none has to be imported.
"""

import errno
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from traceback import walk_tb
from types import FrameType
from typing import Any

from counterfoil import doubt
from counterfoil.errors import CounterfoilError, OutcomeUnknown

# The request may have arrived. Any class with "Timeout" in its name counts too.
_LOST = frozenset(
    {
        *("BrokenPipeError", "ConnectionResetError", "ConnectionAbortedError", "CancelledError"),
        *("ReadError", "WriteError", "CloseError", "RemoteProtocolError"),  # httpx, httpcore, h11
        *("IncompleteRead", "BadStatusLine", "SSLEOFError", "IncompleteReadError"),  # the standard library
        *("SMTPServerDisconnected", "BrokenProcessPool"),
        *("ChunkedEncodingError", "ProtocolError"),  # requests, urllib3
        *("ServerDisconnectedError", "ClientPayloadError", "ClientConnectionResetError"),  # aiohttp
        *("ConnectionClosed", "ConnectionClosedError", "ResponseStreamingError"),  # websockets, botocore
        *("ClosedResourceError", "BrokenResourceError", "EndOfStream"),  # anyio
        "DeadlineExceeded",  # Google's clients
        # The reply came, and could not be read.
        *("DecodingError", "ContentDecodingError", "APIResponseValidationError", "ResponseParserError"),
    }
)
# These wrap a lost connection and one that was never made alike. What they wrap tells which.
_VAGUE = frozenset({"ConnectionError", "APIConnectionError", "ClientConnectionError"})
_NEVER_CONNECTED = frozenset(
    {
        *("ConnectionRefusedError", "gaierror", "SSLCertVerificationError", "ConnectError", "PoolTimeout"),
        *("ConnectTimeout", "ConnectTimeoutError", "ConnectionTimeoutError", "ClientConnectorError"),
    }
)
# So is whatever was raised under such a function of such a package.
_CONNECTING = re.compile(
    r"(socket|asyncio|anyio|http|httpcore2?|urllib3|aiohttp|psycopg2?|asyncpg|pymysql|redis|smtplib)"
    r"(\.\S+)? _?(connect|connect_tcp|create_connection|new_conn|start_tls)"
)
# The program's own mistakes. Their words quote names and values, which tell nothing of a request.
_MISTAKES = (LookupError, TypeError, AttributeError, NameError, SyntaxError, ImportError, AssertionError)
# A tool's own verdicts. "The order was cancelled" is then about the order, and not about the request.
_REFUSALS = (ValueError, PermissionError)

_GRPC_IN_DOUBT = ("DEADLINE_EXCEEDED", "CANCELLED", "UNAVAILABLE")
_SQL_IN_DOUBT = ("08", "57P01", "57P02", "40003")  # a lost connection, a shutdown, "completion unknown"
_TOO_MANY_REQUESTS = 429
# The variables in which clients count their tries, each with its value once the first has failed.
_COUNTERS = {"retries_taken": 0, "num_retries": 0, "retry_count": 0, "attempts": 1, "failures": 1}


def is_interruption(
    error: BaseException, ambient: BaseException | None = None, written: dict[str, Any] | None = None
) -> bool:
    """`ambient` was being handled before the call began. Python chains it, but it is not the tool's.

    `written` is a write's arguments. With them, an exception that shows nothing else is judged by its words.
    """
    if isinstance(error, OutcomeUnknown) or not isinstance(error, Exception):  # cancelled, or being stopped
        return True
    chain = list(_chain(error, ambient, set()))
    findings = [_is_lost(link) for link in chain]
    if any(findings):
        return True
    if False in findings:  # the last try was turned away, which says nothing of those before it
        return any(map(_follows_a_lost_try, chain)) and not any(map(_is_throttled, chain))
    if any(_names(link) & _VAGUE for link in chain):
        return True
    return written is not None and any(_tells_of_a_loss(link, written) for link in chain)


def _tells_of_a_loss(error: BaseException, written: dict[str, Any]) -> bool:
    if isinstance(error, _REFUSALS):
        return doubt.gives_a_status_in_doubt(_words(error))
    return doubt.tells_of_a_loss(_words(error), written)


def _chain(error: object, ambient: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if not isinstance(error, BaseException) or id(error) in seen:
        return
    seen.add(id(error))
    yield error
    context = None if error.__suppress_context__ or error.__context__ is ambient else error.__context__
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for link in (error.__cause__, context, *members, *error.args):
        yield from _chain(link, ambient, seen)


def _is_lost(error: BaseException) -> bool | None:
    """False if the request never left or got its verdict, and None if this exception does not show."""
    if isinstance(error, OutcomeUnknown):
        return True
    if _never_connected(error):
        return False
    names = _names(error)
    if not isinstance(error, Exception) or names & _LOST:
        return True
    if (lost := _by_its_code(error)) is not None:
        return lost
    if isinstance(error, OSError) and error.errno in (errno.ENETRESET, errno.ENOTCONN):
        return True
    return any("Timeout" in name for name in names) or None


def _by_its_code(error: Exception) -> bool | None:
    if status := _http_status(error):
        earlier = [_at(response, "status_code") for response in _at(error, "response.history") or ()]
        if status in doubt.HTTP_IN_DOUBT or not {status, *earlier}.isdisjoint(doubt.HTTP_SEE_OTHER):
            return True
        return False if status >= 400 else None
    if "RpcError" in _names(error):
        with suppress(Exception):
            rpc: Any = error
            details = rpc.details() or ""
            is_cut = (
                rpc.code().name in _GRPC_IN_DOUBT or "RST_STREAM" in details or details == "Stream removed"
            )
            return is_cut and not (doubt.never_connected(details) or "resolution failed" in details)
    if isinstance(state := _at(error, "sqlstate") or _at(error, "pgcode"), str):
        return state.startswith(_SQL_IN_DOUBT)
    if type(error).__module__.startswith("psycopg") and type(error).__name__ == "OperationalError":
        return str(error) != "the connection is closed"  # no word from the server, or it would have a state
    if isinstance(status := _at(error, "returncode"), int):
        return doubt.was_killed(status) or None
    return _at(error, "code") == doubt.RPC_TIMED_OUT or None


def _http_status(error: BaseException) -> int | None:
    places = ("status_code", "http_status", "response.status_code", "response.status", "resp.status")
    for place in (*places, "response.ResponseMetadata.HTTPStatusCode", "status", "code"):
        if isinstance(status := _at(error, place), int) and 200 <= status < 600:
            return status
    return None


def _at(holder: object, path: str) -> Any:
    try:
        for name in path.split("."):
            holder = holder[name] if isinstance(holder, dict) else getattr(holder, name)
    except Exception:  # a client's property may raise anything
        return None
    return holder


def _never_connected(error: BaseException) -> bool:
    for _ in range(20):  # a cause may be its own cause
        if _names(error) & _NEVER_CONNECTED or any(map(_connects, _frames(error))):
            return True
        if error.__cause__ is None:
            break
        error = error.__cause__
    return False


def _follows_a_lost_try(error: BaseException) -> bool:
    """A client that retries throws the earlier errors away, and a count is all that is left of them.

    Only urllib3 says how each try ended. Of any other client's, one may have been sent.
    """
    if _at(error, "response.ResponseMetadata.RetryAttempts") or _lost_in(_at(error, "response.raw.retries")):
        return True
    for frame in takewhile(lambda frame: not _connects(frame), _frames(error)):
        code, variables = frame.f_code, frame.f_locals
        given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]  # these are settings
        counts = {name: variables.get(name) for name in _COUNTERS if name not in given}
        if (
            any(type(count) is int and count > _COUNTERS[name] for name, count in counts.items())
            or (_at(variables.get("retry_state"), "attempt_number") or 0) > 1  # tenacity
            or _lost_in(variables.get("retries"))
        ):
            return True
    return False


def _lost_in(retries: object) -> bool:
    return "Retry" in _names(retries) and any(
        tried.status in doubt.HTTP_IN_DOUBT or (tried.error and _is_lost(tried.error))
        for tried in _at(retries, "history") or ()
    )


def _is_throttled(error: BaseException) -> bool:
    """Then so were the tries before it, most likely."""
    return _http_status(error) == _TOO_MANY_REQUESTS or "Throttl" in str(_at(error, "response.Error.Code"))


def _frames(error: BaseException) -> Iterator[FrameType]:
    return (frame for frame, _ in walk_tb(error.__traceback__))


def _connects(frame: FrameType) -> bool:
    return bool(_CONNECTING.fullmatch(f"{frame.f_globals.get('__name__')} {frame.f_code.co_name}"))


def _names(error: object) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _words(error: BaseException) -> str:
    if isinstance(error, (*_MISTAKES, CounterfoilError)) or "ValidationError" in _names(error):
        return ""
    if _at(error, "filename"):
        return ""
    if _at(error, "returncode") is not None:  # its own words quote the command
        output = _at(error, "stderr") or _at(error, "output") or ""
        return output.decode(errors="replace") if isinstance(output, bytes) else str(output)
    with suppress(Exception):
        return str(error)
    return ""
