"""One request from the client, from its arrival to its answer."""

import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol, TypeAlias, TypeVar

from counterfoil.errors import CounterfoilError
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.jsonrpc import Message, RequestId, Unreadable
from counterfoil.outcomes import told

if TYPE_CHECKING:
    from concurrent.futures import Future

# Whether a message has left, which over a network is known only later.
Sent: TypeAlias = "bool | Future[bool]"
Send = Callable[[bytes], Sent]
# Called once for each answer, with whether it has left for a client that had not cancelled.
OnDelivery = Callable[[bool], None]
_Detail = TypeVar("_Detail")


def warn(text: str) -> None:
    """To the host's log."""
    with suppress(OSError):
        print(f"counterfoil: {text}", file=sys.stderr, flush=True)


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _once_known(sent: Sent, exchange: "Exchange", receipt: OnDelivery) -> None:
    if isinstance(sent, bool):
        receipt(sent and not exchange.cancelled)
    elif receipt is not no_receipt:
        sent.add_done_callback(lambda _: in_background(_once_known, sent.result(), exchange, receipt))


def no_receipt(is_delivered: bool) -> None:
    pass


class Outlet(Protocol):
    """Where the answer to a request goes."""

    def put(self, exchange: "Exchange", data: bytes, receipt: OnDelivery) -> None: ...

    def withdraw(self, exchange: "Exchange") -> None:
        """The client no longer waits for an answer."""


class Exchange:
    """Its steps come from several threads, each holding `lock`. `cancelled` is set at once, without it."""

    def __init__(self, request: Message, outlet: Outlet, forget: Callable[["Exchange"], None]) -> None:
        self.request = request
        self.id: RequestId = request.id
        self.outlet = outlet
        self._forget = forget
        self.lock = threading.RLock()
        self.cancelled = False  # the client no longer waits
        self.server_was_told = False  # of that, so it may stop half-way, and need not reply
        self.answered = False
        self.handler: Handler | None = None  # set once the server has the request

    def answer(self, data: bytes, receipt: OnDelivery = no_receipt) -> None:
        with self.lock:
            if self.answered:
                receipt(False)
                return
            self.answered = True
            try:
                self.outlet.put(self, data, receipt)
            finally:
                self._forget(self)

    def drop(self) -> None:
        """End it with no answer, since nobody waits for one."""
        with self.lock:
            self.answered = True
            self._forget(self)

    def reject(self, number: int, error: CounterfoilError) -> None:
        self.answer(jsonrpc.encode(jsonrpc.error_response(self.id, number, error)))

    def conclude(self, work: Callable[["Exchange", _Detail], object], detail: _Detail) -> None:
        """Take the last step, unless another thread has."""
        with self.lock:
            if not self.answered:
                self.step(work, detail)

    def step(self, work: Callable[..., object], *arguments: object) -> None:
        """Run `work(self, *arguments)`. Whatever goes wrong in it, the request gets an answer."""
        try:
            work(self, *arguments)
        except CounterfoilError as error:
            self.reject(jsonrpc.INTERNAL_ERROR, CounterfoilError(error.code, told(error)))
        except Exception as error:
            warn(traceback.format_exc())
            fault = f"Counterfoil failed on this request ({type(error).__name__}). The host's log has more."
            self.reject(jsonrpc.INTERNAL_ERROR, CounterfoilError("internal", fault))


class Handler:
    """What becomes of a forwarded request. This one passes the reply on unchanged."""

    uses_store = False

    def replied(self, exchange: Exchange, reply: Message) -> None:
        exchange.answer(reply.strict_data())

    def garbled(self, exchange: Exchange, reply: Unreadable) -> None:
        problem = CounterfoilError(reply.error.code, f"The server's reply was unusable. {reply.error}")
        exchange.reject(jsonrpc.INTERNAL_ERROR, problem)

    def cancelled(self, exchange: Exchange) -> bool:
        """Whether a late reply is still of use."""
        return False

    def deserted(self) -> None:
        """The client has gone, or may have. The request is still to be answered."""

    def lost(self, exchange: Exchange, error: CounterfoilError) -> None:
        """No reply will come."""
        if exchange.cancelled:
            exchange.drop()
        else:
            exchange.reject(jsonrpc.CONNECTION_CLOSED, error)

    def unsent(self, exchange: Exchange, error: CounterfoilError) -> None:
        """The server is known not to have acted on it."""
        Handler.lost(self, exchange, error)


class Single:
    def __init__(self, send: Send) -> None:
        self._send = send

    def put(self, exchange: Exchange, data: bytes, receipt: OnDelivery) -> None:
        _once_known(self._send(data), exchange, receipt)

    def withdraw(self, exchange: Exchange) -> None:
        pass


class Batch:
    """Gathers the answers to a batch into one array."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._lock = threading.Lock()
        self._awaited: set[Exchange] = set()
        self._answers: list[bytes] = []
        self._receipts: list[tuple[Exchange, OnDelivery]] = []
        self._sealed = False

    def expect(self, exchange: Exchange) -> None:
        with self._lock:
            self._awaited.add(exchange)

    def add_rejection(self, data: bytes) -> None:
        with self._lock:
            self._answers.append(data)

    def seal(self) -> None:
        """Every member has been taken in."""
        with self._lock:
            self._sealed = True
            self._send_if_whole()

    def put(self, exchange: Exchange, data: bytes, receipt: OnDelivery) -> None:
        with self._lock:
            if exchange not in self._awaited:
                receipt(False)
                return
            self._awaited.remove(exchange)
            self._answers.append(data)
            self._receipts.append((exchange, receipt))
            self._send_if_whole()

    def withdraw(self, exchange: Exchange) -> None:
        with self._lock:
            self._awaited.discard(exchange)
            self._send_if_whole()

    def _send_if_whole(self) -> None:
        if self._sealed and self._answers and not self._awaited:
            answers, self._answers = self._answers, []
            sent = self._send(b"[" + b",".join(answers) + b"]")
            for exchange, receipt in self._receipts:
                _once_known(sent, exchange, receipt)
