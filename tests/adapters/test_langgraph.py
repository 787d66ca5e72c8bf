"""What is LangChain's and LangGraph's own."""

import asyncio
import operator
from contextlib import suppress
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent, middleware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent, tools_condition
from langgraph.types import Command, RetryPolicy, interrupt

from counterfoil.adapters.langgraph import Counterfoil
from tests.support.frameworks import prompts_in
from tests.support.frameworks.doubles import (
    LARGE,
    PNG_URL,
    Receipt,
    Script,
    Stop,
    assert_mcp_tools_were_guarded,
    mcp_server,
    stop,
)
from tests.support.frameworks.kills import MAIL, PAY
from tests.support.frameworks.on_langgraph import Scripted, as_chat

GO = {"messages": [("user", "Go.")]}
THREAD = {"configurable": {"thread_id": "chat"}}


@pytest.fixture
def tools(shop):
    return [tool(function, description="A tool.") for function in shop.tools]


@pytest.fixture
def build(resumed):
    def built(script, tools, *outer, **settings):
        return create_agent(
            Scripted(ask=script), tools, middleware=[*outer, Counterfoil(resumed())], **settings
        )

    return built


def graph_of(model, tool_node, checkpointer=None, **tool_settings):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", tool_node, **tool_settings)
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(checkpointer)


def failing_once(shop, error):
    def fail():
        del shop.after["pay"]
        raise error

    shop.after["pay"] = fail


@pytest.mark.parametrize("lost", range(1, 6))
def test_a_checkpoint_that_is_any_number_of_steps_behind_catches_up(build, tools, shop, lost):
    plan, saver = ([PAY], [MAIL], "Done."), InMemorySaver()
    agent = build(Script(*plan), tools, checkpointer=saver)
    whole = as_chat(agent.invoke(GO, THREAD)["messages"])
    stale = list(agent.get_state_history(THREAD))[lost].config
    for input in (GO, None):
        state = build(Script(stop), tools, checkpointer=saver).invoke(input, stale)
        assert (as_chat(state["messages"]), shop.effects) == (whole, ["mailed ann", "paid 5"])


def test_a_reviewers_edit_is_what_runs_and_what_is_recorded(build, tools, shop, store):
    review = middleware.HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="batched")
    agent = build(Script([PAY, MAIL], "Done."), tools, review, checkpointer=InMemorySaver())
    agent.invoke(GO, THREAD)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 3}}}
    agent.invoke(Command(resume={"decisions": [edit]}), THREAD)
    assert shop.effects == ["mailed ann", "paid 3"]
    assert [call.arguments for call in store.calls() if call.tool == "pay"] == [{"amount": 3}]


def test_a_command_and_an_artifact_are_rebuilt_by_a_replay(build):
    class Basket(AgentState):
        items: Annotated[list, operator.add]

    runs = []

    @tool
    def add(runtime: ToolRuntime) -> Command:
        """Adds."""
        runs.append(1)
        said = ToolMessage(LARGE, tool_call_id=runtime.tool_call_id, artifact={"raw": b"\0" * 300_000})
        return Command(update={"items": [("pen", 2)], "messages": [said]})

    first, second = (
        build(Script([("add", {})], last), [add], state_schema=Basket).invoke(GO) for last in ("Done.", stop)
    )
    assert (runs, [list(item) for item in second["items"]]) == ([1], [["pen", 2]])
    assert "cf_" in first["messages"][2].content == second["messages"][2].content
    assert second["messages"][2].artifact == {"raw": b"\0" * 300_000}


@pytest.mark.parametrize(
    ("error", "told", "attempts"), [(ValueError(), "paid 5", 2), (TimeoutError(), "unknown", 1)]
)
def test_the_retry_middleware_repeats_a_failure_and_not_a_timeout(build, tools, shop, error, told, attempts):
    failing_once(shop, error)
    retry = middleware.ToolRetryMiddleware(initial_delay=0, retry_on=(Exception,))
    build(script := Script([PAY], "Done."), tools, retry).invoke(GO)
    assert (told in script.results[0], len(shop.effects)) == (True, attempts)


