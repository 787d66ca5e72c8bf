"""What makes a relay durable: each tool call begins in the ledger, and only then goes to the server."""

import threading
import time
from collections import deque
from functools import lru_cache, partial

from counterfoil import Attempt, CounterfoilError, Session, Store, ToolPolicy
from counterfoil.mcp import hosts, jsonrpc, replies
from counterfoil.mcp.builtin_tools import RESOLVE_CALL, call_builtin, definitions
from counterfoil.mcp.exchange import Exchange, Receipt, in_background
from counterfoil.mcp.outcome import Json, meta_of, refusal
from counterfoil.mcp.recent import Recent
from counterfoil.mcp.relay import Relay
from counterfoil.mcp.revisions import is_per_request, request_context
from counterfoil.mcp.settings import Effect, Settings, chosen
from counterfoil.mcp.tasks import Tasks
from counterfoil.mcp.tool_call import ToolCall, answer, receipt_for
from counterfoil.mcp.tool_list import ToolList
from counterfoil.values import digest

_LONGEST_PAUSE_SECONDS = 0.1


class Gateway:
    """Takes over the relay's tool requests. The common call is handled on the threads that read it."""

    def __init__(self, store: Store, settings: Settings, relay: Relay) -> None:
        self._store, self._settings, self._relay = store, settings, relay
        self._sessions = hosts.Sessions(store, settings.session, "wrap", own_handles=settings.own_handles)
        self.tools, self._tasks = ToolList(relay, definitions(store)), Tasks(relay)
        self._declared = lru_cache(1_000)(self._declare)
        self._suspended: Recent[bytes, str] = Recent()
        self._line: deque[Exchange] = deque()  # calls that wait for the list of tools, in order
        self._line_lock = threading.Lock()
        relay.routes["tools/list"] = partial(relay.forward, handler=self.tools)
        relay.routes["tools/call"] = self._admit
        relay.listeners["notifications/tools/list_changed"] = self.tools.changed

    def _admit(self, exchange: Exchange) -> None:
        tool = exchange.request.params.get("name")
        if not isinstance(tool, str):
            problem = CounterfoilError(
                "bad_message", "tools/call needs params with a tool's `name`. Nothing ran."
            )
            exchange.reject(jsonrpc.INVALID_PARAMS, problem)
            return
        with self._line_lock:
            if self._line or not self.tools.knows(tool):
                self._line.append(exchange)
                if len(self._line) == 1:
                    in_background(self._serve_line)
                return
        exchange.conclude(self._start, tool)

    def _serve_line(self) -> None:
        while True:
            exchange = self._line[0]
            params = exchange.request.params
            if not self.tools.knows(params["name"]):
                self.tools.fetch(params["name"], request_context(meta_of(params)))
            exchange.conclude(self._start, params["name"])
            with self._line_lock:
                self._line.popleft()
                if not self._line:
                    return

    def _start(self, exchange: Exchange, tool: str) -> None:
        if builtin := self.tools.builtin_listed_as(tool):
            in_background(exchange.step, self._run_builtin, builtin)  # a search can take seconds
        elif not self._begin(exchange, tool):
            in_background(self._wait_to_begin, exchange, tool)

    def _wait_to_begin(self, exchange: Exchange, tool: str) -> None:
        """Someone else is running this call. The wait ends with it, or with a cancellation."""
        pause_seconds = 0.002
        while not (exchange.answered or exchange.handler):
            time.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
            exchange.conclude(self._begin, tool)

    def _run_builtin(self, exchange: Exchange, builtin: str) -> None:
        params = exchange.request.params
        try:
            session = self._sessions.of(meta_of(params))
            result = call_builtin(session, builtin, _arguments(params), params["name"], store=self._store)
        except CounterfoilError as error:
            result = refusal(error)
        self._answer(exchange, replies.carrying(result))

    def _begin(self, exchange: Exchange, tool: str) -> bool:
        """Answer the call or send it on. Returns False if it must wait."""
        params = exchange.request.params
        effect = chosen(self._settings.effects, tool) or self.tools.effect(tool)
        try:
            session, attempt = self._attempt(tool, effect, params)
        except CounterfoilError as error:
            self._answer(exchange, replies.carrying(refusal(error)))
            return True
        if attempt is None:
            return False
        is_repeatable = effect != "write"
        if attempt.result is None:
            on_suspend = partial(self._remember_suspended, session, params, attempt.key)
            call = ToolCall(
                attempt,
                self.tools,
                self._store.limits,
                is_repeatable,
                on_suspend,
                self._tasks.started,
                lambda: None,
            )
            self._relay.forward(exchange, call)
        elif attempt.result.status == "unknown":
            reply = replies.unknown(
                attempt.result, self.tools.name_of(RESOLVE_CALL), is_repeatable=is_repeatable
            )
            self._answer(exchange, reply, receipt_for(attempt))
        else:
            self._answer(exchange, replies.replayed(attempt.result), receipt_for(attempt))
        return True

    def _attempt(self, tool: str, effect: Effect, params: Json) -> tuple[Session, Attempt | None]:
        meta, settings = meta_of(params), self._settings
        key, call_id, arguments = hosts.call_key(meta), hosts.call_id(meta), _arguments(params)

        def begin() -> tuple[Session, Attempt | None]:
            session = self._sessions.of(meta)
            is_nameless = not (key or call_id)
            continued = (
                self._suspended.pop(_likeness(session, params)) if is_nameless and self._suspended else None
            )
            return session, session.begin(
                tool,
                arguments,
                id=call_id or continued,
                key=key,
                effect=chosen(settings.effects, tool),
                declared=self._declared(tool, effect),
                server=settings.server,
                reach=settings.reach,
                wait=False,
            )

        try:
            return begin()
        except CounterfoilError as error:
            if error.code != "session_deleted":
                raise
        self._sessions.forget()
        return begin()

    def _declare(self, tool: str, effect: Effect) -> ToolPolicy:
        settings = self._settings
        return ToolPolicy(
            effect=effect,
            identity=chosen(settings.identities, tool),
            inline_chars=chosen(settings.inline_chars, tool),
            once=chosen(settings.once, tool),
        )

    def _remember_suspended(self, session: Session, params: Json, key: str) -> None:
        """So that the client's next round continues the call, though it gives the call no name."""
        self._suspended.put(_likeness(session, params), key)

    def _answer(self, exchange: Exchange, reply: Json, receipt: Receipt = lambda _: None) -> None:
        params = exchange.request.params
        if isinstance(params.get("task"), dict) and not is_per_request(meta_of(params)):
            reply = self._tasks.finished_task(reply)
        answer(exchange, reply, self.tools, receipt)


def _arguments(params: Json) -> Json:
    arguments = params.get("arguments")
    if not isinstance(arguments, dict | None):
        raise CounterfoilError(
            "invalid_arguments",
            "The arguments are not a JSON object. Nothing ran. Send them as one whole object.",
        )
    return arguments or {}


def _likeness(session: Session, params: Json) -> bytes:
    return digest(session.name, params["name"], params.get("arguments") or {})
