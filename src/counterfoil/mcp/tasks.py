"""Tool calls that the server runs as tasks. Such a call is running until its result passes the gateway.

In 2025-11-25 the result is the reply to `tasks/result`. In 2026-07-28 it is inside the task's last state.
"""

import secrets
from datetime import UTC, datetime

from counterfoil.mcp import jsonrpc, replies
from counterfoil.mcp.doubts import has_failed
from counterfoil.mcp.exchange import Exchange, Handler
from counterfoil.mcp.jsonrpc import Message, Unreadable
from counterfoil.mcp.outcome import Json
from counterfoil.mcp.recent import Recent
from counterfoil.mcp.relay import Relay
from counterfoil.mcp.tool_call import ToolCall, receipt_for
from counterfoil.values import strict

_RELATED = "io.modelcontextprotocol/related-task"


class Tasks(Handler):
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._running: Recent[str, ToolCall] = Recent()
        self._shown: Recent[str, Json] = Recent()  # what the client saw, for when it asks again
        self._own: Recent[str, tuple[Json, Json]] = Recent()
        for method in ("tasks/get", "tasks/result", "tasks/cancel"):
            relay.routes[method] = self._route

    def started(self, task_id: str, call: ToolCall) -> None:
        for forgotten in (self._running.pop(task_id), self._running.put(task_id, call)):
            if forgotten:
                forgotten.abandon("its task's result was never fetched")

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
            exchange.answer(data, receipt_for(call.attempt))
        else:
            exchange.answer(data)
