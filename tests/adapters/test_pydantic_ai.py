"""What is Pydantic AI's own."""

import asyncio
import threading
from contextlib import suppress

import pytest
from anthropic import AsyncAnthropic
from fastmcp import Client
from pydantic_ai import (
    Agent,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    Tool,
    ToolApproved,
    ToolReturn,
    UnexpectedModelBehavior,
)
from pydantic_ai.capabilities import AbstractCapability, Capability, ProcessHistory
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from counterfoil import Policy
from counterfoil.adapters.pydantic_ai import Counterfoil
from tests.support.chat import user
from tests.support.frameworks.doubles import (
    LARGE,
    PNG,
    Receipt,
    Script,
    Stop,
    assert_mcp_tools_were_guarded,
    mcp_server,
    stop,
)
from tests.support.frameworks.kills import MAIL, PAY, SHIP
from tests.support.frameworks.on_pydantic_ai import scripted
from tests.support.providers import Provider, thinking_after

MAY_PAUSE = [str, DeferredToolRequests]


@pytest.fixture
def run(resumed):
    def ran(script, tools=(), prompt="Go.", *, options=None, capabilities=(), **settings):
        agent = Agent(
            scripted(script), tools=tools, capabilities=[Counterfoil(resumed()), *capabilities], **settings
        )
        return asyncio.run(agent.run(prompt, **options or {}))

    return ran


def results_of(result):
    parts = [part for message in result.all_messages() for part in message.parts]
    return [(part.outcome, part.content, part.metadata) for part in parts if part.part_kind == "tool-return"]


def test_a_retry_that_a_tool_asks_for_runs_and_replays_as_a_retry(run, store):
    tries = []

    def book(seat: int) -> dict:
        tries.append(seat)
        if len(tries) == 1:
            raise ModelRetry("Try once more.")
        return {"seat": seat}

    first, second = (run(Script(*[[("book", {"seat": 1})]] * 2, last), [book]) for last in ("Done.", stop))
    assert (
        results_of(first)
        == results_of(second)
        == [("retried", "Try once more.", None), ("success", {"seat": 1}, None)]
    )
    assert (tries, [call.status for call in store.calls()]) == ([1, 1], ["failed", "completed"])


def test_a_tools_timeout_leaves_a_write_unknown(run):
    async def hang() -> str:
        await asyncio.Event().wait()

    run(script := Script([("hang", {})], "Done."), [Tool(hang, timeout=0.01)])
    assert "is unknown" in script.results[0]


def test_a_send_that_times_out_and_then_succeeds_gives_its_retry_the_late_result(run):
    sent, may_end = [], threading.Event()

    def send() -> str:
        sent.append(1)
        assert may_end.wait(60)
        return "receipt 7"

    script = Script([("send", {})], lambda _: may_end.set() or [("send", {})], "Done.")
    run(script, [Tool(send, timeout=3)])
    told, retried = script.results
    assert ("is unknown" in told, retried.endswith("receipt 7"), sent) == (True, True, [1])


def test_structured_output_survives_a_replay_and_a_bad_one_is_asked_for_again(run, shop, resumed):
    def answer(total):
        script = Script([PAY], stop if total is None else [("final_result", {"total": total})])
        return run(script, shop.tools, output_type=Receipt, retries=0).output

    with pytest.raises(UnexpectedModelBehavior):
        answer("many")
    assert answer(5) == answer(None) == Receipt(total=5)
    assert (shop.effects, resumed().pending()) == (["paid 5"], [])


def test_images_files_and_metadata_survive_a_stub_and_a_replay(run):
    picture, paper = (
        BinaryContent(PNG, media_type="image/png"),
        BinaryContent(b"%PDF\xff", media_type="application/pdf"),
    )

    def look():
        return ToolReturn([LARGE, picture, paper], content=["And this:", picture], metadata={"camera": 2})

    def script(request, tools):
        return Script([("look", {})] if len(request) == 1 else "Done.")(request[:1], tools)

    first, second = run(script, [look], ["See.", picture]), run(Script(stop), [look], ["See.", picture])
    ((_, (stub, *files), metadata),) = results_of(second)
    assert ("cf_" in stub, [file.data for file in files], metadata) == (
        True,
        [PNG, paper.data],
        {"camera": 2},
    )
    assert results_of(first)[0][1][0] == stub


def test_overridden_arguments_are_what_runs_and_what_is_recorded(run, shop, store):
    tools, script = [Tool(shop.tools[0], requires_approval=True)], Script([PAY], "Done.")
    paused = run(script, tools, output_type=MAY_PAUSE)
    approvals = {paused.output.approvals[0].tool_call_id: ToolApproved(override_args={"amount": 3})}
    options = {
        "message_history": paused.all_messages(),
        "deferred_tool_results": DeferredToolResults(approvals=approvals),
    }
    run(script, tools, None, options=options, output_type=MAY_PAUSE)
    assert (shop.effects, [call.arguments for call in store.calls()]) == (["paid 3"], [{"amount": 3}])


