"""Whether a response has left. The server's buffer and the kernel's take megabytes that may never go."""

import asyncio
import socket
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from starlette.types import Scope

from counterfoil.system.tcp import unacknowledged_bytes

STALLED_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 0.05

_watching: set[asyncio.Task[bool] | None] = set()


@contextmanager
def departure(scope: Scope, has_left: Future[bool]) -> Iterator[None]:
    """Around a response's last write. It has left once the other machine has acknowledged all of it."""
    transport: asyncio.WriteTransport = scope["state"]["transport"]
    connection = None

    def end(task: asyncio.Task[bool] | None = None) -> None:
        _watching.discard(task)
        if connection:
            connection.close()
        has_left.set_result(bool(task and not task.cancelled() and task.result()))

    with suppress(OSError):  # a client may close the connection as soon as it has all, so hold on to it
        connection = None if transport.is_closing() else transport.get_extra_info("socket").dup()
    try:
        yield
    except BaseException:
        end()
        raise
    _watching.add(task := asyncio.create_task(_leaves(transport, connection)))
    task.add_done_callback(end)


async def _leaves(transport: asyncio.WriteTransport, connection: socket.socket | None) -> bool:
    pause_seconds, before, deadline = 0.001, 0, 0.0
    with suppress(OSError):
        while connection:
            if not (behind := transport.get_write_buffer_size() + unacknowledged_bytes(connection)):
                return True
            connection.getpeername()  # raises once the connection has broken
            if behind != before:
                before, deadline = behind, time.monotonic() + STALLED_SECONDS
            elif time.monotonic() > deadline:
                transport.abort()
                break
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
    return False
