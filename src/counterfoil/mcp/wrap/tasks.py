"""Tool calls that the server runs as tasks. Such a call is running until its result passes the gateway.

In 2025-11-25 the result is the reply to `tasks/result`. In 2026-07-28 it is inside the task's last state.
"""

import secrets
from datetime import UTC, datetime

from counterfoil import CounterfoilError
from counterfoil.mcp.bounded_dict import BoundedDict
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.exchange import Exchange, Handler
from counterfoil.mcp.protocol.jsonrpc import Message, Unreadable
from counterfoil.mcp.protocol.relay import Relay
from counterfoil.mcp.protocol.results import Json
from counterfoil.mcp.wrap import replies
from counterfoil.mcp.wrap.in_doubt import has_failed
from counterfoil.mcp.wrap.tool_call import ToolCall
from counterfoil.values import strict

_RELATED = "io.modelcontextprotocol/related-task"
_ALREADY_ENDED = CounterfoilError("bad_message", "The task has already completed, so it cannot be cancelled.")


class Tasks(Handler):
    uses_store = True

    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._running: BoundedDict[str, ToolCall] = BoundedDict()
        self._shown: BoundedDict[str, Json] = BoundedDict()  # what the client saw, for when it asks again
        self._own: BoundedDict[str, tuple[Json, Json]] = BoundedDict()
        for method in ("tasks/get", "tasks/result", "tasks/cancel"):
            relay.routes[method] = self._route

    def started(self, task_id: str, call: ToolCall) -> None:
        for forgotten in (self._running.pop(task_id), self._running.put(task_id, call)):
            if forgotten:
                forgotten.abandon("its task's result was never fetched")

    def deserted(self) -> None:
        for task_id in self._running.keys():  # noqa: SIM118
            self._give_up(task_id, "its client went away before it fetched the result")

    def finished_task(self, reply: Json) -> Json:
        """A client that asks for a task expects one, even where the gateway has the answer at hand."""
        now = datetime.now(UTC).isoformat()
        task_id = f"counterfoil-{secrets.token_hex(8)}"
        task = {"taskId": task_id, "status": "completed", "createdAt": now, "lastUpdatedAt": now, "ttl": None}
        if isinstance(result := reply.get("result"), dict):
            meta = result.get("_meta", {}) | {_RELATED: {"taskId": task_id}}
            reply = replies.carrying(result | {"_meta": meta})
        self._own.put(task_id, (task, reply))
        return replies.carrying({"task": task})

    def _route(self, exchange: Exchange) -> None:
        own = self._own.get(str(exchange.request.params.get("taskId")))
        if own is None:
            self._relay.forward(exchange, self)
            return
        task, reply = own
        if exchange.request.method == "tasks/cancel":
            exchange.reject(jsonrpc.INVALID_PARAMS, _ALREADY_ENDED)
            return
        wanted = reply if exchange.request.method == "tasks/result" else replies.carrying(task)
        exchange.answer(jsonrpc.encode(wanted | {"id": exchange.id}))

    def replied(self, exchange: Exchange, reply: Message) -> None:
        task_id, state = str(exchange.request.params.get("taskId")), reply.result or {}
        error = reply.body.get("error")
        if exchange.request.method == "tasks/result":
            if not (isinstance(error, dict) and error.get("code") in jsonrpc.NOT_UNDERSTOOD):
                self._show(exchange, task_id, reply.body, within=None)
                return
            self._give_up(task_id, "the server no longer has its task")
        elif "result" in state or "error" in state:
            self._show(exchange, task_id, state, within=reply.body)
            return
        elif (
            state.get("status") == "completed"
        ):  # too soon to be cancelled. Its result is still to be fetched.
            pass
        elif state.get("status") == "cancelled" or (exchange.request.method == "tasks/cancel" and not error):
            self._give_up(task_id, "its task was cancelled")
        elif state.get("status") == "failed":
            self._give_up(task_id, "its task stopped with no result")
        exchange.answer(reply.strict_data())

    def garbled(self, exchange: Exchange, reply: Unreadable) -> None:
        is_result = exchange.request.method == "tasks/result"
        call = self._running.pop(str(exchange.request.params.get("taskId"))) if is_result else None
        (call or Handler()).garbled(exchange, reply)

    def _give_up(self, task_id: str, cause: str) -> None:
        """The call stays listed, so that a result that is fetched after all settles it."""
        if call := self._running.pop(task_id):
            call.abandon(cause)
            self._running.put(task_id, call)

    def _show(self, exchange: Exchange, task_id: str, holder: Json, within: Json | None) -> None:
        """`holder` has the tool's result or error. It is the reply itself, unless it is `within` one."""
        call = self._running.pop(task_id)
        # After a cancellation, a failure may be no more than the cancellation itself.
        if call and has_failed(holder) and ((doubt := call.doubt_in(holder)) or call.attempt.result):
            call.abandon(doubt or "its task was cancelled")
            self._running.put(task_id, call)
            call = None
        shown = call.record(holder) if call else holder
        if shown is not holder:
            self._shown.put(task_id, shown["result"])
        elif "result" in holder and (earlier := self._shown.get(task_id)):
            shown = holder | {"result": earlier}
        shown = call.finish(shown) if call else shown
        data = jsonrpc.encode(strict(within | {"result": shown} if within else shown))
        if call:
            exchange.answer(data, call.receipt())
        else:
            exchange.answer(data)
