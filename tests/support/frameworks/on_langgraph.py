import json
from contextlib import nullcontext
from functools import cached_property, wraps
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool as as_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from counterfoil.adapters.langgraph import Counterfoil
from tests.support import chat
from tests.support.frameworks import PAUSED, Agent, is_async


def as_chat(messages):
    return [_as_chat(message) for message in messages]


def _as_chat(message):
    content = message.content
    text = content if isinstance(content, str) else "".join(part.get("text", "<image>") for part in content)
    if isinstance(message, ToolMessage):
        return chat.result(message.tool_call_id, text)
    if isinstance(message, AIMessage) and message.tool_calls:
        return chat.asks(*((call["id"], call["name"], call["args"]) for call in message.tool_calls))
    return {"role": {"ai": "assistant", "human": "user"}.get(message.type, message.type), "content": text}


class Scripted(BaseChatModel):
    """`ask` is given a request and the tools' names."""

    ask: Any

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        names = [
            getattr(tool, "name", None) or convert_to_openai_tool(tool)["function"]["name"] for tool in tools
        ]
        return self.bind(names=names)

    def _reply(self, messages, names):
        reply = self.ask(as_chat(messages), names)
        asked = [
            {
                "id": call["id"],
                "name": call["function"]["name"],
                "args": json.loads(call["function"]["arguments"]),
            }
            for call in reply.get("tool_calls", ())
        ]
        return {"content": reply["content"] or "", "tool_calls": asked}

    def _generate(self, messages, stop=None, run_manager=None, names=(), **_):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(**self._reply(messages, names)))])

    def _stream(self, messages, stop=None, run_manager=None, names=(), **_):
        yield ChatGenerationChunk(message=AIMessageChunk(**self._reply(messages, names)))


class _Hooks(AgentMiddleware):
    def __init__(self, agent):
        self._agent = agent

    def wrap_tool_call(self, request, handler):
        (self._agent.before_tool or str)(request.tool_call["name"])
        result = handler(request)
        (self._agent.after_tool or str)(request.tool_call["name"])
        return self._screened(result)

    async def awrap_tool_call(self, request, handler):
        await self._agent.hook(self._agent.before_tool, request.tool_call["name"])
        result = await handler(request)
        await self._agent.hook(self._agent.after_tool, request.tool_call["name"])
        return self._screened(result)

    def _screened(self, result):
        screen = self._agent.screen
        return result.model_copy(update={"content": screen(result.name, result.text)}) if screen else result


class CreatedAgent(Agent):
    """It runs synchronously unless it streams or has an async tool, so that both halves are used."""

    durability = "sync"

    @cached_property
    def foil(self):
        return self.session and Counterfoil(self.session, **self.options)

    @property
    def config(self):
        return {"configurable": {"thread_id": self.conversation}, "recursion_limit": 1000}

    def native_tools(self, functions):
        tools = [as_tool(function, description=function.__name__) for function in functions]
        for tool in tools:
            tool.metadata = {"counterfoil": self.declared[tool.name]} if tool.name in self.declared else None
        return tools

    def build(self, saver):
        review = HumanInTheLoopMiddleware(dict.fromkeys(self.needs_approval, True), interrupt_mode="per_call")
        middleware = [_Hooks(self), self.needs_approval and review, self.foil]
        tools = self.native_tools(self.tools)
        return create_agent(
            Scripted(ask=self.ask),
            tools,
            middleware=list(filter(None, middleware)),
            checkpointer=saver,
            name=self.name,
            system_prompt=self.instructions,
        )

    def _saver(self, kind):
        return kind.from_conn_string(str(self.saves_in / "graph.db")) if self.saves_in else nullcontext()

    def _invoke(self, input):
        with self._saver(SqliteSaver) as saver:
            durability = saver and self.durability
            return _ending(self.build(saver).invoke(input, self.config, durability=durability))

    def run(self, prompt="Go.", *, stream=False):
        if stream or any(map(is_async, self.tools)):
            return super().run(prompt, stream=stream)
        return self._invoke({"messages": [("user", prompt)]})

    async def arun(self, prompt="Go.", *, stream=False):
        async with self._saver(AsyncSqliteSaver) as saver:
            modes = ["values", "messages"] if stream else ["values"]
            parts = self.build(saver).astream(
                {"messages": [("user", prompt)]}, self.config, stream_mode=modes
            )
            async for mode, part in parts:
                if mode == "values":
                    state = part
                elif isinstance(part[0], AIMessage):
                    self.streamed.append(part[0].text)
        return _ending(state)

    def decide(self, approved):
        return self._invoke(Command(resume={"type": "approve" if approved else "reject"}))

    def picture(self, url):
        return [{"type": "image_url", "image_url": {"url": url}}]

    def go_on(self):
        return self._invoke(None)

    def history(self):
        with self._saver(SqliteSaver) as saver:
            return as_chat(self.build(saver).get_state(self.config).values["messages"])


def _ending(state):
    return PAUSED if state.get("__interrupt__") else state["messages"][-1].text


class GraphByHand(CreatedAgent):
    def build(self, saver):
        tools = self.native_tools(_asking(t) if t.__name__ in self.needs_approval else t for t in self.tools)
        model = Scripted(ask=self.ask)
        model = self.foil.bind_tools(model, tools) if self.foil else model.bind_tools(tools)
        hooks = {
            "wrap_tool_call": _Hooks(self).wrap_tool_call,
            "awrap_tool_call": _Hooks(self).awrap_tool_call,
        }
        graph = StateGraph(MessagesState)
        opening = [("system", self.instructions)] if self.instructions else []
        graph.add_node(
            "model",
            (lambda state: opening + state["messages"]) | model | (lambda reply: {"messages": [reply]}),
        )
        graph.add_node("tools", (self.foil.tool_node if self.foil else ToolNode)(tools, **hooks))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge(
            "tools", "model"
        )
        return graph.compile(checkpointer=saver)


def _asking(function):
    @wraps(function)
    def ask_first(**arguments):
        return function(**arguments) if interrupt(arguments)["type"] == "approve" else "The user rejected it."

    return ask_first
