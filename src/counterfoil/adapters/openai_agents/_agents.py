"""Making agents list guarded tools.

The SDK knows an agent by its identity: in results, in hand-offs and in a saved `RunState`. So an agent is not
cloned. Its `get_all_tools` is overridden, and outside a guarded run the override changes nothing.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from agents import Agent, FunctionTool, Handoff, RunContextWrapper, Tool

from counterfoil.adapters._threads import in_thread
from counterfoil.adapters.openai_agents import _local_tools, _tools
from counterfoil.adapters.openai_agents._run import current


def enlist(agent: object, seen: set[int] | None = None) -> None:
    """Prepare an agent and all that it can hand off or delegate to."""
    seen = set() if seen is None else seen
    if not isinstance(agent, Agent) or id(agent) in seen:
        return
    seen.add(id(agent))
    if isinstance(listing := agent.get_all_tools, _Listing) and listing.agent is not agent:
        del vars(agent)["get_all_tools"]  # `copy.copy` has brought along that of the original
    if not isinstance(agent.get_all_tools, _Listing):
        vars(agent)["get_all_tools"] = _Listing(agent, agent.get_all_tools)
    for target in agent.handoffs:
        if isinstance(target, Handoff):
            if not isinstance(target.on_invoke_handoff, _Arrival):
                target.on_invoke_handoff = _Arrival(target.on_invoke_handoff)
            # A run that resumes from a saved state is already past its hand-offs.
            enlist((reference := getattr(target, "_agent_ref", None)) and reference(), seen)
        enlist(target, seen)
    for tool in agent.tools:
        enlist(getattr(tool, "_agent_instance", agent), seen)


@dataclass(eq=False)
class _Listing:
    agent: Agent[Any]
    list_tools: Callable[[RunContextWrapper[Any]], Awaitable[list[Tool]]]

    async def __call__(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools = await self.list_tools(run_context)
        if (run := current.get()) is None:
            return tools
        run.agent = self.agent
        own = await in_thread(run.binding.tools, run.turn.session)
        run.guarded.update(tool.qualified_name for tool in tools if isinstance(tool, FunctionTool))
        return [
            *(
                _tools.guarded(run, t) if isinstance(t, FunctionTool) else _local_tools.guarded(run, t)
                for t in tools
            ),
            *(_tools.own_tool(run, own, definition) for definition in own.beside([t.name for t in tools])),
        ]


@dataclass(eq=False)
class _Arrival:
    """A hand-off may choose its agent only when it is made."""

    hand_off: Callable[[RunContextWrapper[Any], str], Awaitable[Any]]

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Any:
        agent = await self.hand_off(context, arguments)
        if current.get():
            enlist(agent)
        return agent
