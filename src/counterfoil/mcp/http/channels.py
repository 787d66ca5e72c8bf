"""A link whose client is on HTTP. Each of the server's messages must find the response that it belongs on."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import msgspec

from counterfoil.mcp.http.streams import Stream, in_thread
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.exchange import Send, Sent
from counterfoil.mcp.protocol.jsonrpc import Incoming, Message
from counterfoil.mcp.protocol.relay import ask
from counterfoil.mcp.protocol.results import Json, meta_of
from counterfoil.mcp.protocol.versions import plainest_context
from counterfoil.mcp.wrap.link import FINISH_SECONDS, Link

_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
_MOST_UNHEARD = 100

Respond = Callable[[], Awaitable[bool]]


class _Asked(NamedTuple):
    stream: Stream
    requests: list[Message]


class Channel:
    link: Link

    def __init__(self) -> None:
        self._open: dict[Any, _Asked] = {}  # the newest last; only the event loop changes it
        self._held = 0
        self.last_used = time.monotonic()

    @property
    def is_busy(self) -> bool:
        return bool(self._held or self._open)

    @property
    def owes_answers(self) -> bool:
        return bool(self._held) or any(asked.requests for asked in self._open.values())

    @contextmanager
    def held(self) -> Iterator[None]:
        """For a request that waits to be passed on, as while its server starts."""
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1

    def to_client(self, data: bytes) -> bool:
        raise NotImplementedError

    async def notify(self, incoming: Incoming | list[Incoming]) -> None:
        """For what needs no answer."""
        self.last_used = time.monotonic()
        await in_thread(self.link.relay.from_client, incoming, lambda _: False)

    async def close(self, server_has_gone: bool) -> None:
        if not server_has_gone:
            await in_thread(self.link.relay.wait_for_answers, FINISH_SECONDS)
        await in_thread(partial(self.link.close, server_has_gone=server_has_gone))
        for asked in self._open.values():
            asked.stream.end()

    @contextmanager
    def _opened(self, key: object, asked: _Asked) -> Iterator[None]:
        self._open[key] = asked
        try:
            yield
        finally:
            del self._open[key]
            self.last_used = time.monotonic()

    async def _exchange(self, incoming: Incoming | list[Incoming], answer: Send, respond: Respond) -> bool:
        taken_in = asyncio.create_task(in_thread(self.link.relay.from_client, incoming, answer))
        try:
            return await respond()
        finally:
            await taken_in


class SessionChannel(Channel):
    """Up to 2025-11-25: one client's session. Ids stay as they are."""

    def __init__(self) -> None:
        super().__init__()
        self._unheard: deque[bytes] = deque(maxlen=_MOST_UNHEARD)
        self._loop = asyncio.get_running_loop()

    async def post(self, incoming: Incoming | list[Incoming], stream: Stream, respond: Respond) -> None:
        members = incoming if isinstance(incoming, list) else [incoming]
        requests = [member for member in members if isinstance(member, Message) and member.is_request]
        taken = {request.id for asked in self._open.values() for request in asked.requests}
        with self._opened(stream, _Asked(stream, [each for each in requests if each.id not in taken])):
            if not await self._exchange(incoming, stream.answer, respond):
                # Leaving is no cancellation here. The call goes on, and a retry must not run it again.
                for request in self._open[stream].requests:
                    await in_thread(self.link.relay.abandon, request.id)

    async def notify(self, incoming: Incoming | list[Incoming]) -> None:
        await super().notify(incoming)
        if isinstance(incoming, Message) and incoming.method == "notifications/cancelled":
            for stream, requests in self._open.values():
                if [request.id for request in requests] == [incoming.params.get("requestId")]:
                    stream.end()

    async def listen(self, stream: Stream, respond: Respond) -> None:
        with self._opened(stream, _Asked(stream, [])):
            self._pass_on_unheard()
            await respond()

    def to_client(self, data: bytes) -> bool:
        """A server on stdio does not say which request a message is about, so the newest has to do."""
        body = msgspec.json.decode(data)
        if "method" not in body:
            return False  # the late reply to a request whose response has ended
        message = Message(body, data)
        token = message.params.get("progressToken")
        is_about_a_request = message.is_request or message.method in (
            "notifications/message",
            "notifications/cancelled",
        )

        def fitness(asked: _Asked) -> tuple[bool, bool]:
            has_token = token is not None and any(
                meta_of(r.params).get("progressToken") == token for r in asked.requests
            )
            return has_token, bool(asked.requests) == is_about_a_request

        streams = sorted(self._open.copy().values(), key=fitness)[::-1]
        if not any(asked.stream.tell(data) for asked in streams):
            self._unheard.append(data)
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(self._pass_on_unheard)  # a client may have begun to listen
        return True

    def _pass_on_unheard(self) -> None:
        listeners = [asked.stream for asked in self._open.values() if not asked.requests]
        while listeners and self._unheard:
            listeners[-1].add(self._unheard.popleft())


