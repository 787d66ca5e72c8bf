"""Running an ASGI app until a signal asks it to stop."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from counterfoil.system.signals import endings_unless_nohup

_LAST_SECONDS = 20


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn's own would raise the signal again, and so end the process before the store is closed."""
        yield


class _Protocol(AutoHTTPProtocol):  # type: ignore[valid-type, misc]
    """Gives an app its connection, as `scope["state"]["transport"]`, to learn whether a response has left."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self.app_state = {"transport": transport}


def serve(
    app: ASGIApp,
    listener: socket.socket,
    *,
    ready: Callable[[], None] = lambda: None,
    closing: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """On SIGINT, SIGTERM or SIGHUP: take no new connection, await `closing`, and let open requests end."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=_Protocol,
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,  # a path or a query can hold what is private
        proxy_headers=False,  # or a caller could choose the address that its attempts count against
        server_header=False,
        timeout_graceful_shutdown=_LAST_SECONDS,
    )

    async def run() -> None:
        server, stop = _Server(config), asyncio.Event()
        for number in endings_unless_nohup():
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        serving = asyncio.create_task(server.serve([listener]))
        serving.add_done_callback(lambda _: stop.set())
        ready()
        await stop.wait()
        server.should_exit = True
        if closing:
            await closing()
        await serving

    asyncio.run(run())
