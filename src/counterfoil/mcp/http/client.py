"""`wrap --url`: a server that speaks Streamable HTTP.

Its requests carry the owner's `--header`s and the protocol's own, and nothing that a caller sent as a header.
No request is sent twice unless the server said that it did not take it.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import httpx2
import msgspec

from counterfoil import CounterfoilError
from counterfoil.doubt import HTTP_IN_DOUBT, HTTP_SEE_OTHER
from counterfoil.mcp.http import EVENTS, JSON, SESSION_HEADER, TASK_METHODS, VERSION_HEADER
from counterfoil.mcp.http.sse import Body, Events
from counterfoil.mcp.http.streams import in_thread
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.exchange import in_background, warn
from counterfoil.mcp.protocol.jsonrpc import Message, RequestId, ServerRefusal
from counterfoil.mcp.protocol.results import Json, meta_of
from counterfoil.mcp.protocol.versions import is_per_request, version_of
from counterfoil.mcp.wrap.link import Link
from counterfoil.values import valid_unicode

_CONNECT_SECONDS = 30
_GOODBYE_SECONDS = 2
_MOST_TRIES = 3  # to take up a broken stream again
# Shorter than servers keep an idle connection. One that closed under a call would leave it unknown.
_REUSE_SECONDS = 2
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.InvalidURL)

_REFUSAL_BYTES = 64 * 1024


class RemoteServer:
    """All but `start`, `send` and `stop` runs on an event loop of its own."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._url, self._owners_headers = url, headers
        self._session: dict[str, str] = {}  # the headers that `initialize` settled
        self._handshake: list[Message] = []
        self._renewing = asyncio.Lock()
        self._outbox: asyncio.Queue[Message] = asyncio.Queue()
        self._tasks: set[asyncio.Task[None]] = set()
        self._posts: dict[RequestId, tuple[Message, asyncio.Task[None]]] = {}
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
            elif message.method == "notifications/cancelled":
                self._cancel(message)
            else:
                task = self._spawn(self._post(message))
                if message.is_request:
                    self._posts[message.id] = message, task

    def _cancel(self, notification: Message) -> None:
        """Without sessions, a request is cancelled by leaving its response. So is one that is forgotten."""
        if self._handshake:
            self._spawn(self._post(notification))
        for request, task in list(self._posts.values()):
            is_named = request.id == notification.params.get("requestId")
            if (is_named and is_per_request(meta_of(request.params))) or not self._link.relay.awaits(request):
                del self._posts[request.id]
                task.cancel()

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
            if message.is_request and self._posts.get(message.id, (None,))[0] is message:
                del self._posts[message.id]
        if message.is_request:
            await in_thread(partial(self._link.relay.lose, message, problem, was_sent=was_sent))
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
                if not (response.status_code >= 300 and getattr(incoming, "id", None) is None):
                    self._link.relay.from_server(incoming)

        async for chunk in response.aiter_bytes():
            if chunk:
                await in_thread(take, chunk)
            if request and request.method == "initialize" and VERSION_HEADER in self._session:
                return  # all else waits for the handshake, and a server may leave its stream open
        await in_thread(take, b"")
        response.raise_for_status()


class SessionGone(ServerRefusal):
    """The server does not know the session that the request names."""


def mirrored(message: Message, input_schemas: Json) -> dict[str, str]:
    """From 2026-07-28, headers repeat parts of the body so that a proxy can route it. Before, none do."""
    params, method = message.params, message.method or ""
    if (version := version_of(meta_of(params))) is None:
        return {}
    from mcp.shared import inbound  # slow to import, and so not on the way to an older server

    headers = {VERSION_HEADER: version, "mcp-method": method}
    name = params.get("taskId" if method in TASK_METHODS else inbound.NAME_BEARING_METHODS.get(method, ""))
    if isinstance(name, str):
        headers["mcp-name"] = name
    headers = {header: inbound.encode_header_value(valid_unicode(value)) for header, value in headers.items()}
    schema = input_schemas.get(name) if method == "tools/call" and isinstance(name, str) else None
    if schema and inbound.find_invalid_x_mcp_header(schema) is None:
        headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), params.get("arguments") or {})
    return headers


@asynccontextmanager
async def opened(
    client: httpx2.AsyncClient, url: str, method: str, headers: Mapping[str, str], data: bytes | None = None
) -> AsyncIterator[httpx2.Response]:
    kinds = {"accept": EVENTS} if data is None else {"accept": f"{JSON}, {EVENTS}", "content-type": JSON}
    request = client.build_request(method, url, headers={**kinds, **headers}, content=data)
    response = await client.send(request, stream=True)
    try:
        moved = response.next_request
        # Such as to /mcp/. Any other place must not get the owner's headers.
        if moved and response.status_code in (307, 308) and _origin(moved.url) == _origin(request.url):
            await response.aclose()
            response = await client.send(moved, stream=True)
        if 300 <= response.status_code < 500 and response.status_code not in (
            *HTTP_IN_DOUBT,
            *HTTP_SEE_OTHER,
        ):
            raise await _refusal(response, SESSION_HEADER in headers)
        yield response
    finally:
        await response.aclose()


async def _refusal(response: httpx2.Response, had_session: bool) -> ServerRefusal:
    details = None
    with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError, RecursionError):
        body = b""
        async for chunk in response.aiter_bytes():
            if len(body := body + chunk) > _REFUSAL_BYTES:
                break
        error = msgspec.json.decode(body)["error"]
        details = error if isinstance(error["code"], int) and isinstance(error["message"], str) else None
    status, advice = response.status_code, _advice(response)
    message = f"The server refused the request with HTTP {status}. Nothing ran. {advice}"
    if details and status in (401, 403, 429):  # its own words would not say how to get past the gateway
        details |= {"message": f"{details['message']}\n{message}"}
    return (SessionGone if status == 404 and had_session else ServerRefusal)(message, details)


def _advice(response: httpx2.Response) -> str:
    status, challenge = response.status_code, response.headers.get("www-authenticate", "")
    if status == 429:
        wait = response.headers.get("retry-after", "")[:40]
        when = f"in {wait} seconds" if wait.isdigit() else f"after {wait}" if wait else "later"
        return f"It is getting too many requests. Try again {when}."
    if status == 403 and "insufficient_scope" in challenge:
        return "The OAuth token in the gateway's --header lacks a scope that this needs."
    if status == 401 and challenge.lower().startswith("bearer"):
        return (
            "It asks for a bearer token, such as an OAuth sign-in gives, and has had none that it takes. The "
            "gateway does not sign in. Give it a token with --header 'Authorization: Bearer ${TOKEN}'."
        )
    if status == 413:
        return "The request is too large for it."
    return "Check the gateway's --header." if status in (401, 403) else "Check the gateway's --url."


def _origin(url: httpx2.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def cause_of(error: Exception) -> str:
    """Never the URL, which may hold a secret."""
    if isinstance(error, httpx2.HTTPStatusError):
        is_moved = error.response.status_code in HTTP_SEE_OTHER
        return f"HTTP {error.response.status_code}{', a redirection that is not followed' * is_moved}"
    return str(error) if isinstance(error, httpx2.NetworkError) and str(error) else type(error).__name__
