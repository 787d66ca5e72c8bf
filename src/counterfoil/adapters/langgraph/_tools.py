"""A `ToolNode`'s call: what it returns, and the exceptions that it turns into messages."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from counterfoil.adapters._binding import hinted
from counterfoil.adapters._calls import GuardedCall
from counterfoil.adapters._messages import Answer
from counterfoil.adapters._turn import Turn
from counterfoil.adapters.langgraph import _values as values
from counterfoil.adapters.langgraph._deepagents import declared_by, warn_if_unguarded
from counterfoil.adapters.langgraph._messages import content_of, native_content
from counterfoil.aio._driver import ToolThread

WRITE_TO_STATE = "__pregel_send"  # how code inside a node adds to that node's update

_WRITTEN = "counterfoil_written"  # the field of a call's extras that holds what it added so


class _Witness(BaseCallbackHandler):
    """Sees a tool's exception before `handle_tool_errors` hides whether it was a timeout.

    It also sees the end of a synchronous tool that an async graph has stopped waiting for.
    """

    run_inline = True

    def __init__(self, thread: ToolThread) -> None:
        self.error: BaseException | None = None
        self.home: int | None = None  # the thread that waits for the tool
        self._thread = thread
        self._run_id: UUID | None = None  # of the call's own tool, and not of one that it calls

    def on_tool_start(self, *_: Any, run_id: UUID, **__: Any) -> None:
        if self._run_id is None:
            self._run_id = run_id
            if threading.get_ident() != self.home:
                self._thread.start()

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if run_id == self._run_id and self._thread.ended:
            self._thread.ended.set_result(output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.error = error
        if run_id == self._run_id and self._thread.ended:
            self._thread.ended.set_exception(error)


_witness: ContextVar[_Witness | None] = ContextVar("counterfoil_witness", default=None)
register_configure_hook(_witness, inheritable=False)


class ToolNodeCall(GuardedCall):
    pauses = (GraphBubbleUp,)
    hears_of_failure = False

    def __init__(self, turn: Turn, request: ToolCallRequest, history: list[BaseMessage]) -> None:
        metadata = (request.tool.metadata if request.tool else None) or {}
        hints = metadata.get("mcp", {}).get("tool", {}).get("annotations")
        call = request.tool_call
        declared = metadata.get("counterfoil") or hinted(hints) or declared_by(request)
        super().__init__(turn, call["id"] or "", call["name"], call["args"], declared)
        self._request_given, self._settings = request, (request.runtime.config or {}).get("configurable", {})
        self._written: list[list[Any]] = []
        self._witness, self._history = _Witness(self.thread), history
        # Middleware retries within one run of the node, and a `RetryPolicy` counts the node's attempts.
        self.caller, execution = request.runtime, request.runtime.execution_info
        self.is_retry = bool(execution and execution.node_attempt > 1)

    @contextmanager
    def around(self) -> Iterator[None]:
        self._witness.home = threading.get_ident()
        outer, write = _witness.set(self._witness), self._settings.get(WRITE_TO_STATE)

        def noting(writes: Sequence[tuple[str, Any]]) -> None:
            self._written += [[channel, value] for channel, value in writes if not channel.startswith("__")]
            assert write
            write(writes)

        if write:  # each call has its own copy of the settings
            self._settings[WRITE_TO_STATE] = noting
        try:
            with warn_if_unguarded(self._request_given):
                yield
        finally:
            _witness.reset(outer)
            if write:
                self._settings[WRITE_TO_STATE] = write

    def read(self, value: Any) -> Answer:
        found: list[ToolMessage] = []

        def emptied(message: ToolMessage) -> ToolMessage:
            found.append(message)
            return message.model_copy(update={"content": ""})

        shell = self._edited(value, emptied)
        message = found[0] if found else ToolMessage("", tool_call_id=self.id)
        is_bare = isinstance(value, ToolMessage) and value.artifact is None and not value.additional_kwargs
        extras = None if is_bare else values.dump(shell, self._history)
        if self._written:
            extras = {_WRITTEN: values.dump(self._written), "result": extras}
        return Answer(content_of(message.content), extras, message.status == "error", self._witness.error)

    def make(self, answer: Answer) -> Any:
        status = "error" if answer.is_error else "success"
        bare = ToolMessage("", tool_call_id=self.id, name=self.tool, status=status)
        extras = answer.extras
        if isinstance(extras, dict) and _WRITTEN in extras:
            if write := self._settings.get(WRITE_TO_STATE):
                write([(channel, value) for channel, value in values.load(extras[_WRITTEN])])
            extras = extras["result"]
        return self.shorten(bare if extras is None else values.load(extras, self._history), answer)

    def shorten(self, value: Any, stub: Answer) -> Any:
        filled = {"content": native_content(stub.content), "tool_call_id": self.id}
        return self._edited(value, lambda message: message.model_copy(update=filled))

    def _edited(self, value: Any, edit: Callable[[ToolMessage], ToolMessage]) -> Any:
        """A copy with this call's message edited, wherever in a command it lies."""
        match value:
            case ToolMessage() if value.tool_call_id == self.id:
                return edit(value)
            case Command():
                return replace(value, update=self._edited(value.update, edit))
            case list():
                return [self._edited(item, edit) for item in value]
            case dict():
                return {name: self._edited(item, edit) for name, item in value.items()}
        return value
