"""What makes a relay durable: each tool call begins in the ledger, and only then goes to the server."""

import time
from contextlib import suppress
from functools import lru_cache, partial

from counterfoil import Attempt, CounterfoilError, Session, Store, ToolPolicy
from counterfoil.mcp import hosts, replies
from counterfoil.mcp.admission import Admission
from counterfoil.mcp.builtin_tools import call_builtin, definitions
from counterfoil.mcp.exchange import Exchange, Receipt, in_background
from counterfoil.mcp.outcome import Json, meta_of, refusal
from counterfoil.mcp.recent import Recent
from counterfoil.mcp.relay import Relay
from counterfoil.mcp.revisions import is_per_request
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
        self.tools, self._tasks = ToolList(relay, definitions(store), settings), Tasks(relay)
        self._policy_of = lru_cache(1_000)(self._policy)
        self._suspended: Recent[bytes, str] = Recent()
        relay.routes["tools/list"] = partial(relay.forward, handler=self.tools)
        relay.routes["tools/call"] = Admission(self.tools, self._start).admit
        relay.listeners["notifications/tools/list_changed"] = self.tools.changed

    def _start(self, exchange: Exchange, tool: str) -> None:
        if builtin := self.tools.builtin_listed_as(tool):
            in_background(exchange.step, self._run_builtin, builtin)  # a search can take seconds
        elif not self._try(exchange, tool):
            in_background(self._keep_trying, exchange, tool)

    def _keep_trying(self, exchange: Exchange, tool: str) -> None:
        """Someone else is running this call. The wait ends with it, or with a cancellation."""
        pause_seconds = 0.002
        while not (exchange.answered or exchange.handler):
            time.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
            exchange.conclude(self._try, tool)

    def _run_builtin(self, exchange: Exchange, builtin: str) -> None:
        params = exchange.request.params
        try:
            session = self._sessions.of(meta_of(params))
            result = call_builtin(self._store, session, builtin, _arguments(params), params["name"])
        except CounterfoilError as error:
            self._answer(exchange, replies.carrying(refusal(error)))
        else:
            self._answer(exchange, _with_drift(session, replies.carrying(result)))

    def _try(self, exchange: Exchange, tool: str) -> bool:
        """Answer the call or send it on. Returns False if it must wait."""
        params = exchange.request.params
        policy = self._policy_of(tool, self.tools.effect(tool))
        try:
            session = self._sessions.of(meta_of(params))
            attempt = self._begin(session, params, policy)
        except CounterfoilError as error:
            if error.code == "session_deleted":
                self._sessions.forget()
                return False
            self._answer(exchange, replies.carrying(refusal(error)))
            return True
        if attempt is None:
            return False
        is_repeatable = policy.effect != "write"
        if (result := attempt.result) is None:
            call = ToolCall(
                attempt,
                _arguments(params),
                self.tools,
                self._store.limits,
                is_repeatable,
                on_suspend=lambda: self._suspended.put(_likeness(session, params), attempt.key),
                on_task=self._tasks.started,
                finish=partial(_with_drift, session),
            )
            self._relay.forward(exchange, call)
            return True
        if result.status == "unknown":
            reply = replies.unknown(result, self.tools.name_of, is_repeatable=is_repeatable)
        else:
            reply = replies.replayed(result, is_keyed=hosts.call_key(meta_of(params)) is not None)
        self._answer(exchange, _with_drift(session, reply), receipt_for(attempt))
        return True

    def _begin(self, session: Session, params: Json, policy: ToolPolicy) -> Attempt | None:
        meta, arguments, settings = meta_of(params), _arguments(params), self._settings
        key, call_id = hosts.call_key(meta), hosts.call_id(meta)
        if call_id:  # a Counterfoil behind this one may share the session, and must not wait for this call
            call_id = f"{call_id}@{settings.server}"
        elif self._suspended and not key:  # a next round continues its call, though it names none
            call_id = self._suspended.pop(_likeness(session, params))
        return session.begin(
            params["name"],
            arguments,
            id=call_id,
            key=key,
            effect=chosen(settings.effects, params["name"]),  # a flag outranks the session's policy too
            declared=policy,
            server=settings.server,
            reach=settings.reach,
            wait=False,
        )

    def _policy(self, tool: str, annotated: Effect) -> ToolPolicy:
        settings = self._settings
        return ToolPolicy(
            effect=chosen(settings.effects, tool) or annotated,
            identity=chosen(settings.identities, tool),
            inline_chars=chosen(settings.inline_chars, tool),
            once=chosen(settings.once, tool),
            reads=chosen(settings.reads, tool),
            writes=chosen(settings.writes, tool),
        )

    def _answer(self, exchange: Exchange, reply: Json, receipt: Receipt = lambda _: None) -> None:
        params = exchange.request.params
        if isinstance(params.get("task"), dict) and not is_per_request(meta_of(params)):
            reply = self._tasks.finished_task(reply)
        answer(exchange, reply, self.tools, receipt)


def _arguments(params: Json) -> Json:
    arguments = params.get("arguments")
    if not isinstance(arguments, dict | None):
        raise CounterfoilError(
            "invalid_arguments", "The arguments are not a JSON object. Nothing ran. Send them as one object."
        )
    return arguments or {}


def _likeness(session: Session, params: Json) -> bytes:
    return digest(session.name, params["name"], params.get("arguments") or {})


def _with_drift(session: Session, reply: Json) -> Json:
    """A resumed session's first result names the files that changed while it was away."""
    with suppress(CounterfoilError):
        if isinstance(result := reply.get("result"), dict) and (notice := session.drift_notice()):
            return {**reply, "result": replies.with_warning(result, notice)}
    return reply
