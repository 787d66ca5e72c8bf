"""A tool call that has gone to the server: its outcome is recorded first, and shown after."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO

from counterfoil import Attempt, CounterfoilError, Limits
from counterfoil.hosts.clients.program import ClientCall
from counterfoil.mcp.builtin_tools import RECALL
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.exchange import Exchange, Handler, OnDelivery, no_receipt, warn
from counterfoil.mcp.protocol.jsonrpc import Message, Unreadable
from counterfoil.mcp.protocol.results import Json, meta_of, outcome_of, tool_result
from counterfoil.mcp.protocol.versions import fitted
from counterfoil.mcp.wrap import replies
from counterfoil.mcp.wrap.in_doubt import doubt_in, error_of, has_failed, media_of
from counterfoil.mcp.wrap.large_results import Shortening, visible_text
from counterfoil.mcp.wrap.tool_list import ToolList
from counterfoil.outcomes import action, envelope
from counterfoil.values import strict, strict_json

_URL_MUST_BE_VISITED = -32042
# A reply may hold a stub twice, and an escape takes up to six characters for one.
_MOST_ESCAPED_STUB_RATIO = 1.25


def answer(exchange: Exchange, reply: Json, tools: ToolList, receipt: OnDelivery = no_receipt) -> None:
    """Answer with a reply that was made here."""
    if "result" in reply:
        reply = replies.carrying(fitted(reply["result"], meta_of(exchange.request.params), tools.stamp))
    exchange.answer(jsonrpc.encode({**reply, "id": exchange.id}), receipt)


@dataclass(eq=False)
class ToolCall(Handler):
    attempt: Attempt
    call: ClientCall
    tools: ToolList
    limits: Limits
    is_repeatable: bool
    name_of: Callable[[str], str | None]  # a built-in tool, if the model has it
    has_own_size: bool  # which the owner has set, whatever the host shows
    on_suspend: Callable[[], object]
    on_task: Callable[[str, "ToolCall"], None]
    finish: Callable[[Json], Json]  # adds what the model must be told, and a replay must not repeat
    receipt: Callable[[], OnDelivery]
    began: float = field(default_factory=time.monotonic)
    _letting_go: threading.Timer | None = None

    uses_store = True

    def replied(self, exchange: Exchange, reply: Message) -> None:
        result, error = reply.result or {}, error_of(reply.body)
        if result.get("resultType") == "input_required" or error.get("code") == _URL_MUST_BE_VISITED:
            self._suspend(exchange, reply)
        elif (task_id := _task_id(result)) and not exchange.cancelled:
            self.on_task(task_id, self)
            exchange.answer(reply.strict_data())
        elif task_id or (exchange.server_was_told and has_failed(reply.body)):
            # The failure may be no more than the cancellation itself, after the effect.
            self.abandon("the client stopped waiting for it")
            exchange.answer(reply.strict_data())
        elif doubt := self.doubt_in(reply.body):
            self._cut_off(exchange, doubt, strict(media_of(result)))
        elif result.get("isError") and (outcome_of(result) or {}).get("retryable") is True:
            # Another Counterfoil asks for a retry, which the replay of a failure would keep from it.
            with self.attempt:
                self.attempt.withdraw()
            exchange.answer(reply.strict_data())
        else:
            shown = self.record(reply.body)
            shown = shown if exchange.cancelled else self.finish(shown)
            data = reply.strict_data() if shown is reply.body else jsonrpc.encode(strict(shown))
            exchange.answer(data, self.receipt())

    def doubt_in(self, reply: Json) -> str | None:
        seconds = time.monotonic() - self.began
        return doubt_in(reply, self.call.arguments, is_repeatable=self.is_repeatable, seconds=seconds)

    def _suspend(self, exchange: Exchange, question: Message) -> None:
        try:
            with self.attempt:
                self.attempt.suspend()
        except CounterfoilError as error:  # the next round would be held back, so nobody is asked in vain
            warn(error.message)
            self._cut_off(exchange, f"it paused for input, which could not be recorded ({error.code})")
        else:
            self.on_suspend()
            exchange.answer(question.strict_data())

    def record(self, reply: Json) -> Json:
        """Record the server's reply, and return it as the client is to see it."""
        end = self.attempt.fail if has_failed(reply) else self.attempt.complete
        result = reply.get("result")
        if not isinstance(result, dict):
            kept = {name: reply[name] for name in ("result", "error") if name in reply}
            end({"jsonrpc": "2.0", **kept}, content=strict_json(kept))
            return reply
        try:
            shown, problem = self._shortened(result), None
        except CounterfoilError as error:
            shown, problem = result, error
        ended = end(replies.carrying(shown), content=visible_text(shown))
        if ended.code == "not_stored" or problem:
            shown = replies.unstored(result, self.attempt.key)
        return reply if shown is result else {**reply, "result": shown}

    def _shortened(self, result: Json) -> Json:
        short = Shortening(result, self._needs_stub, self._keep)
        if short.handle is None:
            return result
        return replies.marked(
            short.result, self._read_on(short.handle), call=self.attempt.key, handle=short.handle
        )

    def _needs_stub(self, text: str) -> bool:
        """Code needs all of the data. A model that cannot recall it is better off with its host's cut."""
        is_cut = not (self.has_own_size or self.call.shows_whole(text))
        return (is_cut or self.attempt.is_large(text)) and not self.call.is_from_code and bool(self._recall)

    @cached_property
    def _recall(self) -> str | None:
        return self.name_of(RECALL)

    def _keep(self, data: str | bytes | IO[bytes]) -> tuple[str, str]:
        handle, stub = self.attempt.attach(data)
        while len(jsonrpc.encode(stub).decode()) > _MOST_ESCAPED_STUB_RATIO * self.limits.stub_chars:
            stub = stub[: len(stub) * 9 // 10] + "…"
        return handle, stub.replace(f" {RECALL}", f" {self._recall or RECALL}", 1)

    def _read_on(self, handle: str) -> Json:
        return action(self._recall or RECALL, handle=handle)

    def garbled(self, exchange: Exchange, reply: Unreadable) -> None:
        if reply.answers != "result" or reply.error.code not in ("too_large", "too_deep"):
            self._cut_off(exchange, f"the server's reply was unusable ({reply.error.code})")
            return
        text = f"The call ended, but its reply could not be passed on. {reply.error}"
        try:
            handle, stub = self._keep(reply.data)
        except CounterfoilError as error:
            warn(error.message)
            handle, stub = None, f"Nor could it be stored ({error.code})."
        outcome = envelope("completed_with_issues", code=reply.error.code, call=self.attempt.key)
        shown = tool_result(f"{text}\n{stub}", outcome)
        if handle:
            shown = replies.marked(shown, self._read_on(handle), handle=handle)
        if self.attempt.complete(replies.carrying(shown), content=visible_text(shown)).code == "not_stored":
            shown = tool_result(f"{text} Nor could it be stored.", outcome)
        answer(exchange, replies.carrying(shown), self.tools, self.receipt())

    def cancelled(self, exchange: Exchange) -> bool:
        self.call.cancelled()
        self.attempt.interrupt("the client stopped waiting for it")
        if self.is_repeatable:
            self.attempt.release()
        if self.is_repeatable or not exchange.server_was_told:
            return True

        def let_go() -> None:
            with exchange.lock:
                self._letting_go = None
                self.attempt.release()

        # A server need not answer a cancelled request, so a retry can wait for its reply only so long.
        self._letting_go = threading.Timer(self.limits.late_reply_seconds, let_go)
        self._letting_go.daemon = True
        self._letting_go.start()
        return True

    def deserted(self) -> None:
        if not self.is_repeatable:
            self.attempt.interrupt("its client went away before it ended")

    def lost(self, exchange: Exchange, error: CounterfoilError) -> None:
        self._cut_off(exchange, error.message[:1].lower() + error.message[1:])

    def unsent(self, exchange: Exchange, error: CounterfoilError) -> None:
        with self.attempt:
            if self.attempt.result:  # it was given up meanwhile, and is on record as unknown
                self.attempt.fail(f"Not run: {error.message}")
            self.attempt.withdraw()
        super().unsent(exchange, error)

    def abandon(self, cause: str) -> Json:
        """Record that the outcome is unknown, and return the reply that says so."""
        if self._letting_go:
            self._letting_go.cancel()
            self._letting_go = None  # it holds the request, in a cycle
        with self.attempt:
            result = self.attempt.interrupt(cause)
        return replies.unknown(result, self.name_of, is_repeatable=self.is_repeatable)

    def _cut_off(self, exchange: Exchange, cause: str, media: Sequence[Json] = ()) -> None:
        reply = self.abandon(cause)
        reply["result"]["content"] += media
        if exchange.cancelled:
            exchange.drop()
        else:
            answer(exchange, reply, self.tools)


def _task_id(result: Json) -> str | None:
    """For a result that only says where the real one will be, in the form of either revision."""
    task = result if result.get("resultType") == "task" else result.get("task")
    task_id = task.get("taskId") if isinstance(task, dict) and not result.get("content") else None
    return task_id if isinstance(task_id, str) else None
