"""`wrap --http`: each session has a server of its own, and so has each caller's traffic without sessions."""

import asyncio
import secrets
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from counterfoil import CounterfoilError, Store
from counterfoil.mcp.http import EVENTS, SESSION_HEADER, VERSION_HEADER, callers_store, validation
from counterfoil.mcp.http.channels import Channel, Respond, SessionChannel, SharedChannel
from counterfoil.mcp.http.streams import Stream, in_thread
from counterfoil.mcp.http.validation import Rejection, rejection
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.exchange import warn
from counterfoil.mcp.protocol.jsonrpc import Message, Unreadable
from counterfoil.mcp.protocol.results import meta_of
from counterfoil.mcp.protocol.versions import is_per_request, request_context
from counterfoil.mcp.wrap.link import Link, Upstream
from counterfoil.mcp.wrap.settings import Settings

_Key = tuple[Hashable, str | None]  # the caller, and the session's id if there is one
_Kind = TypeVar("_Kind", bound=Channel)
_SMALL_BODY_BYTES = 64 * 1024
_LOOK_SECONDS = 30


class RelayEndpoint:
    def __init__(self, settings: Settings, connect: Callable[[], Upstream]) -> None:
        self._settings, self._connect = settings, connect
        self._channels: dict[_Key, Channel] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._is_closed = self._needs_session = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        stream = Stream(request.headers.get("accept", ""))
        respond = partial(stream.respond, scope, receive, send)
        body = await request.body()
        try:
            if request.method == "POST":
                response = await self._post(request, body, stream, respond)
            else:
                response = await self._listen_or_leave(request, stream, respond)
        except Rejection as rejected:
            response = rejected.response
        if response:
            await response(scope, receive, send)

    async def _post(self, request: Request, body: bytes, stream: Stream, respond: Respond) -> Response | None:
        """Returns the response, unless it has been streamed."""
        validation.media_types(request, stream)
        parse = partial(jsonrpc.parse, body, callers_store(request.scope).limits)
        incoming = parse() if len(body) < _SMALL_BODY_BYTES else await in_thread(parse)
        message = incoming if isinstance(incoming, Message) else None
        if isinstance(incoming, Unreadable):
            if incoming.answers and SESSION_HEADER in request.headers:
                await self._session(request).notify(incoming)  # the server waits for it, and gets an error
            raise Rejection(400, incoming.rejection().body)
        if _is_sessionless(request) or (message and is_per_request(meta_of(message.params))):
            return await self._post_alone(request, validation.lone_message(request, message), stream, respond)
        if message and message.is_request and message.method == "initialize":
            session_id = secrets.token_urlsafe(24)
            channel = self._open(request, session_id, SessionChannel())
            stream.head = partial(self._welcome, _key(request, session_id))
        else:
            channel = self._session(request)
        members = incoming if isinstance(incoming, list) else [incoming]
        if any(isinstance(member, Unreadable) or member.is_request for member in members):
            await channel.post(incoming, stream, respond)
            return None
        await channel.notify(incoming)
        return Response(status_code=202)

    async def _post_alone(
        self, request: Request, message: Message, stream: Stream, respond: Respond
    ) -> Response | None:
        if not message.is_request and message.method == "notifications/cancelled":
            return Response(status_code=202)  # its id could be any client's; a client cancels by leaving
        if self._needs_session:
            raise _too_new(message)
        found = self._channels.get(_key(request, None))
        channel = found if isinstance(found, SharedChannel) else self._open(request, None, SharedChannel())
        if not message.is_request:
            await channel.notify(message)
            return Response(status_code=202)
        with channel.held():
            if await channel.needs_session(meta_of(message.params)):
                self._needs_session = True
                self._end(_key(request, None))
                raise _too_new(message)
            if message.method == "tools/call" and isinstance(tool := message.params.get("name"), str):
                tools = channel.link.tools
                if not tools.knows(tool):
                    await in_thread(tools.fetch, tool, request_context(meta_of(message.params)))
                validation.mirrored_arguments(request, message, tools.input_schemas.get(tool))
        stream.head = lambda answer: (validation.status_of(answer), {})
        await channel.post(message, stream, respond)
        return None

    async def _listen_or_leave(self, request: Request, stream: Stream, respond: Respond) -> Response | None:
        if _is_sessionless(request) or SESSION_HEADER not in request.headers:
            raise rejection(405, "bad_method", "Without a session there is only POST.", Allow="POST")
        channel = self._session(request)
        if request.method == "DELETE":
            self._end(_key(request, request.headers[SESSION_HEADER]))
            return Response()
        if not stream.takes_events:
            raise rejection(406, "bad_header", f"Accept must list {EVENTS}.")
        await channel.listen(stream, respond)
        return None

    def _session(self, request: Request) -> SessionChannel:
        if SESSION_HEADER not in request.headers:
            raise rejection(
                400, "no_session", "The Mcp-Session-Id header is missing. Start with `initialize`."
            )
        channel = self._channels.get(_key(request, request.headers[SESSION_HEADER]))
        if not isinstance(channel, SessionChannel):
            raise rejection(404, "not_found", "There is no such session. Start a new one with `initialize`.")
        return channel

    def _welcome(self, key: _Key, answer: bytes | None) -> tuple[int, Mapping[str, str]]:
        if answer and validation.error_in(answer):
            self._end(key)
            return 200, {}
        return 200, {SESSION_HEADER: str(key[1])}

    def _open(self, request: Request, session_id: str | None, channel: _Kind) -> _Kind:
        store, key, loop = callers_store(request.scope), _key(request, session_id), asyncio.get_running_loop()
        if self._is_closed:
            raise rejection(503, "gateway_closed", "The gateway is shutting down. Nothing ran.")
        self._make_room(store)

        def on_gone() -> None:
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(lambda: self._channels.get(key) is channel and self._end(key, True))

        try:
            channel.link = Link(store, self._settings, self._connect(), channel.to_client, on_gone)
        except (CounterfoilError, OSError) as error:
            warn(str(error))
            raise rejection(502, "bad_command", "The server cannot be started. The log has more.") from None
        self._channels[key] = channel
        self._end_when_idle(key, channel, store.limits.idle_seconds)
        return channel

    def _make_room(self, store: Store) -> None:
        """Many clients never end their sessions, so the one that has asked nothing for longest gives way."""
        own = {key: channel for key, channel in self._channels.items() if key[0] == store.caller}
        if len(own) < store.limits.http_sessions:
            return
        if not (idle := [key for key in own if not own[key].owes_answers]):
            raise rejection(429, "too_many_sessions", f"This token has {len(own)} sessions in use. End one.")
        self._end(min(idle, key=lambda key: (own[key].is_busy, own[key].last_used)))

    def _end_when_idle(self, key: _Key, channel: Channel, idle_seconds: float) -> None:
        def look() -> None:
            if self._channels.get(key) is not channel:
                return
            if channel.is_busy or time.monotonic() - channel.last_used < idle_seconds:
                self._end_when_idle(key, channel, idle_seconds)
            else:
                self._end(key)

        asyncio.get_running_loop().call_later(min(max(idle_seconds, 0.1), _LOOK_SECONDS), look)

    def _end(self, key: _Key, server_has_gone: bool = False) -> bool:
        if channel := self._channels.pop(key, None):
            self._closing.add(task := asyncio.create_task(channel.close(server_has_gone)))
            task.add_done_callback(self._closing.discard)
        return bool(channel)

    async def close(self) -> None:
        self._is_closed = True
        for key in list(self._channels):
            self._end(key)
        await asyncio.gather(*self._closing)


def _too_new(message: Message) -> Rejection:
    """As a server of an earlier revision answers, so that a client falls back."""
    error = CounterfoilError("no_session", "The wrapped server needs a session. Start with `initialize`.")
    return Rejection(400, jsonrpc.error_response(message.id, jsonrpc.INVALID_REQUEST, error))


def _key(request: Request, session_id: str | None) -> _Key:
    return callers_store(request.scope).caller, session_id


def _is_sessionless(request: Request) -> bool:
    return request.headers.get(VERSION_HEADER) not in (None, *HANDSHAKE_PROTOCOL_VERSIONS)
