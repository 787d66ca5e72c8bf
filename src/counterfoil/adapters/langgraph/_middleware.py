"""The middleware for `create_agent`, and the same two wrappers for a graph that is built by hand."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from counterfoil import Suspend
from counterfoil.adapters._binding import Adapter
from counterfoil.adapters._messages import Agent
from counterfoil.adapters._seats import Seat, Task
from counterfoil.adapters.langgraph import _messages as messages
from counterfoil.adapters.langgraph._agents import Describer
from counterfoil.adapters.langgraph._deepagents import guarding_sub_agents
from counterfoil.adapters.langgraph._steps import CHILD, Step
from counterfoil.adapters.langgraph._tools import WRITE_TO_STATE, ToolNodeCall
from counterfoil.aio._driver import in_thread

Response = ModelResponse[Any] | ExtendedModelResponse[Any]

_MOST_SYSTEM_MESSAGES = 8
# The namespace of an agent that another's middleware has started, as a guardrail does.
_IN_MIDDLEWARE = re.compile(r"(\.(before|after)_(agent|model)|(^|\|)model):[^|]*(\|\d+)?\|[^|]*$")


class Counterfoil(Adapter, AgentMiddleware[Any, Any, Any]):
    """List it last in `create_agent(..., middleware=[...])`, or use `bind_tools` and `tool_node` in a graph.

    With a store, the config's `thread_id` names the session.
    """

    def bind_tools(
        self, model: BaseChatModel, tools: Sequence[Any], **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Use it in place of `model.bind_tools(tools, ...)`."""

        def begin(
            seat: Seat, agent: Agent, history: list[Any], config: RunnableConfig
        ) -> tuple[Step, Any, Any]:
            step = self._step(seat, history, agent)
            if step.recorded:
                return step, None, []
            return step, model.bind_tools([*tools, *step.definitions], **options), step.request(history)

        def invoke(given: LanguageModelInput, config: RunnableConfig, **settings: Any) -> Any:
            agent = self._describe(model, tools, history := _as_messages(given))
            with self._seated(history, agent) as seat:
                step, bound, request = begin(seat, agent, history, config)
                if step.recorded:
                    return _mended(step, step.recorded.result[0], config)
                with step.listening():
                    reply = bound.invoke(request, config, **settings)
                step.replied(ModelResponse([reply]), tools)
            return _mended(step, reply, config)

        async def ainvoke(given: LanguageModelInput, config: RunnableConfig, **settings: Any) -> Any:
            agent = self._describe(model, tools, history := _as_messages(given))
            with self._seated(history, agent) as seat:
                step, bound, request = await in_thread(begin, seat, agent, history, config)
                if step.recorded:
                    return _mended(step, step.recorded.result[0], config)
                with step.listening():
                    reply = await bound.ainvoke(request, config, **settings)
                await in_thread(step.replied, ModelResponse([reply]), tools)
            return _mended(step, reply, config)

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
        agent = self._agent_of(request)
        with self._seated(request.state["messages"], agent) as seat:
            step, request = self._prepared(seat, agent, request)
            if (response := step.recorded) is None:
                with step.listening():
                    response = handler(request)
                step.replied(response, request.tools)
        return _mending(step, response)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> Response:
        agent = self._agent_of(request)
        with self._seated(request.state["messages"], agent) as seat:
            step, request = await in_thread(self._prepared, seat, agent, request)
            if (response := step.recorded) is None:
                with step.listening():
                    response = await handler(request)
                await in_thread(step.replied, response, request.tools)
        return _mending(step, response)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        request = guarding_sub_agents(request, self)
        call, own = self._call(request)
        result = own() if own else call.run(partial(handler, request))
        _end_if_direct(call, request)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        request = guarding_sub_agents(request, self)
        call, own = await in_thread(self._call, request)
        result = await (asyncio.to_thread(own) if own else call.arun(partial(handler, request)))
        await in_thread(_end_if_direct, call, request)
        return result

    @cached_property
    def _describe(self) -> Describer:
        return Describer()

    def _agent_of(self, request: ModelRequest[Any]) -> Agent:
        opening = [*filter(None, [request.system_message]), *request.messages[:_MOST_SYSTEM_MESSAGES]]
        return self._describe(request.model, request.tools, opening, request.response_format)

    @contextmanager
    def _seated(self, history: Sequence[BaseMessage], agent: Agent | None = None) -> Iterator[Seat]:
        """A graph has no hook around a run, so its replies say where it is recorded."""
        config = ensure_config()["configurable"]
        first = next((message.text for message in history if isinstance(message, HumanMessage)), "")
        last = next((each for each in reversed(history) if isinstance(each, HumanMessage | AIMessage)), None)
        task = Task(
            agent.name if agent else None,
            "\n".join([agent.instructions or "", *sorted(agent.tool_names)]) if agent else "",
            [messages.entry_of(last)] if isinstance(last, HumanMessage) else [],
            has_history=last is None or any(isinstance(message, AIMessage) for message in history),
            in_tool=first,
        )
        child = last.response_metadata.get(CHILD, "") if isinstance(last, AIMessage) else None
        if child is None and _IN_MIDDLEWARE.search(config.get("checkpoint_ns", "")):
            child = task.label
        thread = config.get("thread_id")
        seat = Seat(self._binding, lambda: thread, "the config's thread_id", task, self._key, child=child)
        try:
            with _pausing_the_graph():
                yield seat
        finally:
            seat.leave()

    def _step(self, seat: Seat, history: Sequence[BaseMessage], agent: Agent) -> Step:
        return Step(seat, self._binding.tools(seat.turn().session), history, agent)

    def _prepared(
        self, seat: Seat, agent: Agent, request: ModelRequest[Any]
    ) -> tuple[Step, ModelRequest[Any]]:
        step = self._step(seat, request.state["messages"], agent)
        if step.recorded:
            return step, request
        tools = [*request.tools, *step.definitions]
        return step, request.override(messages=step.request(request.messages), tools=tools)

    def _call(self, request: ToolCallRequest) -> tuple[ToolNodeCall, Callable[[], Any] | None]:
        """The call, and how to answer it if its tool is one of Counterfoil's own."""
        history, id = _messages_in(request.state), request.tool_call["id"]
        asking = (
            at + 1
            for at in reversed(range(len(history)))
            if isinstance(reply := history[at], AIMessage)
            and any(call["id"] == id for call in reply.tool_calls)
        )
        end = next(asking, None)
        with self._seated(history if end in (None, len(history)) else history[:end]) as seat:
            turn = seat.turn()
        if end:
            said = (message for message in islice(history, end) if isinstance(message, BaseMessage))
            turn.reply = turn.named(history[end - 1].id) or turn.follow(messages.read(list(said)))
        call, own = ToolNodeCall(turn, request, history), self._binding.tools(turn.session)
        return call, partial(call.run_own, own.call) if request.tool is None and call.tool in own else None


