"""A server on the official SDK, over HTTP. Each caller has its own, so no session can cross to another."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any

from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from counterfoil import Store
from counterfoil.mcp.http import callers_store

_FINISH_SECONDS = 10


class SdkEndpoint:
    def __init__(self, build: Callable[[Store], Server[Any]]) -> None:
        self._build = build
        self._managers: dict[Hashable, asyncio.Future[StreamableHTTPSessionManager]] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._owed: set[asyncio.Future[None]] = set()
        self._closed = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        store, loop = callers_store(scope), asyncio.get_running_loop()
        if store.caller not in self._managers:
            self._managers[store.caller] = loop.create_future()
            self._running.add(asyncio.create_task(self._run(store)))
        answered: asyncio.Future[None] = loop.create_future()
        if scope["method"] == "POST" and (b"mcp-method", b"subscriptions/listen") not in scope["headers"]:
            self._owed.add(answered)
        try:
            manager = await asyncio.shield(self._managers[store.caller])
            await manager.handle_request(scope, receive, send)
        finally:
            answered.set_result(None)
            self._owed.discard(answered)

    async def _run(self, store: Store) -> None:
        """A manager must be entered and left by one task."""
        limits, ready = store.limits, self._managers[store.caller]
        try:
            manager = StreamableHTTPSessionManager(
                await asyncio.to_thread(self._build, store),
                json_response=True,  # the SDK's client refuses an event of over 1 MiB
                session_idle_timeout=limits.idle_seconds or None,
                max_request_body_size=limits.message_bytes,
            )
        except Exception as error:
            del self._managers[store.caller]
            ready.set_exception(error)
            return
        async with manager.run():
            ready.set_result(manager)
            await self._closed.wait()

    async def close(self) -> None:
        if self._owed:
            await asyncio.wait(self._owed, timeout=_FINISH_SECONDS)
        self._closed.set()
        await asyncio.gather(*self._running)
