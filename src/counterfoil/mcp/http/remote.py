"""`wrap --url`: a server that speaks Streamable HTTP.

Its requests carry the owner's `--header`s and the protocol's own, and nothing that a caller sent as a header.
No request is sent twice unless the server said that it did not take it.
"""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import httpx2

from counterfoil import CounterfoilError
from counterfoil.mcp import jsonrpc
from counterfoil.mcp.exchange import in_background, warn
from counterfoil.mcp.http import EVENTS, JSON, SESSION_HEADER, VERSION_HEADER
from counterfoil.mcp.http.events import Body, Events
from counterfoil.mcp.http.remote_requests import SessionGone, cause_of, mirrored, opened
from counterfoil.mcp.jsonrpc import Message, RequestId, ServerRefusal
from counterfoil.mcp.link import Link
from counterfoil.mcp.outcome import meta_of
from counterfoil.mcp.revisions import is_per_request

_CONNECT_SECONDS = 30
_GOODBYE_SECONDS = 2
_MOST_TRIES = 3  # to take up a broken stream again
# Shorter than servers keep an idle connection. One that closed under a call would leave it unknown.
_REUSE_SECONDS = 2
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.InvalidURL)


class RemoteServer:
    """All but `start`, `send` and `stop` runs on an event loop of its own."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._url, self._owners_headers = url, headers
        self._session: dict[str, str] = {}  # the headers that `initialize` settled
        self._handshake: list[Message] = []
        self._renewing = asyncio.Lock()
        self._outbox: asyncio.Queue[Message] = asyncio.Queue()
        self._tasks: set[asyncio.Task[None]] = set()
        self._sessionless: dict[RequestId, asyncio.Task[None]] = {}
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()

    def start(self, link: Link) -> None:
        self._link = link
        self._thread = in_background(self._run)

    def send(self, message: Message) -> None:
        with suppress(RuntimeError):  # it has stopped, and the relay is about to be told
            self._loop.call_soon_threadsafe(self._outbox.put_nowait, message)

    def stop(self) -> int:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(2 * _GOODBYE_SECONDS)
        return 1

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._converse())
        finally:
            self._link.on_gone()

    async def _converse(self) -> None:
        self._client = httpx2.AsyncClient(
            headers=self._owners_headers,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_REUSE_SECONDS),
        )
        self._opened = partial(opened, self._client, self._url)
        async with self._client:
            self._spawn(self._dispatch())
            await self._stopping.wait()
            for task in self._tasks:
                task.cancel()
            if SESSION_HEADER in self._session:
                with suppress(httpx2.HTTPError):
                    await self._client.delete(self._url, headers=self._session, timeout=_GOODBYE_SECONDS)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _dispatch(self) -> None:
        """Requests run side by side. The handshake goes in order, before all that follows it."""
        while True:
            message = await self._outbox.get()
            if message.method in ("initialize", "notifications/initialized"):
                if message.is_request:
                    self._handshake, self._session = [], {}
                await self._post(message)
                self._handshake.append(message)
                if not message.is_request:
                    self._spawn(self._listen(self._session))
            elif message.method == "notifications/cancelled" and not self._handshake:
                # Without sessions, a request is cancelled by leaving its response.
                request_id = message.params.get("requestId")
                if isinstance(request_id, RequestId) and (task := self._sessionless.get(request_id)):
                    task.cancel()
            else:
                task = self._spawn(self._post(message))
                if message.is_request and is_per_request(meta_of(message.params)):
                    self._sessionless[message.id] = task

    async def _post(self, message: Message) -> None:
        was_sent, problem = True, CounterfoilError("connection_lost", "The server's response ended early.")
        try:
            if not await self._deliver(message):
                return
        except ServerRefusal as refusal:
            was_sent, problem = False, refusal
        except _NEVER_SENT as error:
            text = f"The server cannot be reached ({cause_of(error)}). Nothing was sent. Try again later."
            was_sent, problem = False, CounterfoilError("server_unreachable", text)
        except Exception as error:
            problem = CounterfoilError("connection_lost", f"The server's reply was lost ({cause_of(error)}).")
        finally:
            self._sessionless.pop(message.id, None)
        if message.is_request:
            await asyncio.to_thread(self._link.relay.lose, message, problem, was_sent=was_sent)
        else:
            warn(problem.message)

    async def _deliver(self, message: Message, *, may_renew: bool = True) -> bool:
        """Returns whether no more can come of it."""
        session, events = self._session, Events(self._link.limits)
        own = mirrored(message, self._link.tools.input_schemas)
        try:
            async with self._opened("POST", own or session, message.data) as response:
                if message.method == "initialize" and (issued := response.headers.get(SESSION_HEADER)):
                    session[SESSION_HEADER] = issued
                if response.status_code == 202 or not message.is_request:
                    return False
                await self._read(response, events, message)
        except SessionGone:
            if not may_renew:
                raise
            await self._renew(session)
            return await self._deliver(message, may_renew=False)
        except httpx2.TransportError:
            if not events.last_id:
                raise
        if events.last_id and self._link.relay.awaits(message):
            await self._follow(session, events, message)
        return True

    async def _renew(self, lost: dict[str, str]) -> None:
        """A host on stdio knows nothing of sessions, so its handshake is repeated for it."""
        async with self._renewing:
            if self._session is not lost:
                return
            warn("The server has ended its session. Starting a new one.")
            session = {name: value for name, value in lost.items() if name != SESSION_HEADER}
            for message in self._handshake:
                async with self._opened("POST", session, message.data) as response:
                    if issued := response.headers.get(SESSION_HEADER):
                        session[SESSION_HEADER] = issued
                    await response.aread()
            self._session = session
            self._spawn(self._listen(session))

    async def _listen(self, session: dict[str, str]) -> None:
        await self._follow(session, Events(self._link.limits), None)

    async def _follow(self, session: dict[str, str], events: Events, request: Message | None) -> None:
        """Hear what the server says unasked, or the rest of its response to `request`."""
        failures = 0
        while self._link.relay.awaits(request) if request else self._session is session:
            if events.last_id or failures:
                await asyncio.sleep(min(max(events.retry_seconds, 0.05) * 2**failures, _CONNECT_SECONDS))
            before = events.last_id
            events.restart()
            resume = {"last-event-id": before.decode("ascii", "replace")} if before else {}
            try:
                async with self._opened("GET", session | resume) as response:
                    await self._read(response, events, request)
            except ServerRefusal:
                return
            except (httpx2.HTTPError, UnicodeError):
                pass
            failures = 0 if events.last_id != before else min(failures + 1, 10)
            if request and failures >= _MOST_TRIES:
                return

    async def _read(self, response: httpx2.Response, events: Events, request: Message | None) -> None:
        kind = response.headers.get("content-type", "").lower()
        if not kind.startswith((JSON, EVENTS)):
            response.raise_for_status()
            return
        reader = events if kind.startswith(EVENTS) else Body(self._link.limits)

        def take(chunk: bytes) -> None:
            for data in reader.feed(chunk):
                incoming = jsonrpc.parse(data, self._link.limits)
                if request and request.method == "initialize" and isinstance(incoming, Message):
                    version = (incoming.result or {}).get("protocolVersion")
                    self._session.update({VERSION_HEADER: version} if isinstance(version, str) else {})
                if not (response.is_error and getattr(incoming, "id", None) is None):
                    self._link.relay.from_server(incoming)

        async for chunk in response.aiter_bytes():
            if chunk:
                await asyncio.to_thread(take, chunk)
            if request and request.method == "initialize" and VERSION_HEADER in self._session:
                return  # all else waits for the handshake, and a server may leave its stream open
        await asyncio.to_thread(take, b"")
        response.raise_for_status()
