"""Requests that the gateway makes for itself. The client sees neither them nor their replies."""

import queue
from collections.abc import Callable

from counterfoil.errors import CounterfoilError
from counterfoil.mcp.exchange import Exchange, Handler, warn
from counterfoil.mcp.jsonrpc import Message, Unreadable
from counterfoil.mcp.outcome import Json
from counterfoil.mcp.relay import Relay

_PATIENCE_SECONDS = 10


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
