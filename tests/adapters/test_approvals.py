"""Approvals, pauses and recovery, in every framework. Each step is a new start of the program."""

import asyncio

import agents
import pytest
from agents.testing import ScriptedModel, assistant_message
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from openai.types import responses

from counterfoil import Policy, Suspend
from counterfoil.adapters import langgraph
from counterfoil.adapters.openai_agents import Counterfoil
from tests.support.chat import results_in, says
from tests.support.crashes import die, in_child
from tests.support.frameworks import (
    FRAMEWORKS,
    PAUSED,
    calls,
    is_prompt,
    on_langgraph,
    on_openai_agents,
    prompts_in,
    steps,
)
from tests.support.frameworks.kills import MAIL, PAY

POLICY = Policy(tools={"pay": {"approval": True}})


@pytest.fixture(params=["openai-agents", "langgraph", "pydantic-ai"])
def framework(request):
    return request.param


@pytest.fixture(params=["stateless", "saved"])
def saves_in(request, tmp_path):
    return tmp_path if request.param == "saved" else None


def clerk(request):
    """Asks for the payment and a mail, and otherwise repeats the last thing that it was told."""
    if request[-1]["content"] == "Refund me.":
        return calls(PAY, MAIL)
    return says("Not yet." if is_prompt(request[-1]) else f"Told: {told_in(request)}")


def told_in(request):
    if request[-1]["role"] == "user":
        return request[-1]["content"].partition("\n")[2]
    return " | ".join(sorted(results_in(request)))


def pause_of(run, *arguments, **options):
    with pytest.raises(Suspend) as pause:
        run(*arguments, **options)
    [call] = pause.value.calls
    return call


def resume(agent):
    """With no new input."""
    return agent._invoke({"messages": []}) if hasattr(agent, "_invoke") else agent.go_on()


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_run_pauses_for_an_approval_and_is_resumed_without_its_message(start, store, shop, saves_in):
    call = pause_of(start(clerk, policy=POLICY).run, "Refund me.", stream=True)
    assert (call.tool, call.arguments, shop.effects) == (*PAY, ["mailed ann"])
    assert [info.name for info in store.unfinished()] == ["run"]
    waiting = start(pytest.fail, policy=Policy())
    assert pause_of(waiting.run, "Refund me.") == pause_of(resume, start(pytest.fail)) == call

    store.approve(call.key)
    agent = start(clerk)
    assert (agent.go_on() if saves_in else resume(agent)) == "Told: mailed ann | paid 5"
    assert [message["role"] for message in agent.requests[0]] == ["user", "assistant", "tool", "tool"]
    assert shop.effects == ["mailed ann", "paid 5"] and store.unfinished() == []


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(
    ("saves_in", "granted"), [(None, True), ("saved", True), ("saved", False)], indirect=["saves_in"]
)
def test_a_call_still_waits_after_any_news(start, store, shop, granted):
    call = pause_of(start(clerk, policy=POLICY).run, "Refund me.")
    asked = start(clerk)
    assert asked.run("Any news?") == "Not yet."
    assert prompts_in(asked.requests[0]) == ["Refund me.", "Any news?"]
    assert any("waits for a person's approval" in text for text in results_in(asked.requests[0]))
    assert store.calls(status="awaiting_approval") == [call] == [pause_of(resume, start(pytest.fail))]

    store.approve(call.key, granted=granted, note="Too late.")
    agent = start(clerk)
    assert resume(agent).endswith("paid 5" if granted else "Too late.")
    [request] = agent.requests
    assert request[:-2] == asked.requests[0] and call.key in request[-1]["content"]
    assert shop.effects == ["mailed ann", "paid 5"][: 1 + granted] and store.unfinished() == []


def test_a_message_that_comes_after_the_grant_is_answered_after_the_call(start, store, shop):
    store.approve(pause_of(start(clerk, policy=POLICY).run, "Refund me.").key)
    agent = start(clerk)
    agent.run("Any news?", stream=True)
    assert sorted(results_in(agent.requests[0])) == shop.effects == ["mailed ann", "paid 5"]


@pytest.mark.parametrize("saves_in", ["saved"], indirect=True)
def test_a_denial_reaches_the_model_as_the_calls_result(start, store, shop):
    store.approve(
        pause_of(start(clerk, policy=POLICY).run, "Refund me.").key, granted=False, note="Too late."
    )
    assert resume(start(clerk)).endswith("denied it. Too late. | mailed ann")
    assert shop.effects == ["mailed ann"]


@pytest.mark.parametrize("saves_in", [None])
def test_the_first_request_may_be_retried_after_any_news_and_a_grant(start, store, shop):
    call = pause_of(start(clerk, policy=POLICY).run, "Refund me.")
    start(clerk).run("Any news?")
    assert pause_of(start(pytest.fail).run, "Refund me.") == call
    store.approve(call.key)
    assert start(clerk).run("Refund me.") == start(pytest.fail).run("Refund me.") == "Told: paid 5"
    assert shop.effects == ["mailed ann", "paid 5"]


