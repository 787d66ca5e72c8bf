"""A tool call of Pydantic AI: what it returns, and the exceptions that it speaks through."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai import RunContext, Tool, ToolDefinition
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelRetry,
    ToolFailed,
    ToolFailedError,
    ToolRetryError,
)
from pydantic_ai.messages import ToolCallPart, ToolReturn, ToolReturnPart
from pydantic_ai.toolsets.function import FunctionToolsetTool
from pydantic_core import to_jsonable_python

from counterfoil.adapters._binding import Definition, OwnTools, hinted
from counterfoil.adapters._calls import GuardedCall
from counterfoil.adapters._messages import Answer
from counterfoil.adapters._turn import STOPPED, Turn
from counterfoil.adapters.pydantic_ai._messages import content_of, native_content, result_content
from counterfoil.aio._driver import in_thread

running: "ContextVar[AgentCall | None]" = ContextVar("counterfoil_call", default=None)


class AgentCall(GuardedCall):
    pauses = (ApprovalRequired, CallDeferred)
    has_returned = False  # the tool itself has, and `after_tool_execute` hooks may still follow

    def __init__(self, turn: Turn, call: ToolCallPart, definition: ToolDefinition | None = None) -> None:
        metadata = (definition.metadata if definition else None) or {}
        declared = metadata.get("counterfoil") or hinted(metadata.get("annotations"))
        super().__init__(turn, call.tool_call_id, call.tool_name, call.args, declared)

    @contextmanager
    def around(self) -> Iterator[None]:
        outer = running.set(self)
        try:
            yield
        finally:
            running.reset(outer)

    async def execute(self, tool: Callable[[], Awaitable[Any]]) -> Any:
        """A tool that deferred its call has started the work, so it defers again without running."""
        if self.deferral is not None:
            raise CallDeferred(**self.deferral)
        try:
            return await tool()
        except CallDeferred as deferred:
            await in_thread(self.defer, {"metadata": deferred.metadata})
            raise

    def read(self, value: Any) -> Answer:
        returned = value if isinstance(value, ToolReturn) else ToolReturn(value)
        content = result_content(ToolReturnPart(self.tool, returned.return_value))
        extras = {
            "is_json": (isinstance(content, str) and not isinstance(returned.return_value, str)) or None,
            "content": returned.content and content_of(returned.content),
            "metadata": to_jsonable_python(returned.metadata, serialize_unknown=True, bytes_mode="base64"),
            "tools": returned.tools,
        }
        return Answer(content, {name: given for name, given in extras.items() if given is not None} or None)

    def read_error(self, error: Exception) -> Answer:
        cause = _timeout_behind(error) or error
        if isinstance(error, ToolRetryError | ModelRetry):
            return Answer(str(error), {"is_retry": True}, is_error=True, cause=cause)
        if isinstance(error, ToolFailedError | ToolFailed):
            return Answer(str(error), is_error=True, cause=cause)
        if self.has_returned:  # a hook has refused the result, and the effect is done all the same
            return Answer(STOPPED)
        return replace(super().read_error(error), cause=cause)

    def make(self, answer: Answer) -> Any:
        extras = answer.extras or {}
        if answer.is_error:
            raise ModelRetry(answer.text) if extras.get("is_retry") else ToolFailed(answer.text)
        value = _parsed(answer.text) if extras.get("is_json") else native_content(answer.content)
        if extras.keys() <= {"is_json"}:
            return value
        content = native_content(extras["content"]) if "content" in extras else None
        return ToolReturn(value, content=content, metadata=extras.get("metadata"), tools=extras.get("tools"))

    def shorten(self, value: Any, stub: Answer) -> Any:
        shown = native_content(stub.content)
        return replace(value, return_value=shown) if isinstance(value, ToolReturn) else shown


def watched(tool: Any) -> Any:
    """A copy of a synchronous tool that tells the running call how it ends. Any other comes back as it is."""
    if source := getattr(tool, "source_tool", None):
        return replace(tool, source_tool=watched(source))
    is_sync = isinstance(tool, FunctionToolsetTool) and not tool.is_async
    schema: Any = is_sync and getattr(tool.call_func, "__self__", None)
    if not hasattr(schema, "function") or (call := running.get()) is None:
        return tool
    return replace(tool, call_func=replace(schema, function=partial(call.thread.run, schema.function)).call)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text or "null")
    except ValueError:  # it is a stub, or it comes with a notice
        return text


def _timeout_behind(error: BaseException) -> BaseException | None:
    """A tool that overruns its `timeout` is reported as a retry, with the cause cut off."""
    retry = error if isinstance(error, ModelRetry) else error.__cause__
    return retry.__context__ if retry and isinstance(retry.__context__, TimeoutError) else None


def own_tool(turn: Turn, tools: OwnTools, definition: Definition) -> Tool[Any]:
    async def answer(ctx: RunContext[Any], /, **arguments: Any) -> Any:
        call = AgentCall(turn, ToolCallPart(definition.name, arguments, ctx.tool_call_id or ""))
        return await asyncio.to_thread(call.run_own, tools.call)

    return Tool.from_schema(answer, *definition, takes_ctx=True)
