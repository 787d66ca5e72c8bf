"""The capability, and the copy of it that follows one run."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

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
from pydantic_ai.exceptions import AgentRunError, ModelRetry, ToolFailed
from pydantic_ai.messages import InstructionPart, ModelRequest, ModelResponse, SystemPromptPart, ToolCallPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_ai.usage import RequestUsage

from counterfoil import CounterfoilError
from counterfoil.adapters._binding import Adapter, OwnTools
from counterfoil.adapters._errands import Errand
from counterfoil.adapters._messages import Agent, Entry, text_of, tool, user
from counterfoil.adapters._prefix import Converter
from counterfoil.adapters._seats import Seat, Task
from counterfoil.adapters._turn import Turn
from counterfoil.adapters.pydantic_ai import _messages as messages
from counterfoil.adapters.pydantic_ai._tools import AgentCall, own_tool, running, watched
from counterfoil.aio._driver import in_thread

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
        prompt = messages.content_of(ctx.prompt or "")
        words = (
            [Entry(user(prompt))] if prompt else [e for e in messages.read(ctx.messages) if e.role == "user"]
        )
        task = Task(
            ctx.agent.name if ctx.agent else None,
            _manner(ctx),
            words,
            bool(ctx.messages) or not prompt,
            text_of(prompt),
        )
        seat = Seat(self._binding, lambda: name, "the run's conversation_id", task, self._key)
        try:
            turn = await in_thread(seat.turn)
            return _Run(seat, turn, await in_thread(self._binding.tools, turn.session))
        except BaseException:
            seat.leave()
            raise


class _Run(_Innermost):
    def __init__(self, seat: Seat, turn: Turn, tools: OwnTools) -> None:
        self._seat, self._turn = seat, turn
        self._read, self._read_request = Converter(messages.read), Converter(messages.read)
        self._write = Converter(messages.write, lambda entry: entry.role == "assistant")
        self._own = FunctionToolset([own_tool(turn, tools, definition) for definition in tools.definitions])
        self._offered: set[str] = set()
        self._checked: set[str] = set()

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _WithOwnTools(toolset, self._own, self._offered)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        """Take what a run that was cut off had saved out of the history. This run will add it again."""
        if ctx.prompt is None:
            await self._resume(ctx)
        elif ctx.messages:
            history, new = messages.read(ctx.messages), Entry(user(messages.content_of(ctx.prompt)))
            if (start := await in_thread(self._turn.cut_off_at, history, [new])) is not None:
                ctx.messages[:] = messages.write(history[:start])
            elif results := await in_thread(self._turn.results_at_pause, history):
                ctx.messages.extend(messages.write([history[-1], *results])[1:])

    async def _resume(self, ctx: RunContext[Any]) -> None:
        name = ctx.agent.name if ctx.agent else None
        added = messages.write(await in_thread(self._turn.missing, messages.read(ctx.messages), name))
        if added and ctx.agent and not ctx.messages and isinstance(first := added[0], ModelRequest):
            prompts = await ctx.agent.system_prompt_parts(deps=ctx.deps, model=cast(Any, ctx.model))
            added[0] = replace(first, parts=[*prompts, *first.parts])
        ctx.messages.extend(added)
        last = ctx.messages[-1] if ctx.messages else None
        if isinstance(last, ModelResponse) and not last.tool_calls and await in_thread(self._turn.is_owed):
            ctx.messages.append(ModelRequest([]))  # or the framework would only give that answer again

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        try:
            with self._seat.running():
                result = await handler()
            if not isinstance(result.output, DeferredToolRequests):
                await in_thread(self._turn.end, messages.read(result.new_messages()))
        except Exception as error:
            is_refusal = not isinstance(error, AgentRunError | CounterfoilError)
            await in_thread(partial(self._turn.fail, is_refusal=is_refusal))
            raise
        finally:
            self._seat.leave()
        return result

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        recorded = await in_thread(
            self._turn.recorded_reply, self._read(request_context.messages), _agent(ctx, request_context)
        )
        if isinstance(recorded, Errand):
            return cast(ModelResponse, messages.write([recorded.entry])[0])
        if recorded is not None:
            await self._stub(ctx)
            unbilled = RequestUsage()
            return replace(messages.load(recorded), usage=unbilled, run_id=None, conversation_id=None)
        response = messages.without_doubles(await handler(request_context))
        if response.state != "interrupted":
            reply = messages.entry_of(response), messages.dump(response), messages.usage_of(response)
            stop = messages.stop_of(response, request_context.model_request_parameters.function_tools)
            await in_thread(self._turn.replied, *reply, stop, response.model_name)
            await self._stub(ctx)
        return response

    async def _stub(self, ctx: RunContext[Any]) -> None:
        if self._turn.has_stubs:
            history = ctx.messages
            start = next((at for at in reversed(range(len(history))) if history[at].kind == "response"), 0)
            stubs = await in_thread(self._turn.stubbed, messages.read(history[start:]))
            history[start:] = [messages.with_results(message, stubs) for message in history[start:]]

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        given, agent = self._read_request(request_context.messages), _agent(ctx, request_context)
        request_context.messages = self._write(await in_thread(self._turn.request, given, agent))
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
        if call.tool_name not in self._checked and _checks_results(ctx):
            await in_thread(self._turn.screen, call.tool_name)
        self._checked.add(call.tool_name)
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


def _agent(ctx: RunContext[Any], request: ModelRequestContext) -> Agent:
    given = request.model_request_parameters
    opening = [part for message in request.messages[:1] for part in message.parts]
    prompts = [part.content for part in opening if isinstance(part, SystemPromptPart)]
    instructions = "\n\n".join(filter(None, [*prompts, InstructionPart.join(given.instruction_parts or [])]))
    tools = [
        *(tool(t.name, t.description, t.parameters_json_schema) for t in given.function_tools),
        *(tool(t.name, t.description, t.parameters_json_schema) for t in given.output_tools),
        *(tool(native.kind) for native in given.native_tools),
    ]
    output = dict(given.output_object.json_schema) if given.output_object else None
    return Agent(
        ctx.agent.name if ctx.agent else None, request.model.model_name, instructions or None, tools, output
    )


def _checks_results(ctx: RunContext[Any]) -> bool:
    """Such hooks run inside `wrap_tool_execute`, so what is recorded has passed them."""
    leaves: list[AbstractCapability[Any]] = []
    if ctx.root_capability:
        ctx.root_capability.apply(leaves.append)
    return any(type(leaf).after_tool_execute is not AbstractCapability.after_tool_execute for leaf in leaves)


def _manner(ctx: RunContext[Any]) -> str:
    """The instructions that are fixed. No others are known before a run has begun."""
    given = [getattr(each, "instruction", None) for each in getattr(ctx.agent, "_instructions", ())]
    return "\n".join(
        text for text in (*given, *getattr(ctx.agent, "_system_prompts", ())) if isinstance(text, str)
    )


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
        result = await self.wrapped.call_tool(name, tool_args, ctx, watched(tool))
        if (call := running.get()) and call.id == ctx.tool_call_id:
            call.has_returned = True
        return result
