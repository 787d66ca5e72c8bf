"""What makes a relay durable: each tool call begins in the ledger, and only then goes to the server."""

import time
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache, partial

from counterfoil import Attempt, CounterfoilError, Session, Store, ToolPolicy
from counterfoil.hosts.clients.copied_stubs import refuse_copied_stubs
from counterfoil.hosts.clients.first_looks import start_first_looks
from counterfoil.hosts.clients.known import Clients, always_load_meta
from counterfoil.hosts.clients.naming import Sessions
from counterfoil.hosts.clients.program import ClientCall
from counterfoil.mcp.bounded_dict import BoundedDict
from counterfoil.mcp.builtin_tools import RECALL, call_builtin
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.exchange import Exchange, OnDelivery, in_background, no_receipt
from counterfoil.mcp.protocol.relay import Relay
from counterfoil.mcp.protocol.results import Json, meta_of, refusal
from counterfoil.mcp.protocol.versions import client_name, is_per_request
from counterfoil.mcp.wrap import replies
from counterfoil.mcp.wrap.admission import Admission
from counterfoil.mcp.wrap.leaving import is_leaving, leaving
from counterfoil.mcp.wrap.settings import Effect, Settings, chosen
from counterfoil.mcp.wrap.tasks import Tasks
from counterfoil.mcp.wrap.tool_call import ToolCall, answer
from counterfoil.mcp.wrap.tool_list import ToolList
from counterfoil.values import digest

_LONGEST_PAUSE_SECONDS = 0.1