class SharedChannel(Channel):
    """From 2026-07-28 there are no sessions, and all of a caller's clients share one server.

    Their ids and progress tokens may clash, so each request goes on under a number of the channel's.
    """

    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count(1)
        self._discovery: asyncio.Task[Json] | None = None

    async def needs_session(self, meta: Json) -> bool:
        """Whether the server is of an earlier revision. It might answer all the same, in the wrong form."""
        if self._discovery is None:
            params = {"_meta": plainest_context(meta)}
            self._discovery = asyncio.create_task(in_thread(ask, self.link.relay, "server/discover", params))
        error = (await asyncio.shield(self._discovery)).get("error")
        return isinstance(error, dict) and error.get("code") in jsonrpc.NOT_UNDERSTOOD

    async def post(self, request: Message, stream: Stream, respond: Respond) -> None:
        number, meta = next(self._numbers), meta_of(request.params)
        body = request.body | {"id": number}
        if "progressToken" in meta:
            body["params"] = request.params | {"_meta": meta | {"progressToken": number}}

        def answer(data: bytes) -> Sent:
            reply = msgspec.json.decode(data)
            _restore(meta_of(reply.get("result")), _SUBSCRIPTION, request.id)
            return stream.answer(jsonrpc.encode(reply | {"id": request.id}))

        with self._opened(number, _Asked(stream, [request])):
            if not await self._exchange(Message.of(body, request.is_strict), answer, respond):
                cancel = {
                    "jsonrpc": "2.0",
                    "method": "notifications/cancelled",
                    "params": {"requestId": number},
                }
                await in_thread(self.link.relay.from_client, Message.of(cancel))

    def to_client(self, data: bytes) -> bool:
        message = Message(msgspec.json.decode(data), data)
        if message.method is None or (asked := self._addressee(message)) is None:
            return False
        params, (request,) = message.params, asked.requests
        _restore(meta_of(params), _SUBSCRIPTION, request.id)
        _restore(params, "progressToken", meta_of(request.params).get("progressToken"))
        if message.method == "notifications/cancelled":
            _restore(params, "requestId", request.id)
        return asked.stream.tell(jsonrpc.encode(message.body))

    def _addressee(self, message: Message) -> _Asked | None:
        params, open_now = message.params, self._open.copy()
        for number in (
            meta_of(params).get(_SUBSCRIPTION),
            params.get("progressToken"),
            params.get("requestId"),
        ):
            if isinstance(number, int):
                return open_now.get(number)
        calls = [asked for asked in open_now.values() if asked.requests[0].method != "subscriptions/listen"]
        if message.method == "notifications/message":
            calls = [asked for asked in calls if _LOG_LEVEL in meta_of(asked.requests[0].params)][-1:]
        return calls[0] if len(calls) == 1 and not (message.method or "").endswith("/list_changed") else None


def _restore(holder: Json, name: str, value: object) -> None:
    if name in holder:
        holder[name] = value