@pytest.mark.parametrize(("saves_in", "happened"), [(None, True), ("saved", False)], indirect=["saves_in"])
def test_a_killed_run_is_found_and_pauses_until_its_unknown_call_is_settled(start, store, shop, happened):
    script = steps([MAIL], [PAY], lambda request: f"Told: {told_in(request)}")

    def killed():
        shop.after["pay"] = die
        start(script, policy=Policy(on_unknown="pause")).run("Refund me.")

    assert in_child(killed) < 0
    assert [info.name for info in store.unfinished()] == ["run"]
    call = pause_of(resume, start(pytest.fail))
    assert call.status == "unknown"

    store.resolve(call.key, happened=happened, result="paid 5" if happened else None)
    agent = start(script)
    assert resume(agent).endswith("mailed ann | paid 5") and "unknown" not in str(agent.requests)
    assert shop.effects.count("paid 5") == (1 if happened else 2) and store.unfinished() == []


@pytest.mark.parametrize("saves_in", ["saved"], indirect=True)
def test_a_kill_in_the_approved_call_leaves_it_unknown_and_the_model_is_told(start, store, shop):
    call = pause_of(start(clerk, policy=POLICY).run, "Refund me.")
    start(clerk).run("Any news?")
    store.approve(call.key)

    def killed():
        shop.after["pay"] = die
        resume(start(clerk))

    assert in_child(killed) < 0
    assert "is unknown" in resume(start(clerk)) and shop.effects == ["mailed ann", "paid 5"]
    assert [each.key for each in store.calls(status="unknown")] == [call.key]


@pytest.mark.sqlite
def test_an_outage_of_the_model_loses_neither_the_news_of_a_granted_call_nor_the_talk(
    start, store, shop, saves_in
):
    def outage(request):
        raise ConnectionError

    call = pause_of(start(clerk, policy=POLICY).run, "Refund me.")
    start(clerk).run("Any news?")
    store.approve(call.key)
    with pytest.raises(ConnectionError):
        resume(start(outage))
    assert [info.name for info in store.unfinished(waiting=False)] == ["run"]
    agent = start(clerk, instructions="As deployed since.")
    assert resume(agent) == "Told: paid 5" and prompts_in(agent.requests[0]) == ["Refund me.", "Any news?"]
    assert shop.effects == ["mailed ann", "paid 5"] and store.unfinished() == []


@pytest.mark.sqlite
@pytest.mark.parametrize("saves_in", [None])
def test_a_run_that_is_resumed_with_no_news_does_not_ask_the_model(start, store, shop):
    call = pause_of(start(clerk, policy=POLICY).run, "Refund me.")
    start(clerk).run("Any news?")
    store.approve(call.key)
    without_it = start(pytest.fail, tools=[each for each in shop.tools if each.__name__ != "pay"])
    assert pause_of(resume, without_it).status == "approved"
    with store.session("run").begin(*PAY, id=call.key) as elsewhere:
        assert pause_of(resume, start(pytest.fail)).status == "running"
        elsewhere.complete("paid there")
    assert resume(start(clerk)) == "Told: paid there"


@pytest.mark.sqlite
@pytest.mark.parametrize("framework", ["langgraph"])
@pytest.mark.parametrize("saves_in", ["saved"], indirect=True)
@pytest.mark.parametrize("approved", [True, False])
def test_langchains_own_review_has_the_last_word_on_a_granted_call(start, store, shop, approved):
    def program():
        return start(steps([PAY], told_in), policy=POLICY, needs_approval=["pay"])

    assert program().run() == PAUSED
    store.approve(pause_of(program().decide, True).key)
    assert resume(program()) == PAUSED
    assert ("paid 5" if approved else "rejected") in program().decide(approved)
    assert (
        shop.effects == ["paid 5"] * approved and store.unfinished() == store.calls(status="approved") == []
    )


THREAD = {"configurable": {"thread_id": "t"}}


@pytest.mark.sqlite
@pytest.mark.parametrize("is_direct", [False, True])
@pytest.mark.parametrize("again", [None, {"messages": []}])
def test_in_a_graph_neither_a_retry_nor_a_direct_tool_makes_an_answer_of_a_pause(
    store, shop, is_direct, again
):
    graph = create_agent(
        on_langgraph.Scripted(ask=lambda request, _: steps([MAIL, PAY], told_in)(request)),
        [tool(each, description="A tool.", return_direct=is_direct) for each in shop.tools],
        middleware=[ModelRetryMiddleware(initial_delay=0), langgraph.Counterfoil(store, policy=POLICY)],
        checkpointer=InMemorySaver(),
    )

    def invoke(given):
        return asyncio.run(graph.ainvoke(given, THREAD)) if again else graph.invoke(given, THREAD)

    call = pause_of(invoke, {"messages": [("user", "Go.")]})
    assert pause_of(invoke, again) == call and shop.effects == ["mailed ann"]
    store.approve(call.key)
    assert invoke(again)["messages"][-1].text.endswith("paid 5")
    assert shop.effects == ["mailed ann", "paid 5"] and store.unfinished() == []