def test_a_deferred_calls_result_is_recorded_stubbed_and_replayed(run, shop, store):
    def order() -> str:
        raise CallDeferred

    tools, script = [*shop.tools, order], Script([PAY, ("order", {})], "Done.")
    paused = run(script, tools, output_type=MAY_PAUSE)
    assert [call.tool for call in store.calls(status="suspended")] == ["order"]
    results = DeferredToolResults(calls={paused.output.calls[0].tool_call_id: LARGE})
    options = {"message_history": paused.all_messages(), "deferred_tool_results": results}
    run(script, tools, None, options=options, output_type=MAY_PAUSE)
    assert "cf_" in script.results[1] and len(script.results[1]) <= 4_000
    assert (run(Script(stop), tools, output_type=MAY_PAUSE).output, shop.effects) == ("Done.", ["paid 5"])


def test_a_tool_that_deferred_its_call_does_not_start_its_work_again(run):
    jobs = []

    def order() -> str:
        jobs.append("started")
        raise CallDeferred({"job": len(jobs)})

    first, second = (run(Script([("order", {})]), [order], output_type=MAY_PAUSE).output for _ in range(2))
    assert (jobs, list(second.metadata.values()), second.calls) == (["started"], [{"job": 1}], first.calls)


def test_a_history_that_a_processor_trimmed_is_not_put_back(run, shop):
    plan, sizes = iter([[PAY], [MAIL], [PAY], "Done."]), []

    def ask(request, tools):
        sizes.append(len(request))
        return Script(next(plan))(request[:1], tools)

    trim = ProcessHistory(lambda history: [history[0], *history[1:][-2:]])
    run(ask, shop.tools, capabilities=[trim])
    run(Script(stop), shop.tools, capabilities=[trim])
    assert (sizes, len(shop.effects)) == ([1, 3, 3, 3], 3)


def test_a_resumed_run_sends_what_an_unbroken_run_would_have(resumed, shop):
    def sent(plan):
        def ask(request, tools):  # the framework's notes on what it has loaded are not the user's words
            return Script(*plan)([user("Go."), *(m for m in request if m["role"] != "user")], tools)

        model, requests = scripted(ask), []

        async def watched(history, info):
            parts = [(part.part_kind, getattr(part, "content", None)) for m in history for part in m.parts]
            requests.append((parts, info.instructions, sorted(tool.name for tool in info.function_tools)))
            return await respond(history, info)

        respond, model.function = model.function, watched
        shipping = Capability(id="shipping", description="Ships.", tools=shop.tools[2:], defer_loading=True)
        capabilities = [shipping, Counterfoil(resumed())]
        agent = Agent(
            model,
            tools=shop.tools[:2],
            system_prompt="Hello.",
            instructions="Be brief.",
            capabilities=capabilities,
        )
        with suppress(Stop):
            asyncio.run(agent.run("Go."))
        return requests[-1]

    plan = [PAY], [("load_capability", {"id": "shipping"})], [SHIP]
    assert sent([*plan, stop]) == sent([*plan, "Done."])
    assert shop.effects == ["paid 5", "shipped 1"]


def test_tools_from_an_mcp_server_are_guarded(run, shop, store):
    script = Script([PAY, ("report", {})], "Done.")
    for _ in range(2):
        run(script, toolsets=[MCPToolset(Client(mcp_server(shop)))])
    assert_mcp_tools_were_guarded(script, store, shop)


@pytest.mark.parametrize("thinking", ["keep", "drop"])
def test_claude_is_never_sent_a_stale_signature(resumed, thinking):
    def read_page() -> str:
        return "word " * 3_000

    def script(_, messages):
        is_asked = messages[-1]["content"][0]["type"] == "text"
        call = {"type": "tool_use", "id": f"toolu_{len(messages)}", "name": "read_page", "input": {}}
        return [thinking_after(messages), call if is_asked else {"type": "text", "text": "Done."}]

    async def talk(provider):
        client = AsyncAnthropic(base_url=provider.url, api_key="dummy", max_retries=0, timeout=60)
        model = AnthropicModel("claude-haiku-4-5", provider=AnthropicProvider(anthropic_client=client))
        agent, history = Agent(model, tools=[read_page], model_settings={"max_tokens": 2_000}), []
        for turn in range(12):
            foil = Counterfoil(resumed(policy=Policy(thinking=thinking)))
            history = (
                await agent.run(f"Turn {turn}.", message_history=history, capabilities=[foil])
            ).all_messages()

    with Provider(script) as provider:
        asyncio.run(talk(provider))
    assert ("cf_" in str(provider.requests[-1])) == (thinking == "drop")


def test_a_call_whose_result_a_hook_refuses_has_still_happened(run, shop, store):
    class Guardrail(AbstractCapability):
        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            raise PermissionError

    with pytest.raises(PermissionError):
        run(Script([PAY]), shop.tools, capabilities=[Guardrail()])
    run(script := Script(None, "Done."), shop.tools, capabilities=[Guardrail()])
    assert ("withheld" in script.results[0], shop.effects) == (True, ["paid 5"])
    assert [call.status for call in store.calls()] == ["completed"]


def test_a_late_result_does_not_get_past_a_hook(run, store):
    class Guardrail(AbstractCapability):
        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            return "[redacted]"

    def pay(amount: int) -> str:
        raise TimeoutError

    run(Script([PAY], "Done."), [pay], capabilities=[Guardrail()])
    store.resolve(store.calls()[0].key, happened=True, result="card 4242")
    run(script := Script("Fine."), [pay], "More.", capabilities=[Guardrail()])
    assert "It is now completed" in str(script.requests) and "card 4242" not in str(script.requests)
