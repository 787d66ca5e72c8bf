"""Which exceptions leave an effect in doubt. Clients are known by name, so that none has to be imported."""

import errno
import socket
from collections.abc import Iterator

from counterfoil.errors import OutcomeUnknown

# The request may have arrived. Any class with "Timeout" in its name counts too.
_LOST = frozenset(
    {
        *("ReadError", "WriteError", "CloseError", "RemoteProtocolError"),  # httpx, httpcore, h11
        *("IncompleteRead", "BadStatusLine", "SSLEOFError", "IncompleteReadError"),  # the standard library
        *("SMTPServerDisconnected", "BrokenProcessPool"),
        *("ChunkedEncodingError", "ProtocolError"),  # requests, urllib3
        *("ServerDisconnectedError", "ClientPayloadError", "ClientConnectionResetError"),  # aiohttp
        *("ConnectionClosed", "ConnectionClosedError", "ResponseStreamingError"),  # websockets, botocore
        *("ClosedResourceError", "BrokenResourceError", "EndOfStream"),  # anyio
        "DeadlineExceeded",  # Google's clients
    }
)
# These wrap a lost connection and one that was never made alike. What they wrap tells which.
_VAGUE = frozenset({"ConnectionError", "APIConnectionError", "ClientConnectionError"})
_NEVER_CONNECTED = frozenset({"ConnectError", "NewConnectionError", "ClientConnectorError"})


def is_interruption(error: BaseException, ambient: BaseException | None = None) -> bool:
    """`ambient` was being handled before the call began. Python chains it, but it is not the tool's."""
    chain = list(_chain(error, ambient, set()))
    if any(_is_lost(link) for link in chain):
        return True
    return any(_names(link) & _VAGUE for link in chain) and not any(map(_never_connected, chain))


def _chain(error: object, ambient: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if not isinstance(error, BaseException) or id(error) in seen:
        return
    seen.add(id(error))
    yield error
    context = None if error.__suppress_context__ or error.__context__ is ambient else error.__context__
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for link in (error.__cause__, context, *members, *error.args):
        yield from _chain(link, ambient, seen)


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _is_lost(error: BaseException) -> bool:
    if not isinstance(error, Exception):  # cancelled, or the process is being stopped
        return True
    if isinstance(error, OutcomeUnknown | BrokenPipeError | ConnectionResetError | ConnectionAbortedError):
        return True
    if _never_connected(error):  # urllib3 derives a refused connection from its timeout
        return False
    if isinstance(error, OSError) and error.errno in (errno.ENETRESET, errno.ENOTCONN):
        return True
    return any(name in _LOST or "Timeout" in name for name in _names(error))


def _never_connected(error: BaseException) -> bool:
    return isinstance(error, ConnectionRefusedError | socket.gaierror) or bool(
        _names(error) & _NEVER_CONNECTED
    )
