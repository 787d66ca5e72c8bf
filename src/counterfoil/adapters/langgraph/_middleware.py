"""The middleware for `create_agent`, and the same two wrappers for a graph that is built by hand."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from counterfoil.adapters._binding import Adapter
from counterfoil.adapters._threads import in_thread
from counterfoil.adapters._turn import Turn
from counterfoil.adapters.langgraph import _messages as messages
from counterfoil.adapters.langgraph._steps import Step
from counterfoil.adapters.langgraph._tools import ToolNodeCall

Response = ModelResponse[Any] | ExtendedModelResponse[Any]

_WRITE_TO_STATE = "__pregel_send"  # how a runnable inside a node adds to that node's update


class Counterfoil(Adapter, AgentMiddleware[Any, Any, Any]):
    """List it last in `create_agent(..., middleware=[...])`, or use `bind_tools` and `tool_node` in a graph.

    With a store, the config's `thread_id` names the session.
    """

    def bind_tools(
        self, model: BaseChatModel, tools: Sequence[Any], **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Use it in place of `model.bind_tools(tools, ...)`."""

        def begin(given: LanguageModelInput, config: RunnableConfig) -> tuple[Step, Any, list[Any]]:
            step = self._step(history := _as_messages(given))
            if step.removals and (write := config["configurable"].get(_WRITE_TO_STATE)):
                write([("messages", step.removals)])
            if step.recorded:
                return step, None, []
            return (
                step,
                model.bind_tools([*tools, *step.definitions(tools)], **options),
                step.request(history),
            )

        def invoke(given: LanguageModelInput, config: RunnableConfig, **settings: Any) -> Any:
            step, bound, request = begin(given, config)
            if step.recorded:
                return step.recorded.result[0]
            reply = bound.invoke(request, config, **settings)
            step.replied(ModelResponse([reply]))
            return reply

        async def ainvoke(given: LanguageModelInput, config: RunnableConfig, **settings: Any) -> Any:
            step, bound, request = await in_thread(begin, given, config)
            if step.recorded:
                return step.recorded.result[0]
            reply = await bound.ainvoke(request, config, **settings)
            await in_thread(step.replied, ModelResponse([reply]))
            return reply

        return RunnableLambda(invoke, ainvoke, name="counterfoil")

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """Use it in place of `ToolNode(tools, ...)`."""
        outer, async_outer = options.pop("wrap_tool_call", None), options.pop("awrap_tool_call", None)
        # Where only a synchronous wrapper is given, `ToolNode` uses it for both.
        awrap = None if outer and not async_outer else _within(async_outer, self.awrap_tool_call)
        return ToolNode(
            tools, wrap_tool_call=_within(outer, self.wrap_tool_call), awrap_tool_call=awrap, **options
        )

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Response:
        step, request = self._prepared(request)
        if (response := step.recorded) is None:
            step.replied(response := handler(request))
        return _mending(step, response)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> Response:
        step, request = await in_thread(self._prepared, request)
        if (response := step.recorded) is None:
            await in_thread(step.replied, response := await handler(request))
        return _mending(step, response)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        call, own = self._call(request)
        result = own() if own else call.run(partial(handler, request))
        _end_if_direct(call, request)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        call, own = await in_thread(self._call, request)
        result = await (asyncio.to_thread(own) if own else call.arun(partial(handler, request)))
        await in_thread(_end_if_direct, call, request)
        return result

    def _turn(self, history: Sequence[BaseMessage]) -> Turn:
        thread = ensure_config()["configurable"].get("thread_id")
        task = next((message.text for message in history if isinstance(message, HumanMessage)), "")
        return Turn(self._binding.session(thread, "the config's thread_id", task), self._key)

    def _step(self, history: Sequence[BaseMessage]) -> Step:
        turn = self._turn(history)
        return Step(turn, self._binding.tools(turn.session), history)

    def _prepared(self, request: ModelRequest[Any]) -> tuple[Step, ModelRequest[Any]]:
        step = self._step(request.state["messages"])
        if step.recorded:
            return step, request
        tools = [*request.tools, *step.definitions(request.tools)]
        return step, request.override(messages=step.request(request.messages), tools=tools)

    def _call(self, request: ToolCallRequest) -> tuple[ToolNodeCall, Callable[[], Any] | None]:
        """The call, and how to answer it if its tool is one of Counterfoil's own."""
        history = _messages_in(request.state)
        turn, id = self._turn(history), request.tool_call["id"]
        for end in reversed(range(len(history))):
            if isinstance(reply := history[end], AIMessage) and any(
                call["id"] == id for call in reply.tool_calls
            ):
                turn.reply = turn.named(reply.id) or turn.follow(messages.read(history[: end + 1]))
                break
        call, own = ToolNodeCall(turn, request, history), self._binding.tools(turn.session)
        return call, partial(call.run_own, own.call) if request.tool is None and call.tool in own else None


def _within(outer: Callable[..., Any] | None, inner: Callable[..., Any]) -> Callable[..., Any]:
    return (lambda request, handler: outer(request, partial(inner, handler=handler))) if outer else inner


def _mending(step: Step, response: ModelResponse[Any]) -> Response:
    return (
        ExtendedModelResponse(response, Command(update={"messages": step.removals}))
        if step.removals
        else response
    )


def _end_if_direct(call: ToolNodeCall, request: ToolCallRequest) -> None:
    direct = [tool.name for tool in request.runtime.tools if tool.return_direct]
    if call.tool in direct and (reply := call.turn.reply):
        with call.turn.record():
            if all(ask.tool in direct and ask.output for ask in reply.asks):
                call.turn.end()


def _as_messages(given: LanguageModelInput) -> list[BaseMessage]:
    if isinstance(given, PromptValue):
        return given.to_messages()
    return convert_to_messages([given] if isinstance(given, str) else given)


def _messages_in(state: Any) -> list[BaseMessage]:
    held = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    return [message for message in held if isinstance(message, BaseMessage)] if isinstance(held, list) else []
