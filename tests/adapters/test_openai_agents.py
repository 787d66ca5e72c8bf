"""What is the OpenAI Agents SDK's own."""

import asyncio
import copy
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import agents
import httpx2
import pytest
from agents import Agent, RunConfig, Runner, RunState, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message
from agents.tool_context import ToolContext
from openai import AsyncOpenAI
from openai.types import responses
from openai.types.responses.response_output_item import LocalShellCall

import counterfoil
from counterfoil import CounterfoilError
from counterfoil.adapters.openai_agents import Counterfoil
from tests.support import chat
from tests.support.crashes import die, in_child
from tests.support.frameworks.doubles import (
    LARGE,
    PNG_URL,
    Receipt,
    Script,
    Stop,
    assert_mcp_tools_were_guarded,
    stop,
)
from tests.support.frameworks.kills import MAIL, PAY, killed
from tests.support.frameworks.on_openai_agents import Scripted
from tests.support.neighbours import locked
from tests.support.providers import Provider


@pytest.fixture
def run(resumed):
    return lambda agent, input="Go.", **options: asyncio.run(
        Counterfoil(resumed()).run(agent, input, **options)
    )


@pytest.fixture
def tools(shop):
    return [function_tool(tool) for tool in shop.tools]


def agent_of(script, tools=(), name="agent", **settings):
    return Agent(name=name, model=Scripted(script), tools=list(tools), **settings)


def test_run_sync_resumes(resumed, tools, shop):
    def run_sync(last):
        assert (
            Counterfoil(resumed()).run_sync(agent_of(Script([PAY], last), tools), "Go.").final_output == last
        )

    killed(lambda: run_sync(lambda _: die()))
    assert (in_child(lambda: run_sync("Done.")), shop.effects) == (0, ["paid 5"])


def test_an_agent_is_as_before_outside_a_guarded_run(run, tools, store):
    agent = agent_of(Script([PAY], "Done."), tools)
    run(agent)
    asyncio.run(Runner.run(agent, "Go."))
    assert (asyncio.run(agent.get_all_tools(agents.RunContextWrapper(None))), len(store.calls())) == (
        tools,
        1,
    )


def test_a_copy_of_an_agent_runs_with_its_own_model_and_tools(run, tools, shop):
    run(agent := agent_of(Script("First.")), "One.")
    twin = copy.copy(agent)
    twin.model, twin.tools = Scripted(Script([PAY], "Second.")), tools
    assert (run(twin, "Two.").final_output, shop.effects) == ("Second.", ["paid 5"])


@pytest.mark.parametrize("filter", [None, remove_all_tools])
def test_a_run_that_was_handed_off_resumes_with_the_right_agent(run, tools, shop, filter):
    def triage(last):
        skipped = [] if filter else [None, None]
        mailer = agent_of(script := Script(*skipped, [MAIL], last), tools, name="mailer")
        handing = Script([PAY], [("transfer_to_mailer", {})])
        return script, agent_of(handing, tools, handoffs=[handoff(mailer, input_filter=filter)])

    with pytest.raises(Stop):
        run(triage(stop)[1])
    script, agent = triage("Done.")
    result = run(agent)
    assert (result.final_output, result.last_agent.name, len(script.requests)) == ("Done.", "mailer", 1)
    assert ("paid 5" in script.results, shop.effects) == (not filter, ["mailed ann", "paid 5"])


def delegating(tools, *plan):
    helper = agent_of(Script(*plan), tools, name="helper").as_tool("helper", "Helps.")
    return agent_of(
        Script([("helper", {"input": "Help."})], lambda request: request[-1]["content"]), [helper]
    )


def test_an_agent_used_as_a_tool_goes_on_where_it_was_killed(run, tools, shop):
    killed(lambda: run(delegating(tools, [PAY], lambda _: die())))
    assert run(delegating(tools, [PAY], [MAIL], "Helped.")).final_output == "Helped."
    assert shop.effects == ["mailed ann", "paid 5"]