def test_a_replay_repeats_the_words_that_middleware_made_of_an_exception(build, tools, shop):
    shop.after["pay"] = lambda: 1 / 0
    retry = middleware.ToolRetryMiddleware(max_retries=1, initial_delay=0, retry_on=(Exception,))
    first, second = Script([PAY], stop), Script([PAY], "Done.")
    for script in (first, second):
        with suppress(Stop):
            build(script, tools, retry).invoke(GO)
    assert (second.results, "2 attempts" in first.results[0], len(shop.effects)) == (first.results, True, 2)


def test_a_nodes_retry_repeats_only_the_call_that_failed(resumed, tools, shop):
    failing_once(shop, KeyError())
    foil, retry = Counterfoil(resumed()), RetryPolicy(initial_interval=0, jitter=False, retry_on=KeyError)
    model = foil.bind_tools(Scripted(ask=Script([MAIL, PAY], "Done.")), tools)
    graph_of(model, foil.tool_node(tools), retry_policy=retry).invoke(GO)
    assert shop.effects == ["mailed ann", "paid 5", "paid 5"]


@pytest.mark.parametrize(("error", "status"), [(ValueError(), "failed"), (TimeoutError(), "unknown")])
def test_handled_errors_are_still_told_apart(resumed, tools, shop, store, error, status):
    failing_once(shop, error)
    foil, script = Counterfoil(resumed()), Script([PAY], "Done.")
    graph_of(
        foil.bind_tools(Scripted(ask=script), tools), foil.tool_node(tools, handle_tool_errors="Sorry.")
    ).invoke(GO)
    assert ([call.status for call in store.calls()], script.results == ["Sorry."]) == (
        [status],
        status == "failed",
    )


def test_the_tool_node_alone_guards_a_checkpointed_graph(resumed, tools, shop):
    @tool
    def confirm() -> str:
        """Asks."""
        return interrupt("Sure?")

    model, saver = Scripted(ask=Script([PAY, ("confirm", {})], "Done.")), InMemorySaver()
    for input in (GO, Command(resume="Yes.")):
        state = graph_of(model, Counterfoil(resumed()).tool_node([*tools, confirm]), saver).invoke(
            input, THREAD
        )
    assert (state["messages"][-1].content, shop.effects) == ("Done.", ["paid 5"])


@pytest.mark.filterwarnings("ignore:create_react_agent has been moved")
def test_the_prebuilt_react_agent_resumes(resumed, tools, shop):
    def invoke(last):
        foil = Counterfoil(resumed())
        model = foil.bind_tools(Scripted(ask=Script([PAY], last)), tools)
        return create_react_agent(lambda state, runtime: model, foil.tool_node(tools)).invoke(GO)

    with pytest.raises(Stop):
        invoke(stop)
    assert (invoke("Done.")["messages"][-1].text, shop.effects) == ("Done.", ["paid 5"])


def test_structured_output_is_retried_and_replayed_and_ends_the_turn(build, tools, shop):
    plan, saver = ([PAY], [("Receipt", {"total": "many"})], [("Receipt", {"total": 5})]), InMemorySaver()
    for script in (Script(*plan), Script(stop)):
        agent = build(script, tools, response_format=ToolStrategy(Receipt))
        assert agent.invoke(GO)["structured_response"] == Receipt(total=5)
    agent = build(Script(*plan), tools, response_format=ToolStrategy(Receipt), checkpointer=saver)
    agent.invoke(GO, THREAD)
    assert prompts_in(as_chat(agent.invoke(GO, THREAD)["messages"])) == ["Go."] * 2
    assert shop.effects == ["paid 5"] * 2


def test_a_tool_that_returns_directly_ends_the_turn(build, tools, shop):
    tools[0].return_direct = True
    agent = build(Script([PAY]), tools, checkpointer=InMemorySaver())
    assert (
        [agent.invoke(GO, THREAD)["messages"][-1].content for _ in range(2)] == shop.effects == ["paid 5"] * 2
    )


def test_an_image_survives_a_stub_and_a_replay(build):
    @tool
    def look():
        """Looks."""
        return [{"type": "text", "text": LARGE}, {"type": "image_url", "image_url": {"url": PNG_URL}}]

    first, second = Script([("look", {})], stop), Script([("look", {})], "Done.")
    for script in (first, second):
        with suppress(Stop):
            build(script, [look]).invoke(GO)
    assert (
        first.results == second.results and first.results[0].endswith("<image>") and "cf_" in first.results[0]
    )


