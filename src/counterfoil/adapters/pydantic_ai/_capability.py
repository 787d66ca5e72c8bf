"""The capability, and the copy of it that follows one run."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_ai import (
    AgentRunResult,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    RunContext,
    ToolDefinition,
    ToolDenied,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapModelRequestHandler,
    WrapRunHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.exceptions import ModelRetry, ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_ai.usage import RequestUsage

from counterfoil.adapters._binding import Adapter, OwnTools
from counterfoil.adapters._messages import Entry, Reader, text_of, user
from counterfoil.adapters._threads import in_thread
from counterfoil.adapters._turn import Turn
from counterfoil.adapters.pydantic_ai import _messages as messages
from counterfoil.adapters.pydantic_ai._tools import AgentCall, own_tool, watched

_UNNAMED = "unnamed-"
_BOOKKEEPING = ("tool-search", "capability-load")  # these change the run itself, so a replay needs them run


class _Innermost(AbstractCapability[Any]):
    """Next to the tool it sees each attempt, and next to the model it sees what is really sent."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    @classmethod
    def get_serialization_name(cls) -> None:
        return None


class Counterfoil(Adapter, _Innermost):
    """Add it to the `capabilities` of an agent or of a run.

    With a store, the run's `conversation_id` names the session.
    """

    def get_default_conversation_id(self, run_id: str) -> str | None:
        # A random id would name a session that no later run could find.
        return _UNNAMED + run_id if self._binding.needs_names else None

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        name = None if (ctx.conversation_id or _UNNAMED).startswith(_UNNAMED) else ctx.conversation_id
        task = text_of(messages.content_of(ctx.prompt or ""))
        session = await in_thread(self._binding.session, name, "the run's conversation_id", task)
        return _Run(Turn(session, self._key), await in_thread(self._binding.tools, session))


class _Run(_Innermost):
    def __init__(self, turn: Turn, tools: OwnTools) -> None:
        self._turn, self._read = turn, Reader(messages.read)
        self._own = FunctionToolset([own_tool(turn, tools, definition) for definition in tools.definitions])
        self._offered: set[str] = set()

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _WithOwnTools(toolset, self._own, self._offered)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        """Take what a run that was cut off had saved out of the history. This run will add it again."""
        if ctx.prompt is not None and ctx.messages:
            history, new = messages.read(ctx.messages), Entry(user(messages.content_of(ctx.prompt)))
            if (start := await in_thread(self._turn.cut_off_at, history, [new])) is not None:
                ctx.messages[:] = messages.write(history[:start])

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        try:
            result = await handler()
        except Exception:
            await in_thread(self._turn.fail)
            raise
        if not isinstance(result.output, DeferredToolRequests):
            await in_thread(self._turn.end, messages.read(result.new_messages()))
        return result

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        recorded = await in_thread(self._turn.recorded_reply, self._read(request_context.messages))
        if recorded is not None:
            unbilled = RequestUsage()
            return replace(messages.load(recorded), usage=unbilled, run_id=None, conversation_id=None)
        response = await handler(request_context)
        if response.state != "interrupted":
            reply = messages.entry_of(response), messages.dump(response), messages.usage_of(response)
            await in_thread(self._turn.replied, *reply)
        return response

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        entries = await in_thread(self._turn.request, self._read(request_context.messages))
        request_context.messages = messages.write(entries)
        return request_context

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        await self._catch_up(ctx)
        if call.tool_name in self._offered or tool_def.tool_kind in _BOOKKEEPING:
            return await handler(args)
        guarded = AgentCall(self._turn, call, tool_def)
        return await guarded.arun(partial(guarded.execute, partial(handler, args)))

    async def _catch_up(self, ctx: RunContext[Any]) -> None:
        """A run that is given a history goes straight to the calls at its end."""
        if self._turn.reply is None:
            entries = messages.read(ctx.messages)
            while entries and entries[-1].role != "assistant":
                entries.pop()
            self._turn.reply = await in_thread(self._turn.follow, entries)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """What was approved, denied or answered before is not asked for again."""
        await self._catch_up(ctx)
        results = await in_thread(self._settled, requests)
        return results if results.approvals or results.calls else None

    def _settled(self, requests: DeferredToolRequests) -> DeferredToolResults:
        results = DeferredToolResults()
        for call in requests.approvals:
            if self._turn.is_settled(call.tool_call_id):
                denial = self._turn.denial(call.tool_call_id)
                results.approvals[call.tool_call_id] = True if denial is None else ToolDenied(denial)
        for call in requests.calls:
            if self._turn.is_settled(call.tool_call_id):
                try:
                    results.calls[call.tool_call_id] = AgentCall(self._turn, call).replay()
                except (ModelRetry, ToolFailed) as failure:
                    results.calls[call.tool_call_id] = failure
        return results


@dataclass
class _WithOwnTools(WrapperToolset[Any]):
    """An agent's own tool keeps its name, which a toolset beside it would clash with."""

    own: AbstractToolset[Any]
    offered: set[str]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        own = {name: tool for name, tool in (await self.own.get_tools(ctx)).items() if name not in tools}
        self.offered.clear()
        self.offered.update(own)
        return tools | own

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if name in self.offered:
            return await self.own.call_tool(name, tool_args, ctx, tool)
        return await self.wrapped.call_tool(name, tool_args, ctx, watched(tool))