@pytest.mark.sqlite
@pytest.mark.parametrize("user_writes", [False, True])
def test_a_sub_agent_of_deepagents_waits_for_its_approval(store, shop, user_writes):
    def script(request, _):
        if prompts_in(request)[-1] == "Sub.":
            return steps([PAY], told_in)(request)
        task = ("task", {"description": "Sub.", "subagent_type": "general-purpose"})
        return calls(task) if request[-1]["content"] == "Refund me." else clerk(request)

    graph = create_deep_agent(
        on_langgraph.Scripted(ask=script),
        [tool(each, description="A tool.") for each in shop.tools],
        middleware=[langgraph.Counterfoil(store, policy=POLICY)],
        checkpointer=InMemorySaver(),
    )

    def invoke(*said):
        return graph.invoke({"messages": list(said)}, THREAD)["messages"][-1].text

    call = pause_of(invoke, "Refund me.")
    assert call.session.startswith("t/") and (not user_writes or invoke("Any news?") == "Not yet.")
    assert pause_of(invoke) == call and shop.effects == []
    store.approve(call.key)
    assert invoke() == "Told: paid 5" and shop.effects == ["paid 5"] and store.unfinished() == []


@pytest.mark.sqlite
@pytest.mark.parametrize("user_writes", [False, True])
def test_the_sdks_custom_shell_and_patch_tools_wait_too(store, user_writes):
    def effect(name):
        return lambda *_: done.append(name) or f"{name} done"

    class Editor:
        create_file = update_file = delete_file = staticmethod(effect("patch"))

    def run(input, *replies):
        agent = agents.Agent(name="agent", model=ScriptedModel(list(replies)), tools=tools)
        asyncio.run(Counterfoil(session).run(agent, input))
        return str(agent.model.last_call.input)

    done, session = [], store.session("run", policy=Policy(tools={"*": {"approval": True}}))
    tools = [
        agents.CustomTool("note", "Notes.", effect("note")),
        agents.ShellTool(effect("shell")),
        agents.ApplyPatchTool(Editor()),
    ]
    deletion, whole = {"type": "delete_file", "path": "x"}, {"id": "i", "status": "completed"}
    asked = [
        responses.ResponseCustomToolCall(type="custom_tool_call", call_id="a", name="note", input="hi"),
        responses.ResponseFunctionShellToolCall(
            type="shell_call", call_id="b", action={"commands": ["ls"]}, **whole
        ),
        responses.ResponseApplyPatchToolCall(
            type="apply_patch_call", call_id="c", operation=deletion, **whole
        ),
    ]
    with pytest.raises(Suspend) as pause:
        run("Go.", asked)
    if user_writes:
        run("Any news?", [assistant_message("Not yet.")])
    assert done == [] and deletion in [call.arguments for call in pause.value.calls]
    for call in pause.value.calls:
        store.approve(call.key)
    told = run([], [assistant_message("Done.")])
    assert sorted(done) == ["note", "patch", "shell"] and all(f"{name} done" in told for name in done)


@pytest.mark.parametrize("framework", ["openai-agents", "pydantic-ai"])
@pytest.mark.parametrize("saves_in", ["saved"], indirect=True)
def test_a_grant_is_not_put_to_the_frameworks_own_approval_twice(start, store, shop):
    def program():
        return start(steps([PAY], told_in), policy=POLICY, needs_approval=["pay"])

    assert program().run() == PAUSED
    store.approve(pause_of(program().decide, True).key)
    assert resume(program()) == "paid 5" and shop.effects == ["paid 5"]


@pytest.mark.parametrize("saves_in", [None])
def test_a_file_tool_waits_and_then_runs(start, store, tmp_path):
    (root := tmp_path / "repo").mkdir()
    script = steps([("write_file", {"path": "new", "content": "text"})], "Written.")
    how = {"policy": Policy(tools={"*_file": {"approval": True}}), "options": {"workspace": {"/repo": root}}}
    call = pause_of(start(script, **how).run)
    start(clerk, **how).run("Any news?")
    store.approve(call.key)
    assert not any(root.iterdir())
    resume(start(clerk, **how))
    assert (root / "new").read_text() == "text"


