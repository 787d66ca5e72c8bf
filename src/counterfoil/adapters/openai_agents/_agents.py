"""Making agents list guarded tools.

The SDK knows an agent by its identity: in results, in hand-offs and in a saved `RunState`. So an agent is not
cloned. Its `get_all_tools` is overridden, and outside a guarded run the override changes nothing.
"""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from agents import Agent, FunctionTool, Handoff, RunContextWrapper, Tool

from counterfoil.adapters._binding import OwnTools
from counterfoil.adapters._errands import Errand
from counterfoil.adapters.openai_agents import _local_tools, _tools
from counterfoil.adapters.openai_agents._run import Run, current
from counterfoil.aio._driver import in_thread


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
        own, due = run.own, list[Errand]()
        if own is None or run.turn.errands.are_possible:
            own, due = await in_thread(_look_up, run)
            run.own = own
        lent = await _lend(self.agent, tools, due, run_context)
        tools, run.lent = [*tools, *lent], {tool.name for tool in lent}
        run.guarded.update(tool.qualified_name for tool in tools if isinstance(tool, FunctionTool))
        run.screened.update(
            t.qualified_name for t in tools if isinstance(t, FunctionTool) and t.tool_output_guardrails
        )
        return [
            *(
                _tools.guarded(run, self.agent, t)
                if isinstance(t, FunctionTool)
                else _local_tools.guarded(run, t)
                for t in tools
            ),
            *(_tools.own_tool(run, own, definition) for definition in own.beside([t.name for t in tools])),
        ]


def _look_up(run: Run) -> tuple[OwnTools, list[Errand]]:
    with run.turn.record():
        return run.binding.tools(run.turn.session), run.turn.errands.due()


async def _lend(
    agent: Agent[Any], tools: list[Tool], due: list[Errand], context: RunContextWrapper[Any]
) -> list[FunctionTool]:
    """A call may have waited in an agent that this one hands off to, and each turn starts here again."""
    lent: dict[str, FunctionTool] = {}
    for reply, ask in due:
        for other in () if _tool_named(ask.tool, tools) else _handed_to(agent, {id(agent)}):
            listing, is_asker = other.get_all_tools, reply.by and other.name == reply.by.name
            offered = await listing.list_tools(context) if is_asker and isinstance(listing, _Listing) else []
            if tool := _tool_named(ask.tool, offered):
                lent[ask.tool] = tool
    return list(lent.values())


def _tool_named(name: str, tools: list[Tool]) -> FunctionTool | None:
    return next((t for t in tools if isinstance(t, FunctionTool) and t.qualified_name == name), None)


def _handed_to(agent: Agent[Any], seen: set[int]) -> Iterator[Agent[Any]]:
    for target in agent.handoffs:
        other = reference() if (reference := getattr(target, "_agent_ref", None)) else target
        if isinstance(other, Agent) and id(other) not in seen:
            seen.add(id(other))
            yield other
            yield from _handed_to(other, seen)


@dataclass(eq=False)
class _Arrival:
    """A hand-off may choose its agent only when it is made."""

    hand_off: Callable[[RunContextWrapper[Any], str], Awaitable[Any]]

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Any:
        agent = await self.hand_off(context, arguments)
        if current.get():
            enlist(agent)
        return agent