class Gateway:
    """Takes over the relay's tool requests. The common call is handled on the threads that read it."""

    def __init__(self, store: Store, settings: Settings, relay: Relay) -> None:
        self._store, self._settings, self._relay = store, settings, relay
        self._sessions = Sessions(store, settings.session, "wrap", own_handles=settings.own_handles)
        self._clients = Clients(store, self._sessions, settings.server, is_remote=settings.is_remote)
        self._greeted_by: str | None = None
        self.tools = ToolList(relay, settings, lambda exchange: always_load_meta(self._client_of(exchange)))
        self._tasks = Tasks(relay)
        self._policy_of = lru_cache(1_000)(self._policy)
        self._suspended: BoundedDict[bytes, str] = BoundedDict()
        relay.routes["initialize"] = self._greet
        relay.routes["tools/list"] = partial(relay.forward, handler=self.tools)
        relay.routes["tools/call"] = Admission(self.tools, self._start).admit
        relay.listeners["notifications/tools/list_changed"] = self.tools.changed
        start_first_looks(store, settings.watched.values())

    def desert(self) -> None:
        self._relay.desert()
        self._tasks.deserted()
        self._clients.close()

    def _greet(self, exchange: Exchange) -> None:
        self._greeted_by = client_name(exchange.request.params)
        self._relay.forward(exchange)

    def _client_of(self, exchange: Exchange) -> str | None:
        return client_name(exchange.request.params) or self._greeted_by

    def _start(self, exchange: Exchange, tool: str) -> None:
        params, schema = exchange.request.params, self.tools.input_schemas.get(tool)
        try:
            arguments = _arguments(params)
            call = self._clients.call(
                self._client_of(exchange), meta_of(params), tool, arguments, schema=schema
            )
        except CounterfoilError as error:
            self._answer(exchange, replies.carrying(refusal(error)))
            return
        if builtin := self.tools.builtin_listed_as(tool):
            in_background(exchange.step, self._run_builtin, call, builtin)  # a search can take seconds
        elif not self._try(exchange, call):
            in_background(self._keep_trying, exchange, call)

    def _keep_trying(self, exchange: Exchange, call: ClientCall) -> None:
        """Someone else is running this call. The wait ends with it, or with a cancellation."""
        pause_seconds = 0.002
        while not (exchange.answered or exchange.handler):
            time.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
            exchange.conclude(self._try, call)

    def _run_builtin(self, exchange: Exchange, call: ClientCall, builtin: str) -> None:
        try:
            session = call.session()
            with call.beginning(), self._in_clients_trace(exchange):
                listed_as = exchange.request.params["name"]
                result = call_builtin(self._store, session, builtin, call.arguments, listed_as, call)
        except CounterfoilError as error:
            self._answer(exchange, replies.carrying(refusal(error)))
        else:
            self._answer(exchange, self._with_drift(call, session, replies.carrying(result)))

    def _try(self, exchange: Exchange, call: ClientCall) -> bool:
        """Answer the call or send it on. Returns False if it must wait."""
        tool = exchange.request.params["name"]
        policy, name_of = self._policy_of(tool, self.tools.effect(tool)), partial(self._name_of, call)
        is_repeatable = policy.effect != "write"
        try:
            is_followed = self._settings.is_remote and not is_repeatable
            likeness = digest(self._store.tenant, tool, call.arguments) if is_followed else None
            if likeness and is_leaving(likeness):
                return False
            if policy.effect != "read":
                refuse_copied_stubs(self._store, call.arguments, lambda: name_of(RECALL))
            session = call.session()
            with self._in_clients_trace(exchange):
                attempt = self._begin(session, tool, call, policy)
        except CounterfoilError as error:
            if error.code == "session_deleted":
                self._sessions.forget()
                return False
            self._answer(exchange, replies.carrying(refusal(error)))
            return True
        if attempt is None:
            return False

        def receipt() -> OnDelivery:
            return leaving(likeness, call.receipt(attempt)) if likeness else call.receipt(attempt)

        finish = partial(self._with_drift, call, session)
        if (result := attempt.result) is None:
            sent = ToolCall(
                attempt,
                call,
                self.tools,
                self._store.limits,
                is_repeatable,
                name_of=name_of,
                has_own_size=policy.inline_chars is not None,
                on_suspend=lambda: self._suspended.put(_likeness(session, tool, call), attempt.key),
                on_task=self._tasks.started,
                finish=finish,
                receipt=receipt,
            )
            self._forward(exchange, sent)
        elif result.status == "awaiting_approval":
            self._answer(exchange, finish(replies.awaiting(result)), receipt())
        elif result.status == "unknown":
            self._answer(
                exchange, finish(replies.unknown(result, name_of, is_repeatable=is_repeatable)), receipt()
            )
        else:
            reply = replies.replayed(result, is_keyed=call.key is not None, is_for_code=call.is_from_code)
            self._answer(exchange, finish(reply), receipt())
        return True

    def _in_clients_trace(self, exchange: Exchange) -> AbstractContextManager[None]:
        if not self._settings.is_traced:
            return nullcontext()
        from counterfoil.mcp.wrap.tracing import continuing

        return continuing(exchange.request)

    def _forward(self, exchange: Exchange, sent: ToolCall) -> None:
        if self._settings.is_traced:
            from counterfoil.mcp.wrap.tracing import passed_on

            exchange.request = passed_on(exchange.request, sent.attempt)
        self._relay.forward(exchange, sent)

    def _begin(self, session: Session, tool: str, call: ClientCall, policy: ToolPolicy) -> Attempt | None:
        settings, call_id = self._settings, call.id
        if self._suspended and not (
            call_id or call.key
        ):  # a next round continues its call, though it names none
            call_id = self._suspended.pop(_likeness(session, tool, call))
        with call.beginning():
            attempt = session.begin(
                tool,
                call.arguments,
                id=call_id,
                key=call.key,
                effect=chosen(settings.effects, tool),  # a flag outranks the session's policy too
                declared=policy,
                server=settings.server,
                reach=settings.reach,
                wait=False,
            )
        if attempt:
            call.began(attempt)
        return attempt

    def _name_of(self, call: ClientCall, builtin: str) -> str | None:
        return call.name_of(builtin, self.tools.name_of(builtin) if self._settings.offers_recall else None)

    def _policy(self, tool: str, annotated: Effect) -> ToolPolicy:
        settings = self._settings
        return ToolPolicy(
            effect=chosen(settings.effects, tool) or annotated,
            identity=chosen(settings.identities, tool),
            inline_chars=chosen(settings.inline_chars, tool),
            once=chosen(settings.once, tool),
            approval=chosen(settings.approvals, tool),
            reads=chosen(settings.reads, tool),
            writes=chosen(settings.writes, tool),
            watch=chosen(settings.watched, tool),
        )

    def _with_drift(self, call: ClientCall, session: Session, reply: Json) -> Json:
        """A resumed session's first result names the files that changed while it was away."""
        if not isinstance(result := reply.get("result"), dict):
            return reply
        if call.is_from_code and len(jsonrpc.encode(result)) > session.policy.inline_chars:
            return reply  # no model will read it, and the notice would end up in a copy of the data
        with suppress(CounterfoilError):
            if notice := call.drift_notice(session):
                return {**reply, "result": replies.with_warning(result, notice)}
        return reply

    def _answer(self, exchange: Exchange, reply: Json, receipt: OnDelivery = no_receipt) -> None:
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


def _likeness(session: Session, tool: str, call: ClientCall) -> bytes:
    return digest(session.name, tool, call.arguments)