def test_what_other_middleware_redacts_stays_redacted(build, tools):
    redact = middleware.PIIMiddleware(
        "name", detector="ann", apply_to_tool_results=True, apply_to_input=False
    )
    build(script := Script([MAIL], [PAY], "Done."), tools, redact).invoke(GO)
    assert script.results == ["mailed [REDACTED_NAME]", "paid 5"]


def test_a_history_that_other_middleware_summarised_is_not_put_back(build, tools, shop):
    summarise = middleware.SummarizationMiddleware(
        Scripted(ask=lambda *_: {"content": "So far."}), trigger=("messages", 5), keep=("messages", 2)
    )
    plan, requests = iter([[PAY], [MAIL], [PAY], [MAIL], "Done."]), []

    def ask(request, tools):
        requests.append(request)
        return Script(next(plan))(request[:1], tools)

    build(ask, tools, summarise).invoke(GO)
    assert (max(map(len, requests)), len(shop.effects)) == (3, 4)


@pytest.mark.filterwarnings("ignore:`langchain.mcp` is in beta")
def test_tools_from_an_mcp_server_are_guarded(build, shop, store):
    from langchain.mcp import MCPAdapter

    script = Script([PAY, ("report", {})], "Done.")

    async def twice():
        async with MCPAdapter(mcp_server(shop)) as adapter:
            tools = await adapter.list_tools()
            for _ in range(2):
                await build(script, tools).ainvoke(GO)

    asyncio.run(twice())
    assert_mcp_tools_were_guarded(script, store, shop)


def test_a_hand_off_to_another_agent_of_the_graph_is_played_forward(resumed, tools, shop):
    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hands off."""
        said = [*runtime.state["messages"], ToolMessage("Over.", tool_call_id=runtime.tool_call_id)]
        return Command(goto="mailer", update={"messages": said}, graph=Command.PARENT)

    def team(last):
        foil, script = Counterfoil(resumed()), Script([PAY], [("transfer", {})], [MAIL], last)
        graph = StateGraph(MessagesState)
        graph.add_node("payer", create_agent(Scripted(ask=script), [tools[0], transfer], middleware=[foil]))
        graph.add_node("mailer", create_agent(Scripted(ask=script), [tools[1]], middleware=[foil]))
        return graph.add_edge(START, "payer").compile()

    with pytest.raises(Stop):
        team(stop).invoke(GO)
    said = [message.text for message in team("Done.").invoke(GO)["messages"] if message.text]
    assert (said, shop.effects) == (
        ["Go.", "paid 5", "Over.", "mailed ann", "Done."],
        ["mailed ann", "paid 5"],
    )


def test_words_that_are_redacted_on_their_way_to_the_model_stay_so_in_later_turns(resumed, tools):
    @middleware.wrap_model_call
    def redact(request, handler):
        said = [
            each.model_copy(update={"content": each.text.replace("4242", "#")}) for each in request.messages
        ]
        return handler(request.override(messages=said))

    script = Script([("recall", {"search": "My card"})], "Done.")
    agent = create_agent(Scripted(ask=script), tools, middleware=[redact, Counterfoil(resumed())])
    for words in ("My card is 4242.", "Thanks."):
        agent.invoke({"messages": [("user", words)]})
    assert prompts_in(script.requests[-1]) == ["My card is #.", "Thanks."]
    assert "4242" not in str(script.requests)


def test_an_agent_that_a_guardrail_runs_is_no_turn_of_the_conversation(store):
    foil, script = Counterfoil(store), Script("Sacramento.")
    checker = create_agent(Scripted(ask=Script("Harmless.")), middleware=[foil])

    @middleware.before_agent
    def check(state, runtime):
        checker.invoke({"messages": [("user", f"Check: {state['messages'][-1].text}")]})

    create_agent(Scripted(ask=script), middleware=[check, foil]).invoke(GO, THREAD)
    assert [message["content"] for message in store.session("chat").view()] == ["Go.", "Sacramento."]
