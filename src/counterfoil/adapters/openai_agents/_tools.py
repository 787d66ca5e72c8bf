"""Guarded copies of the SDK's function tools. The originals are left as they are."""

import asyncio
import copy
import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from agents import Agent, FunctionTool, ItemHelpers, RunContextWrapper
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.tool import (
    _DEFAULT_FAILURE_HANDLED_ATTR,
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from counterfoil import Suspend, ToolPolicy
from counterfoil.adapters._binding import Definition, OwnTools, hinted
from counterfoil.adapters._calls import GuardedCall, inside
from counterfoil.adapters._messages import Answer
from counterfoil.adapters._turn import Turn
from counterfoil.adapters.openai_agents import _items as items
from counterfoil.adapters.openai_agents._run import Run, current
from counterfoil.aio._driver import in_thread
from counterfoil.system.interrupts import Setting

T = TypeVar("T")

_DECLARED = "counterfoil_policy"

_reports: ContextVar[list[bool] | None] = ContextVar("counterfoil_reports", default=None)


def declare(**settings: Any) -> Callable[[T], T]:
    """Say how a tool is to be treated, with the settings of a `ToolPolicy`. Put it above `@function_tool`."""
    policy = ToolPolicy(**settings)

    def declared(tool: T) -> T:
        setattr(tool, _DECLARED, policy)
        return tool

    return declared


def declared_by(tool: Any) -> Any:
    own = getattr(tool, _DECLARED, None) or getattr(getattr(tool, "__wrapped__", None), _DECLARED, None)
    hints = getattr(tool, "mcp_annotations", None)
    return own or hinted(hints and hints.model_dump())


class SdkCall(GuardedCall):
    is_read_first = False  # unless it is known to be, since the SDK saves a result as it gets it

    @contextmanager
    def around(self) -> Iterator[None]:
        """An agent that the tool runs is no part of this run."""
        outer = current.set(self.nested_run())
        try:
            yield
        finally:
            current.reset(outer)

    def nested_run(self) -> Run | None:
        return None


class _FunctionCall(SdkCall):
    def __init__(self, run: Run, tool: FunctionTool, context: ToolContext[Any], arguments: str) -> None:
        self._run, self._tool, self._context = run, tool, context
        self._error: Exception | None = None
        self._reports: list[bool] = []  # whether its MCP server said that it failed
        # An agent that inherits the run's configuration is guarded too, so it can be run again to its end.
        configure = getattr(tool, "_resolve_agent_tool_run_config", None)
        self._is_agent = bool(configure and configure(context.run_config) is context.run_config)
        declared = declared_by(tool) or ({"effect": "idempotent"} if self._is_agent else {})
        name = items.name_of(tool.name, context.tool_namespace)
        super().__init__(run.turn, context.tool_call_id, name, arguments, declared)

    def nested_run(self) -> Run | None:
        outer = inside.get()
        return (
            Run(self._run.binding, lambda: Turn(outer.child()), self._run.config)
            if outer and self._is_agent
            else None
        )

    async def invoke(self, arguments: str) -> Any:
        if not self._is_agent:
            self._context.run_config = self._run.config  # for the tool to pass on to a run of its own
        watched = set_function_tool_failure_error_function(copy.copy(self._tool), self._witness)
        watched.timeout_seconds = None  # the guarded copy has it
        invoke = partial(
            invoke_function_tool, function_tool=watched, context=self._context, arguments=arguments
        )
        if _is_synchronous(self._tool):  # a loop of its own sees it to its end, whatever becomes of this one
            value = await asyncio.to_thread(self.thread.run, lambda: asyncio.run(invoke()))
        else:
            with Setting(_reports, self._reports if _listen_to_server(self._tool) else None):
                value = await invoke()
        if self._error is None:
            return value
        message = await maybe_invoke_function_tool_failure_error_function(
            function_tool=self._tool, context=self._context, error=self._error
        )
        if message is None:
            raise self._error
        return message

    def _witness(self, _: RunContextWrapper[Any], error: Exception) -> str:
        """The SDK makes a message of a tool's exception, which would hide whether it was a timeout."""
        self._error = error
        return self.read_error(error).text

    def read(self, value: Any) -> Answer:
        call = self._context.tool_call
        nested = call and peek_agent_tool_run_result(call, scope_id=get_agent_tool_state_scope(self._context))
        if getattr(nested, "interruptions", None):
            raise Suspend
        call = call or ResponseFunctionToolCall(
            type="function_call", call_id=self.id, name=self.tool, arguments=""
        )
        schema = None if self._error else self._tool.output_json_schema
        output: Any = ItemHelpers.tool_call_output_item(call, value, output_json_schema=schema)["output"]
        return Answer(
            items.content_of(output), is_error=bool(self._error or any(self._reports)), cause=self._error
        )

    def make(self, answer: Answer) -> Any:
        content = items.native_content(answer.content)
        if not isinstance(content, str):
            return [part | {"type": part["type"].removeprefix("input_")} for part in content]
        if self._tool.output_json_schema is not None and not _is_object(content):
            # A stub or a report cannot fit the schema. The SDK lets its own messages pass this way.
            setattr(self._context, _DEFAULT_FAILURE_HANDLED_ATTR, True)
        return content


@dataclass(eq=False)
class _Listening:
    """In place of an MCP server's `call_tool`, since the SDK drops `isError`. It changes nothing."""

    call_tool: Callable[..., Awaitable[Any]]

    async def __call__(self, *arguments: Any, **options: Any) -> Any:
        result = await self.call_tool(*arguments, **options)
        if (reports := _reports.get()) is not None:
            reports[:] = [getattr(result, "is_error", None) is True]
        return result


def _listen_to_server(tool: FunctionTool) -> bool:
    """Return False if it has none."""
    server = (source := getattr(tool, "_mcp_server_ref", None)) and source()
    if server and not isinstance(server.call_tool, _Listening):
        vars(server)["call_tool"] = _Listening(server.call_tool)
    return bool(server)


def _is_synchronous(tool: FunctionTool) -> bool:
    function = getattr(tool, "__wrapped__", None)
    return callable(function) and not any(
        map(inspect.iscoroutinefunction, (function, type(function).__call__))
    )


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def guarded(run: Run, agent: Agent[Any], tool: FunctionTool) -> FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        call = _FunctionCall(run, tool, context, arguments)
        is_output = agent.tool_use_behavior != "run_llm_again"
        call.is_read_first = bool(
            tool.tool_output_guardrails or run.config.call_model_input_filter or is_output
        )
        return await call.arun(partial(call.invoke, arguments))

    twin = copy.copy(tool)
    twin.on_invoke_tool = invoke
    if tool.needs_approval is not False:
        twin.needs_approval = partial(_needs_approval, run, tool)
    return twin


async def _needs_approval(
    run: Run, tool: FunctionTool, context: RunContextWrapper[Any], arguments: dict[str, Any], id: str
) -> bool:
    if await in_thread(run.turn.is_settled, id):
        return False
    if not callable(tool.needs_approval):
        return True
    # As in the SDK, arguments that validation would change are not left to the tool's own judgement.
    prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)
    if (prepared := prepare and prepare(json.dumps(arguments), tool.name)) and not prepared.unchanged:
        return True
    return bool(await awaited(tool.needs_approval(context, arguments, id)))


def own_tool(run: Run, tools: OwnTools, definition: Definition) -> FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        return await asyncio.to_thread(_FunctionCall(run, tool, context, arguments).run_own, tools.call)

    tool = FunctionTool(*definition, invoke, strict_json_schema=False)
    return tool


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
