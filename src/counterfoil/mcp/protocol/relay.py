"""Carries JSON-RPC between one client and one server, and sees that each request gets one answer.

It knows nothing of transports or of tools. Ids are never rewritten, so whatever names a request, such as a
cancellation, passes unchanged.
"""

import itertools
import queue
import re
import threading
from collections.abc import Callable
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB
from counterfoil.mcp.bounded_dict import BoundedDict
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.exchange import Batch, Exchange, Handler, Outlet, Send, Single, warn
from counterfoil.mcp.protocol.jsonrpc import Incoming, Message, RequestId, Unreadable
from counterfoil.mcp.protocol.reader import may_block
from counterfoil.mcp.protocol.results import Json

_UNCHANGED = Handler()
_NOWHERE = Single(lambda _: False)
_LOGGED_BYTES = 2_000

_PATIENCE_SECONDS = 10
# A server need not answer a cancelled request, so only the latest wait for a late reply.
_MOST_CANCELLED, _MOST_CANCELLED_BYTES = 256, 4 * MIB
_FORGOTTEN = CounterfoilError("cancelled", "The client stopped waiting for it.")


class Relay:
    """`routes` takes over requests by method. `listeners` hear the server's notifications as they pass."""

    def __init__(self, to_client: Send, to_server: Callable[[Message], None]) -> None:
        self.routes: dict[str, Callable[[Exchange], None]] = {}
        self.listeners: dict[str, Callable[[Message], None]] = {}
        self._to_client, self._to_server = to_client, to_server
        self._open: dict[RequestId, Exchange] = {}
        self._cancelled: dict[Exchange, int] = {}  # those that are still open, with their sizes, oldest first
        self._asked_by_server: BoundedDict[RequestId, bool] = BoundedDict()
        self._changed = threading.Condition()
        self._own_ids = (f"counterfoil/{id(self):x}/{number}" for number in itertools.count())
        self._ended: CounterfoilError | None = None
        self._is_deserted = False

    def from_client(self, incoming: Incoming | list[Incoming], send: Send | None = None) -> None:
        """The answer goes to `send`, if that is given."""
        send = send or self._to_client
        if not isinstance(incoming, list):
            if rejection := self._take_from_client(incoming, Single(send)):
                send(rejection)
            return
        # Members go on singly, since some are answered here and some must wait.
        batch = Batch(send)
        for member in incoming:
            if rejection := self._take_from_client(member, batch):
                batch.add_rejection(rejection)
        batch.seal()

    def from_server(self, incoming: Incoming | list[Incoming]) -> None:
        for member in incoming if isinstance(incoming, list) else [incoming]:
            if isinstance(member, Unreadable):
                self._unreadable_from_server(member)
            elif member.method is None and (exchange := self._find(member.id)):
                # With no handler, the server answers what it was never asked.
                if (handler := exchange.handler) and handler.uses_store:
                    may_block(exchange.conclude, handler.replied, member)
                elif handler:
                    exchange.conclude(handler.replied, member)
            else:
                if listener := self.listeners.get(member.method or ""):
                    listener(member)
                if member.is_request:
                    self._asked_by_server.put(member.id, True)
                self._to_client(member.strict_data())

    def forward(self, exchange: Exchange, handler: Handler = _UNCHANGED) -> None:
        with exchange.lock:
            if exchange.answered:
                return
            exchange.handler = handler
            if self._ended or exchange.cancelled:  # as it may have been while it waited for the store
                handler.unsent(exchange, self._ended or _FORGOTTEN)
                return
            self._to_server(exchange.request)
            if self._is_deserted:
                handler.deserted()

    def awaits(self, request: Message) -> bool:
        """Whether the server's reply to this request is still of use."""
        return (exchange := self._open.get(request.id)) is not None and exchange.request is request

    def abandon(self, request_id: RequestId) -> None:
        """The client can no longer get this request's answer, though it has not cancelled it."""
        if exchange := self._find(request_id):
            self._give_up(exchange, None)

    def desert(self) -> None:
        """The client will ask no more, and may be dead. What it has asked is still answered."""
        with self._changed:
            self._is_deserted = True
            exchanges = list(self._open.values())
        for exchange in exchanges:
            if exchange.handler and exchange.handler.uses_store:
                with exchange.lock:
                    if not exchange.answered:
                        exchange.handler.deserted()

    def lose(self, request: Message, reason: CounterfoilError, *, was_sent: bool = True) -> None:
        """No reply will come to this request, though others may still get theirs."""
        exchange = self._open.get(request.id)
        if exchange and exchange.request is request and (handler := exchange.handler):
            exchange.conclude(handler.lost if was_sent else handler.unsent, reason)

    def ask(self, method: str, params: Json, handler: Handler) -> None:
        """Send a request of the gateway's own."""
        with self._changed:
            body = {"jsonrpc": "2.0", "id": next(self._own_ids), "method": method, "params": params}
            exchange = Exchange(Message.of(body), _NOWHERE, self._forget)
            self._open[exchange.id] = exchange
        self.forward(exchange, handler)

    def wait_for_answers(self, timeout_seconds: float) -> None:
        """Until the client waits for nothing but subscriptions, which have no end."""

        def is_owed(exchange: Exchange) -> bool:
            endless = exchange.request.method == "subscriptions/listen"
            return not (endless or exchange.cancelled or exchange.outlet is _NOWHERE)

        with self._changed:
            self._changed.wait_for(lambda: not any(map(is_owed, self._open.values())), timeout_seconds)

    def end(self, reason: CounterfoilError) -> None:
        """The server has gone. Answer every open request, and each that still comes."""
        with self._changed:
            self._ended = reason
            exchanges = list(self._open.values())
        for exchange in exchanges:
            with exchange.lock:
                exchange.conclude((exchange.handler or _UNCHANGED).lost, reason)

    def _take_from_client(self, message: Incoming, outlet: Outlet) -> bytes | None:
        """Returns a rejection, if it is no request that can be opened."""
        if isinstance(message, Unreadable):
            if not self._is_answer(message):
                return message.rejection().data
            self._to_server(message.rejection())  # the server waits for it
        elif message.is_request:
            return self._open_exchange(message, outlet)
        elif message.method in self.routes:
            warn(
                f"A {message.method} with no id was dropped, since it could be neither recorded nor answered."
            )
        elif message.method == "notifications/cancelled":
            self._cancel(message)
        else:
            if message.method is None:
                self._asked_by_server.pop(message.id)
            self._to_server(message)
        return None

    def _is_answer(self, message: Unreadable) -> bool:
        """One with an id and nothing else is a request that lacks its method, unless the server awaits it."""
        if message.answers is None or message.id is None:
            return False
        return bool(self._asked_by_server.pop(message.id)) or message.answers != "nothing"

    def _open_exchange(self, request: Message, outlet: Outlet) -> bytes | None:
        exchange = Exchange(request, outlet, self._forget)
        with self._changed:
            if self._ended:
                return jsonrpc.encode(
                    jsonrpc.error_response(request.id, jsonrpc.CONNECTION_CLOSED, self._ended)
                )
            if (earlier := self._open.get(exchange.id)) and not earlier.answered:
                taken = CounterfoilError(
                    "duplicate_id", "A request with this id is still open. Use a new id."
                )
                return Unreadable(taken, request.data, request.id).rejection().data
            self._open[exchange.id] = exchange
            if isinstance(outlet, Batch):
                outlet.expect(exchange)
        exchange.step(self.routes.get(request.body["method"], self.forward))
        return None

    def _cancel(self, notification: Message) -> None:
        if exchange := self._find(notification.params.get("requestId")):
            exchange.cancelled = True
            may_block(self._give_up, exchange, notification)
        else:
            self._to_server(notification)

    def _give_up(self, exchange: Exchange, notification: Message | None) -> None:
        exchange.cancelled = True
        with exchange.lock:
            is_news = not (exchange.answered or exchange.server_was_told)
            if exchange.handler and notification and not exchange.answered:
                exchange.server_was_told = True
                self._to_server(notification)
            if is_news and not (exchange.handler and exchange.handler.cancelled(exchange)):
                exchange.drop()
            exchange.outlet.withdraw(exchange)
        with self._changed:
            if not exchange.answered:
                self._cancelled[exchange] = len(exchange.request.data)
            self._changed.notify_all()
        while oldest := self._one_too_many():
            oldest.conclude((oldest.handler or _UNCHANGED).lost, _FORGOTTEN)

    def _one_too_many(self) -> Exchange | None:
        with self._changed:
            count, size_bytes = len(self._cancelled), sum(self._cancelled.values())
            if count <= _MOST_CANCELLED and (count == 1 or size_bytes <= _MOST_CANCELLED_BYTES):
                return None
            del self._cancelled[oldest := next(iter(self._cancelled))]
            return oldest

    def _unreadable_from_server(self, unreadable: Unreadable) -> None:
        if unreadable.answers and (exchange := self._find(unreadable.id)) and exchange.handler:
            exchange.conclude(exchange.handler.garbled, unreadable)
            return
        if not unreadable.answers and unreadable.id is not None and unreadable.error.code != "bad_message":
            self._to_server(unreadable.rejection())
        data = unreadable.data
        start = data[:_LOGGED_BYTES] if isinstance(data, bytes) else data.read(_LOGGED_BYTES)
        warn(f"The server wrote a line that cannot be relayed ({unreadable.error.code}): {start!r}")

    def _find(self, request_id: Any) -> Exchange | None:
        if not isinstance(request_id, str | int | float):
            return None
        exchange = self._open.get(request_id)
        if exchange is None and isinstance(request_id, str) and re.fullmatch("[0-9]{1,19}", request_id):
            # Some peers echo a number as a string, and the official clients accept that.
            return self._open.get(int(request_id))
        return exchange

    def _forget(self, exchange: Exchange) -> None:
        with self._changed:
            self._cancelled.pop(exchange, None)
            if self._open.get(exchange.id) is exchange:
                del self._open[exchange.id]
                self._changed.notify_all()


def ask(relay: Relay, method: str, params: Json, hear: Callable[[Json], None] = lambda _: None) -> Json:
    """The reply, or an empty dict if none comes in time.

    `hear` gets the result as it arrives, however late, and so in order with the server's notifications.
    """
    question = _Question(hear)
    relay.ask(method, params, question)
    try:
        return question.replies.get(timeout=_PATIENCE_SECONDS)
    except queue.Empty:
        warn(f"The server has not answered {method} in {_PATIENCE_SECONDS} s. Going on without it.")
        return {}


class _Question(Handler):
    def __init__(self, hear: Callable[[Json], None]) -> None:
        self._hear = hear
        self.replies: queue.SimpleQueue[Json] = queue.SimpleQueue()

    def replied(self, exchange: Exchange, reply: Message) -> None:
        self._hear(reply.result or {})
        exchange.drop()
        self.replies.put(reply.body)

    def lost(self, exchange: Exchange, error: CounterfoilError) -> None:
        exchange.drop()
        self.replies.put({})

    unsent = lost

    def garbled(self, exchange: Exchange, reply: Unreadable) -> None:
        self.lost(exchange, reply.error)
