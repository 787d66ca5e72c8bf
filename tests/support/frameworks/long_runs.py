"""One long run on each framework, with a model that costs nothing, so that only the framework's work shows.

Each function starts from a history of `done` steps. Before each further one it calls `next_step`, which gives
that step's number, or None to end the run.
"""

import asyncio
import json

import tests.support.frameworks  # noqa: F401  (turns the frameworks' telemetry off)


def look(n: int) -> str:
    """Look at one part."""
    return f"line {n}\n" * 100


def on_openai_agents(session, done, next_step):
    from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool
    from agents.testing import assistant_message, function_call

    from counterfoil.adapters.openai_agents import Counterfoil

    class Scripted(Model):
        stream_response = None

        async def get_response(self, *_, **__):
            n = next_step()
            said = (
                assistant_message("Done.") if n is None else function_call("look", {"n": n}, call_id=f"c{n}")
            )
            return ModelResponse([said], Usage(), response_id=None)

    history = [{"role": "user", "content": "Go."}]
    for n in range(done):
        history += [
            {"type": "function_call", "call_id": f"c{n}", "name": "look", "arguments": json.dumps({"n": n})},
            {"type": "function_call_output", "call_id": f"c{n}", "output": look(n)},
        ]
    agent = Agent(name="agent", model=Scripted(), tools=[function_tool(look)])
    asyncio.run((Counterfoil(session) if session else Runner).run(agent, history, max_turns=None))


def on_langgraph(session, done, next_step):
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    from counterfoil.adapters.langgraph import Counterfoil

    def asks(n):
        return AIMessage("", tool_calls=[{"name": "look", "args": {"n": n}, "id": f"c{n}"}])

    class Scripted(BaseChatModel):
        _llm_type = property(lambda self: "scripted")

        def bind_tools(self, *_, **__):
            return self

        def _generate(self, *_, **__):
            said = AIMessage("Done.") if (n := next_step()) is None else asks(n)
            return ChatResult(generations=[ChatGeneration(message=said)])

    history = [HumanMessage("Go.")]
    for n in range(done):
        history += [asks(n), ToolMessage(look(n), tool_call_id=f"c{n}", name="look")]
    agent = create_agent(Scripted(), [look], middleware=[Counterfoil(session)] if session else [])
    agent.invoke({"messages": history}, {"recursion_limit": 100_000})


def on_pydantic_ai(session, done, next_step):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai import messages as m
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    from counterfoil.adapters.pydantic_ai import Counterfoil

    def asks(n):
        return m.ToolCallPart("look", {"n": n}, f"c{n}")

    async def scripted(*_):
        said = m.TextPart("Done.") if (n := next_step()) is None else asks(n)
        return m.ModelResponse([said], usage=RequestUsage(output_tokens=1))  # or it would count the history

    history = [m.ModelRequest([m.UserPromptPart("Go.")])]
    for n in range(done):
        history += [m.ModelResponse([asks(n)]), m.ModelRequest([m.ToolReturnPart("look", look(n), f"c{n}")])]
    agent = Agent(
        FunctionModel(scripted), tools=[look], capabilities=[Counterfoil(session)] if session else []
    )
    asyncio.run(agent.run(message_history=history, usage_limits=UsageLimits(request_limit=None)))


LONG_RUNS = {"openai-agents": on_openai_agents, "langgraph": on_langgraph, "pydantic-ai": on_pydantic_ai}
