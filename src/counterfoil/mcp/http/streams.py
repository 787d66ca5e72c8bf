"""One HTTP response, which the relay's threads fill with messages."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from counterfoil.mcp.http import EVENTS, JSON
from counterfoil.mcp.http.departure import STALLED_SECONDS, departure
from counterfoil.mcp.protocol.exchange import in_background

_KEEP_ALIVE_SECONDS = 15
_EVENT_HEADERS = {
    "content-type": EVENTS,
    "cache-control": "no-cache, no-transform",
    "x-accel-buffering": "no",
}


async def in_thread(work: Callable[..., Any], *arguments: object) -> Any:
    """A thread of its own, since work that waits for a stream must never queue behind other such work."""
    loop = asyncio.get_running_loop()
    done = loop.create_future()

    def run() -> None:
        try:
            settle, outcome = done.set_result, work(*arguments)
        except Exception as error:
            settle, outcome = done.set_exception, error
        if not loop.is_closed():
            loop.call_soon_threadsafe(lambda: done.done() or settle(outcome))

    in_background(run)
    return await done


class _Item(NamedTuple):
    data: bytes
    is_last: bool
    is_sent: Future[bool]


class Stream:
    """An answer that comes first and soon is sent as plain JSON. Anything else makes it an event stream."""

    def __init__(self, accept: str) -> None:
        kinds = {kind.partition(";")[0].strip().lower() for kind in (accept or "*/*").split(",")}
        self.takes_json = bool(kinds & {JSON, "application/*", "*/*"})
        self.takes_events = bool(kinds & {EVENTS, "text/*", "*/*"})
        self.head: Callable[[bytes | None], tuple[int, Mapping[str, str]]] = lambda answer: (200, {})
        self._loop = asyncio.get_running_loop()
        self._items: asyncio.Queue[_Item] = asyncio.Queue()
        self._is_over = self._has_begun = False

    def answer(self, data: bytes) -> Future[bool]:
        """From a thread. It says in time whether all of the response has left."""
        return self._hand_over(data, is_last=True)

    def tell(self, data: bytes) -> bool:
        """From a thread, for a message that does not end the response. Returns whether it was written."""
        try:
            return self.takes_events and self._hand_over(data, is_last=False).result(STALLED_SECONDS)
        except TimeoutError:  # the client has stopped reading
            self._is_over = True
            return False

    def add(self, data: bytes) -> None:
        """From the event loop, with no word of how it went."""
        self._offer(_Item(data, False, Future()))

    def end(self) -> None:
        """From the event loop."""
        self._offer(_Item(b"", True, Future()))

    def _hand_over(self, data: bytes, *, is_last: bool) -> Future[bool]:
        item = _Item(data, is_last, Future())
        try:
            self._loop.call_soon_threadsafe(self._offer, item)
        except RuntimeError:  # the loop has ended
            item.is_sent.set_result(False)
        return item.is_sent

    def _offer(self, item: _Item) -> None:
        if self._is_over:
            item.is_sent.set_result(False)
        else:
            self._items.put_nowait(item)

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> bool:
        """Returns False if the client left before the end."""
        leaving = asyncio.ensure_future(receive())  # the body has been read, so only that can come
        writing = asyncio.create_task(self._write(scope, receive, send, leaving))
        try:
            await asyncio.wait([leaving, writing], return_when=asyncio.FIRST_COMPLETED)
            return writing.done() and writing.result()
        finally:
            self._is_over = True
            leaving.cancel()
            writing.cancel()
            while not self._items.empty():
                self._items.get_nowait().is_sent.set_result(False)

    async def _write(self, scope: Scope, receive: Receive, send: Send, leaving: asyncio.Future[Any]) -> bool:
        if scope["method"] == "GET":
            await self._send_event(send, b": open\n\n")
        while not self._is_over:
            try:
                async with asyncio.timeout(_KEEP_ALIVE_SECONDS if self.takes_events else None):
                    item = await self._items.get()
            except TimeoutError:
                await self._send_event(send, b": waiting\n\n")
                continue
            if leaving.done():
                item.is_sent.set_result(False)
                break
            if not item.is_last:
                is_written = False
                try:
                    await self._send_event(send, _event(item.data))
                    is_written = True
                finally:
                    item.is_sent.set_result(is_written)
                continue
            with departure(scope, item.is_sent):
                if item.data and self.takes_json and not self._has_begun:
                    await Response(item.data, *self.head(item.data), media_type=JSON)(scope, receive, send)
                else:
                    await self._send_event(send, _event(item.data), is_last=True)
            return True
        return False

    async def _send_event(self, send: Send, event: bytes, *, is_last: bool = False) -> None:
        if not self._has_begun:
            self._has_begun = True
            status, own = self.head(None)
            headers = [(name.encode(), value.encode()) for name, value in {**_EVENT_HEADERS, **own}.items()]
            await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": event, "more_body": not is_last})


def _event(message: bytes) -> bytes:
    return message and b"event: message\ndata: %b\n\n" % message