class _Paused(Suspend, GraphBubbleUp):
    """LangGraph neither retries this nor makes a message of it, and it lets a node's neighbours finish."""


@contextmanager
def _pausing_the_graph() -> Iterator[None]:
    try:
        yield
    except Suspend as pause:
        paused = _Paused(pause.message)
        paused.code, paused.calls = pause.code, pause.calls
        raise paused from None


def _within(outer: Callable[..., Any] | None, inner: Callable[..., Any]) -> Callable[..., Any]:
    return (lambda request, handler: outer(request, partial(inner, handler=handler))) if outer else inner


def _mended(step: Step, reply: BaseMessage, config: RunnableConfig) -> BaseMessage:
    if (mends := [*step.supplied, *step.repairs]) and (write := config["configurable"].get(WRITE_TO_STATE)):
        write([("messages", mends)])
    return reply


def _mending(step: Step, response: ModelResponse[Any]) -> Response:
    if step.supplied:
        response = replace(response, result=[*step.supplied, *response.result])
    return (
        ExtendedModelResponse(response, Command(update={"messages": step.repairs}))
        if step.repairs
        else response
    )


def _end_if_direct(call: ToolNodeCall, request: ToolCallRequest) -> None:
    direct = [tool.name for tool in request.runtime.tools if tool.return_direct]
    if call.tool in direct and (reply := call.turn.reply):
        with call.turn.record(), _pausing_the_graph():
            if any(ask.tool not in direct for ask in reply.asks):
                return
            if all(ask.output for ask in reply.asks):
                call.turn.end()
            elif call.is_waiting:  # no request follows at which to pause
                call.turn.errands.pause()


def _as_messages(given: LanguageModelInput) -> list[BaseMessage]:
    if isinstance(given, PromptValue):
        return given.to_messages()
    if isinstance(given, list) and all(issubclass(kind, BaseMessage) for kind in set(map(type, given))):
        return given
    return convert_to_messages([given] if isinstance(given, str) else given)


def _messages_in(state: Any) -> list[BaseMessage]:
    held = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    return held if isinstance(held, list) else []