def test_an_agent_used_as_a_tool_goes_on_in_another_store(run, resumed, tools, shop, tmp_path):
    killed(lambda: run(delegating(tools, [PAY], lambda _: die())))
    resumed().snapshot(tmp_path / "snapshot")
    with counterfoil.open(tmp_path / "elsewhere") as elsewhere:
        foil = Counterfoil(elsewhere.restore(tmp_path / "snapshot", name="moved"))
        result = asyncio.run(foil.run(delegating(tools, [PAY], [MAIL], "Helped."), "Go."))
    assert (result.final_output, shop.effects) == ("Helped.", ["mailed ann", "paid 5"])


def test_an_agent_used_as_a_tool_waits_for_an_approval(run, tools, shop, store):
    tools[1].needs_approval = True
    paused = run(delegating(tools, [PAY], [MAIL])).to_state().to_json()
    assert [call.tool for call in store.calls(status="suspended")] == ["helper"]
    agent = delegating(tools, [PAY], [MAIL], "Helped.")
    state = asyncio.run(RunState.from_json(agent, paused))
    state.approve(*state.get_interruptions())
    assert (run(agent, state).final_output, shop.effects) == ("Helped.", ["mailed ann", "paid 5"])


def test_a_tool_may_pass_its_configuration_to_a_run_of_its_own(run):
    @function_tool
    async def consult(context: ToolContext) -> str:
        return (
            await Runner.run(agent_of(Script("Advice.")), "Well?", run_config=context.run_config)
        ).final_output

    run(agent_of(script := Script([("consult", {})], "Done."), [consult]))
    assert script.results == ["Advice."]


def test_a_message_that_a_guardrail_stopped_is_not_sent_later(run):
    @agents.input_guardrail
    def screen(context, agent, input):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=input == "Forbidden.")

    agent = agent_of(script := Script("Done."), input_guardrails=[screen])
    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        run(agent, "Forbidden.")
    run(agent, "Allowed.")
    assert script.requests[-1] == [chat.user("Allowed.")]


def test_a_rejected_call_is_recorded_as_denied(run, tools, store):
    tools[0].needs_approval = True
    agent = agent_of(Script([PAY], "Done."), tools)
    state = run(agent).to_state()
    state.reject(*state.get_interruptions())
    run(agent, state)
    assert [call.status for call in store.calls()] == ["denied"]


@pytest.mark.parametrize(("amount", "pauses"), [(5, False), (500, True), ("5", True)])
def test_a_tools_own_rule_for_approval_stands(run, shop, amount, pauses):
    async def is_large(context, arguments, id):
        return int(arguments["amount"]) > 100

    agent = agent_of(
        Script([("pay", {"amount": amount})], "Done."),
        [function_tool(shop.tools[0], needs_approval=is_large)],
    )
    assert (
        bool(run(agent).interruptions) == bool(asyncio.run(Runner.run(agent, "Go.")).interruptions) == pauses
    )


def test_structured_output_survives_a_replay_and_a_bad_one_is_asked_for_again(run, tools, shop):
    def agent(last):
        return agent_of(Script([PAY], last), tools, output_type=Receipt)

    with pytest.raises(agents.ModelBehaviorError):
        run(agent("not JSON"))
    assert run(agent('{"total": 5}')).final_output == run(agent(stop)).final_output == Receipt(total=5)
    assert shop.effects == ["paid 5"]


def test_a_tool_with_an_output_schema_can_be_stubbed(run):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    report = function_tool(lambda: {"text": LARGE}, name_override="report", output_json_schema=schema)
    run(agent_of(script := Script([("report", {})], "Done."), [report]))
    assert "cf_" in script.results[0] and len(script.results[0]) <= 4_000


def test_a_tool_with_an_output_schema_can_fail(run):
    schema = {"type": "object", "properties": {}}
    broken = function_tool(lambda: 1 / 0, name_override="broken", output_json_schema=schema)
    scripts = [Script([("broken", {})], "Done.") for _ in range(2)]
    outcomes = []
    for runner, script in zip(
        (run, lambda agent: asyncio.run(Runner.run(agent, "Go."))), scripts, strict=True
    ):
        try:
            outcomes.append(runner(agent_of(script, [broken])).final_output)
        except agents.UserError as error:
            outcomes.append(str(error))
    assert (outcomes[0], scripts[0].results) == (outcomes[1], scripts[1].results)