def test_in_the_sdk_a_refused_errand_is_denied_and_a_placeholder_is_never_the_answer(store, shop):
    @agents.tool_input_guardrail
    def frozen(data):
        output = agents.ToolGuardrailFunctionOutput
        return output.reject_content("Frozen.") if store.calls(status="approved") else output.allow()

    def run(name, input, **settings):
        pay = agents.function_tool(shop.tools[0], tool_input_guardrails=[frozen] * (not settings))
        model = on_openai_agents.Scripted(lambda request, _: steps([PAY], told_in)(request))
        agent = agents.Agent(name="agent", model=model, tools=[pay], **settings)
        saved = sessions.setdefault(name, agents.SQLiteSession(name))
        return asyncio.run(Counterfoil(store, policy=POLICY).run(agent, input, session=saved)).final_output

    sessions = {}
    store.approve(pause_of(run, "refused", "Pay.").key)
    assert run("refused", []).endswith("Frozen.") and shop.effects == []

    store.approve(pause_of(run, "direct", "Pay.", tool_use_behavior="stop_on_first_tool").key)
    assert run("direct", [], tool_use_behavior="stop_on_first_tool") == "paid 5"
    assert store.unfinished() == []
    for saved in sessions.values():
        saved.close()


def test_an_agent_that_is_a_tool_of_the_sdk_pauses_its_caller(store, shop):
    def agent(name, plan, tools):
        model = on_openai_agents.Scripted(lambda request, _: steps(plan, told_in)(request))
        return agents.Agent(name=name, model=model, tools=tools)

    def run(input):
        inner = agent("inner", [PAY], [agents.function_tool(shop.tools[0])]).as_tool("delegate", "Delegate.")
        outer = agent("outer", [("delegate", {"input": "Pay."})], [inner])
        return asyncio.run(Counterfoil(store.session("run", policy=POLICY)).run(outer, input)).final_output

    store.approve(pause_of(run, "Go.").key)
    assert run([]) == "paid 5" and shop.effects == ["paid 5"]


@pytest.mark.parametrize(("saves_in", "user_writes"), [(None, False), ("saved", True)], indirect=["saves_in"])
def test_a_sub_agents_approval_pauses_its_parent(start, store, shop, user_writes):
    def program():
        async def delegate() -> str:
            helper = type(outer)(script=steps([PAY], told_in), tools=shop.tools, session=outer.session)
            return await helper.arun("Pay.")

        def script(request):
            return calls(("delegate", {})) if request[-1]["content"] == "Refund me." else clerk(request)

        outer = start(script, tools=[delegate], policy=POLICY)
        return outer

    call = pause_of(program().run, "Refund me.")
    assert call.tool == "pay" and call.session.startswith("run/")
    if user_writes:
        assert program().run("Any news?") == "Not yet."
    store.approve(call.key)
    agent = program()
    agent.run("Well?")
    assert "paid 5" in str(agent.requests) and shop.effects == ["paid 5"]


@pytest.mark.parametrize("user_writes", [False, True])
def test_a_call_behind_a_hand_off_runs_there_and_through_its_guardrail(store, shop, saves_in, user_writes):
    @agents.tool_output_guardrail
    def masking(data):
        is_secret = "paid" in str(data.output)
        allow, reject = (
            agents.ToolGuardrailFunctionOutput.allow,
            agents.ToolGuardrailFunctionOutput.reject_content,
        )
        return reject("Masked.") if is_secret else allow()

    def run(input):
        def model(name, script):
            def ask(request, tools):
                seen.append((name, tools, request))
                return script(request)

            return on_openai_agents.Scripted(ask)

        def triage(request):
            return (
                calls(("transfer_to_refunds", {}))
                if request[-1]["content"] == "Refund me."
                else clerk(request)
            )

        def refunds(request):
            return calls(PAY) if len(results_in(request)) == 1 else says(results_in(request)[-1])

        pay = agents.function_tool(shop.tools[0], tool_output_guardrails=[masking])
        second = agents.Agent(name="refunds", model=model("refunds", refunds), tools=[pay])
        first = agents.Agent(name="triage", model=model("triage", triage), handoffs=[second])
        saved = saves_in and agents.SQLiteSession("chat", saves_in / "sdk.db")
        try:
            return asyncio.run(
                Counterfoil(store.session("run", policy=POLICY)).run(first, input, session=saved)
            )
        finally:
            if saved:
                saved.close()

    seen = []
    call = pause_of(run, "Refund me.")
    if user_writes:
        run("Any news?")
    store.approve(call.key)
    ended = run([])
    assert ended.final_output.endswith("Masked.") and shop.effects == ["paid 5"]
    assert ended.last_agent.name == ("triage" if user_writes else "refunds")
    assert "paid 5" not in str(seen) and not any(
        name == "triage" and "pay" in tools for name, tools, _ in seen
    )