def test_an_image_survives_a_stub_and_a_replay(run):
    @function_tool
    def look():
        return [agents.ToolOutputText(text=LARGE), agents.ToolOutputImage(image_url=PNG_URL)]

    first, second = Script([("look", {})], stop), Script([("look", {})], "Done.")
    with suppress(Stop):
        run(agent_of(first, [look]))
    run(agent_of(second, [look]))
    assert (
        first.results == second.results and first.results[0].endswith("<image>") and "cf_" in first.results[0]
    )


def test_a_failure_is_told_in_the_tools_own_words(run, store):
    broken = function_tool(lambda: 1 / 0, name_override="broken", failure_error_function=lambda *_: "Sorry.")
    run(agent_of(script := Script([("broken", {})], "Done."), [broken]))
    assert (script.results, [call.status for call in store.calls()]) == (["Sorry."], ["failed"])


def test_the_sdks_timeout_leaves_a_write_unknown(run):
    @function_tool(timeout=0.5)
    async def hang() -> str:
        await asyncio.Event().wait()

    run(agent_of(script := Script([("hang", {})], "Done."), [hang]))
    assert "is unknown" in script.results[0]


def test_what_a_guardrail_withholds_stays_withheld(run, tools):
    @agents.tool_output_guardrail
    def withhold(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("This result was withheld from you.")

    @agents.input_guardrail
    async def screen(context, agent, input):
        verdict = await Runner.run(agent_of(Script("Fine.")), input)
        return agents.GuardrailFunctionOutput(verdict.final_output, tripwire_triggered=False)

    tools[0].tool_output_guardrails = [withhold]
    run(agent_of(script := Script([PAY], "Done."), tools, input_guardrails=[screen]))
    assert script.results == ["This result was withheld from you."]


def test_tools_from_an_mcp_server_are_guarded(resumed, shop, store, tmp_path):
    serve = (
        "from pathlib import Path; from tests.support.frameworks import doubles, kills\n"
        f"doubles.mcp_server(kills.Shop(Path({str(tmp_path)!r}))).run()"
    )
    script = Script([PAY, ("report", {})], "Done.")

    async def twice():
        command = {"command": sys.executable, "args": ["-c", serve]}
        async with MCPServerStdio(command, client_session_timeout_seconds=120) as server:
            for _ in range(2):
                await Counterfoil(resumed()).run(agent_of(script, mcp_servers=[server]), "Go.")

    asyncio.run(twice())
    assert_mcp_tools_were_guarded(script, store, shop)


def test_custom_shell_and_patch_tools_run_once(run, store):
    done = []

    def effect(name, result):
        return lambda *_: done.append(name) or result

    class Editor:
        create_file = update_file = delete_file = staticmethod(effect("patch", "patched"))

    shell_result = agents.ShellResult([agents.ShellCommandOutput(stdout="listed")])
    tools = [
        agents.CustomTool("note", "Notes.", effect("note", "noted")),
        agents.ShellTool(effect("shell", shell_result)),
        agents.ApplyPatchTool(Editor()),
    ]
    asked = [
        responses.ResponseCustomToolCall(type="custom_tool_call", call_id="a", name="note", input="hi"),
        responses.ResponseFunctionShellToolCall(
            type="shell_call", id="s", call_id="b", status="completed", action={"commands": ["ls"]}
        ),
        responses.ResponseApplyPatchToolCall(
            type="apply_patch_call",
            id="p",
            call_id="c",
            status="completed",
            operation={"type": "delete_file", "path": "x"},
        ),
    ]
    first, second = ScriptedModel([asked, Stop()]), ScriptedModel([[assistant_message("Done.")]])
    with pytest.raises(Stop):
        run(Agent(name="agent", model=first, tools=tools))
    run(Agent(name="agent", model=second, tools=tools))
    assert first.last_call.input == second.last_call.input
    assert (sorted(done), len(store.calls(status="completed"))) == (["note", "patch", "shell"], 3)


@pytest.mark.parametrize("name", [None, "gpt-5.4", "gpt-4.1", "vendor/gpt-5"])
def test_the_model_and_its_default_settings_are_the_sdks(run, name):
    model = ScriptedModel([[assistant_message("Done.")]] * 2)

    class Provider(agents.ModelProvider):
        def get_model(self, model_name):
            assert model_name == name
            return model

    config = RunConfig(model_provider=Provider())
    run(Agent(name="agent", model=name), run_config=config)
    asyncio.run(Runner.run(Agent(name="agent", model=name), "Go.", run_config=config))
    assert model.first_call.model_settings == model.last_call.model_settings


@pytest.mark.parametrize("kind", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_the_sdks_real_models_resume(run, tools, shop, kind):
    def script(format, messages):
        if len(messages) > 1:
            text = [{"type": "output_text", "text": "Done.", "annotations": []}]
            said = [
                {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": text}
            ]
            return chat.says("Done.") if format == "openai-chat" else said
        call = {"type": "function_call", "call_id": "a", "name": "pay", "arguments": '{"amount": 5}'}
        thought = {"type": "reasoning", "id": "r", "summary": []}
        return chat.asks(("a", *PAY)) if format == "openai-chat" else [thought, call]

    with Provider(script) as provider:
        for max_turns in (1, 2):
            model = kind("model", AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="dummy"))
            with suppress(agents.MaxTurnsExceeded):
                result = run(
                    Agent(name="agent", tools=tools), run_config=RunConfig(model=model), max_turns=max_turns
                )
    assert (result.final_output, len(provider.requests), shop.effects) == ("Done.", 2, ["paid 5"])


def test_a_local_shell_command_runs_once(run):
    ran = []
    shell = agents.LocalShellTool(lambda request: ran.append(request.data.action.command) or "listed")
    action = {"type": "exec", "command": ["ls"], "env": {}}
    asked = LocalShellCall(type="local_shell_call", id="s", call_id="a", status="completed", action=action)
    first, second = ScriptedModel([[asked], Stop()]), ScriptedModel([[assistant_message("Done.")]])
    with pytest.raises(Stop):
        run(Agent(name="agent", model=first, tools=[shell]))
    run(Agent(name="agent", model=second, tools=[shell]))
    assert (ran, second.last_call.input[-1]["output"]) == ([["ls"]], "listed")
    assert first.last_call.input == second.last_call.input


def test_a_models_refusal_is_raised_and_the_model_is_asked_again(run):
    refusal = assistant_message("")
    refusal.content = [responses.ResponseOutputRefusal(type="refusal", refusal="I will not.")]
    agent = Agent(name="agent", model=ScriptedModel([[refusal], [assistant_message("Done.")]]))
    with pytest.raises(agents.ModelRefusalError):
        run(agent)
    assert (run(agent).final_output, agent.model.last_call.input) == ("Done.", [chat.user("Go.")])


def test_an_agent_whose_tools_cannot_be_guarded_is_refused(run, tools, shop):
    class Unguardable(Agent):
        def __getattribute__(self, name):  # it lists its tools past the adapter, as a sandbox's copy does
            return (
                partial(Agent.get_all_tools, self)
                if name == "get_all_tools"
                else super().__getattribute__(name)
            )

    with pytest.raises(CounterfoilError) as refused:
        run(Unguardable(name="agent", model=Scripted(Script([PAY], "Done.")), tools=tools))
    assert (refused.value.code, shop.effects) == ("unguarded_agent", [])


def test_only_a_model_provider_that_the_user_did_not_give_is_closed(resumed, monkeypatch):
    closed = []

    async def aclose(self):
        closed.append(self)

    async def stream(**options):
        async for _ in foil.run_streamed(agent, "Go.", **options).stream_events():
            pass
        await asyncio.sleep(0)

    def counts():
        for options in ({}, {"run_config": RunConfig()}):
            asyncio.run(foil.run(agent, "Go.", **options))
            asyncio.run(stream(**options))
            foil.run_sync(agent, "Go.", **options)
            assert len(closed) == 3

    monkeypatch.setattr(agents.MultiProvider, "aclose", aclose)
    foil, agent = Counterfoil(resumed()), agent_of(Script("Done."))
    with ThreadPoolExecutor() as pool:  # `run_sync` leaves its thread a loop
        pool.submit(counts).result()


def test_a_history_kept_by_the_provider_is_refused(run):
    with pytest.raises(CounterfoilError, match="previous_response_id"):
        run(agent_of(Script("Done.")), previous_response_id="resp_1")


def test_a_streamed_run_starts_while_the_store_is_locked(store, location):
    async def scenario():
        with locked(location):  # only the loop frees it, so a write on the loop would be refused
            config = RunConfig(group_id="new")
            result = Counterfoil(store).run_streamed(agent_of(Script("Done.")), "Go.", run_config=config)
            await asyncio.sleep(0.05)
        async for _ in result.stream_events():
            pass
        return result.final_output

    assert asyncio.run(scenario()) == "Done."
    assert store.session("new").done


@pytest.mark.parametrize("in_parallel", [True, False])
def test_a_guardrails_own_agent_is_no_turn_of_the_conversation(store, in_parallel):
    foil, checks, answers = Counterfoil(store), Script("Harmless."), Script("Sacramento.")

    @agents.input_guardrail(run_in_parallel=in_parallel)
    async def check(context, agent, given):
        verdict = await foil.run(agent_of(checks, name="guardrail"), given)
        return agents.GuardrailFunctionOutput(verdict.final_output, tripwire_triggered=False)

    support = agent_of(answers, input_guardrails=[check])
    for words in ("Capital?", "Sure?"):
        result = asyncio.run(foil.run(support, words, run_config=RunConfig(group_id="chat")))
        assert result.input_guardrail_results[0].output.output_info == "Harmless."
    assert checks.requests == [[chat.user("Capital?")], [chat.user("Sure?")]]
    said = [message["content"] for message in store.session("chat").view()]
    assert said == ["Capital?", "Sacramento.", "Sure?", "Sacramento."]


def test_the_parallelisation_example_runs_and_replays(resumed):
    async def program(drafts, choice):
        foil, left = Counterfoil(resumed()), iter(drafts)
        translator, picker = Script(lambda _: next(left)), Script(choice)
        runs = await asyncio.gather(*(foil.run(agent_of(translator, name="es"), "Hello.") for _ in range(3)))
        found = [run.final_output for run in runs]
        best = await foil.run(agent_of(picker, name="picker"), f"Pick: {found}")
        return found, best.final_output, translator.requests + picker.requests

    found, best, requests = asyncio.run(program(["Hola.", "Buenas.", "Saludos."], "Hola."))
    assert (sorted(found), [len(request) for request in requests]) == (
        ["Buenas.", "Hola.", "Saludos."],
        [1] * 4,
    )
    assert asyncio.run(program([], stop)) == (found, best, [])


def test_a_reply_that_a_guardrail_blocked_is_not_recalled_or_summarised(store):
    @agents.output_guardrail
    def no_numbers(context, agent, output):
        return agents.GuardrailFunctionOutput(None, "078-05" in output)

    summarized = []
    policy = counterfoil.Policy(
        max_tokens=1_500, summarize=lambda old: summarized.append(old) or "A summary."
    )
    foil = Counterfoil(store.session("run", policy=policy))
    with pytest.raises(agents.OutputGuardrailTripwireTriggered):
        asyncio.run(foil.run(agent_of(Script("It is 078-05-1120."), output_guardrails=[no_numbers]), "Mine?"))
    script = Script([("recall", {"search": "It is 0"})], "Fine. " * 150)
    for turn in range(6):
        asyncio.run(foil.run(agent_of(script), f"Turn {turn}."))
    assert summarized and "078-05" not in str([script.requests, summarized])


def test_a_conversation_that_the_provider_has_yet_to_make_names_its_session(store):
    def provider(request):
        is_list = request.url.path.endswith("/items")
        return httpx2.Response(200, json={"data": [], "has_more": False} if is_list else {"id": "conv_7"})

    async def converse():
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(provider))
        async with AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key="dummy", http_client=http) as client:
            saved = agents.OpenAIConversationsSession(openai_client=client)
            return await Counterfoil(store).run(agent_of(Script("Hello.")), "Go.", session=saved)

    assert asyncio.run(converse()).final_output == "Hello."
    assert [session.name for session in store.sessions()] == ["conv_7"]
