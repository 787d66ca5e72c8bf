"""What every adapter does around a tool."""

import asyncio
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

import counterfoil
from counterfoil import Policy
from tests.support.chat import results_in, says
from tests.support.crashes import die
from tests.support.frameworks import FRAMEWORKS, PAUSED, calls, steps
from tests.support.frameworks.doubles import PNG_URL, Stop, stop
from tests.support.frameworks.kills import MAIL, PAY, after_the_effect, killed

PAYS = steps([PAY], "Done.")
by_hand_too = pytest.mark.parametrize("framework", FRAMEWORKS)


@pytest.fixture(params=["openai-agents", "langgraph", "pydantic-ai"])
def framework(request):
    """A graph that is built by hand guards its tools with the same code as `create_agent`."""
    return request.param


@by_hand_too
def test_a_streamed_run_is_recorded_and_resumes(start, shop):
    killed(lambda: start(steps([PAY], lambda _: die())).run(stream=True))
    agent = start(PAYS)
    assert (agent.run(stream=True), "".join(agent.streamed), shop.effects) == ("Done.", "Done.", ["paid 5"])
    again = start(PAYS)
    assert (again.run(stream=True), "".join(again.streamed), again.requests) == ("Done.", "Done.", [])


@by_hand_too
def test_a_streamed_answer_ends_its_turn(start, shop):
    agent = start(PAYS)
    assert [agent.run(stream=True), agent.run(stream=True), shop.effects] == [
        "Done.",
        "Done.",
        ["paid 5"] * 2,
    ]


@by_hand_too
def test_sync_and_async_tools_run_together_and_know_their_keys(start, store):
    both_running = threading.Barrier(2, timeout=60)

    def blocking() -> str:
        both_running.wait()
        return counterfoil.current_call().key

    async def awaiting() -> str:
        await asyncio.to_thread(both_running.wait)
        return counterfoil.current_call().key

    agent = start(steps([("blocking", {}), ("awaiting", {})], "Done."), [blocking, awaiting])
    agent.run()
    keys = {call.tool: call.key for call in store.calls(status="completed")}
    assert results_in(agent.requests[-1]) == [keys["blocking"], keys["awaiting"]]


def test_an_outcome_is_recorded_while_other_tools_fill_the_loops_threads(start, store):
    is_full = threading.Event()

    async def quick() -> str:
        while not is_full.is_set():
            await asyncio.sleep(0.01)
        return "done"

    def slow() -> str:
        is_full.set()
        deadline = time.monotonic() + 60
        while not store.calls(status="completed"):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return "saw it"

    async def with_one_thread():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        await agent.arun()

    agent = start(steps([("quick", {}), ("slow", {})], "Done."), [quick, slow])
    asyncio.run(with_one_thread())
    assert results_in(agent.requests[-1]) == ["done", "saw it"]


def test_a_client_timeout_after_the_effect_is_unknown_and_not_a_failure(start, shop):
    def time_out():
        raise httpx.ReadTimeout("no answer")

    shop.after["pay"] = time_out
    agent = start(steps([PAY], [PAY], "Done."))
    assert agent.run() == "Done."
    told, held = results_in(agent.requests[-1])
    assert ("is unknown: ReadTimeout" in told, held[:8], shop.effects) == (True, "Not run:", ["paid 5"])


def test_a_cancelled_run_leaves_its_call_unknown_and_goes_on(start):
    entered = []

    async def pay(amount: int) -> str:
        entered.append(amount)
        run.cancel()
        await asyncio.Event().wait()

    async def cancelled():
        nonlocal run
        run = asyncio.create_task(agent.arun())
        await asyncio.wait([run])

    agent, run = start(PAYS, [pay]), None
    asyncio.run(cancelled())
    assert (agent.run(), entered) == ("Done.", [5])
    assert "is unknown" in results_in(agent.requests[-1])[0]


def test_a_call_that_is_settled_before_the_model_hears_of_it_is_not_sent_as_unknown(start, shop, store):
    def time_out():
        raise TimeoutError

    def settle(_):
        store.resolve(store.calls(status="unknown")[0].key, happened=True, result="receipt 7")

    shop.after["pay"] = time_out
    agent = start(PAYS, after_tool=settle)
    agent.run()
    assert results_in(agent.requests[-1]) == results_in(agent.session.view())
    assert results_in(agent.requests[-1])[0].endswith("receipt 7")


@pytest.mark.parametrize(("late", "status"), [(lambda: "paid late", "completed"), (lambda: 1 / 0, "failed")])
def test_a_synchronous_tool_that_outlasts_its_cancelled_run_gives_the_next_its_outcome(
    start, framework, store, late, status
):
    entered, may_end = [], threading.Event()

    def pay(amount: int) -> str:
        entered.append(amount)
        assert may_end.wait(60)
        return late()

    async def cancelled():
        run = asyncio.create_task(agent.arun())
        while not entered:
            await asyncio.sleep(0.01)
        run.cancel()
        # Pydantic AI holds a cancellation back until the tool's thread has ended.
        while framework != "pydantic-ai" and not store.calls(status="unknown"):
            await asyncio.sleep(0.01)
        may_end.set()  # and the loop closes

    agent = start(PAYS, [pay])
    asyncio.run(cancelled())
    assert (agent.run(), entered, [call.status for call in store.calls()]) == ("Done.", [5], [status])
    assert ("paid late" if status == "completed" else "division by zero") in results_in(agent.requests[-1])[0]


@by_hand_too
def test_a_failed_write_does_not_run_again_when_the_same_process_resumes(start, shop):
    shop.after["pay"] = lambda: 1 / 0
    agent = start(steps([PAY], stop))
    with pytest.raises((ZeroDivisionError, Stop)):
        agent.run()
    agent.script = PAYS
    assert (agent.run(), shop.effects) == ("Done.", ["paid 5"])


@pytest.mark.parametrize(
    "framework", ["openai-agents", "pydantic-ai"]
)  # LangGraph cannot pause without its history
def test_a_replay_repeats_the_words_of_a_denial(start, tmp_path):
    def build(last, **how):
        return start(steps([MAIL], [PAY], last), needs_approval=("mail",), **how)

    build(stop, saves_in=tmp_path).run()
    with pytest.raises(Stop):
        (first := build(stop, saves_in=tmp_path)).decide(False)
    (second := build("Done.")).run()
    assert second.requests == first.requests[-1:]


def test_arguments_that_validation_converts_still_name_the_same_call(start, shop, store):
    script = steps([("pay", {"amount": "5"})], lambda _: die())
    killed(lambda: start(script).run())
    assert (start(PAYS).run(), shop.effects) == ("Done.", ["paid 5"])
    assert [call.arguments for call in store.calls()] == [{"amount": "5"}]


def test_arguments_that_validation_refuses_run_nothing(start, shop, store):
    agent = start(steps([("pay", {"amount": "lots"})], [PAY], "Done."))
    assert (agent.run(), shop.effects) == ("Done.", ["paid 5"])
    assert [call.arguments for call in store.calls(status="completed")] == [{"amount": 5}]


@pytest.mark.parametrize("framework", ["langgraph", "pydantic-ai"])  # the OpenAI Agents SDK forbids it
def test_replies_that_reuse_an_id_are_each_played_forward_with_their_own_result(start, shop):
    plan = [PAY], [MAIL], [PAY]
    killed(lambda: start(steps(*plan, lambda _: die(), id="call_0")).run())
    agent = start(steps(*plan, "Done.", id="call_0"))
    agent.run()
    assert results_in(agent.requests[-1]) == ["paid 5", "mailed ann", "paid 5"]
    assert shop.effects == ["mailed ann", "paid 5", "paid 5"]


def test_a_tool_declared_idempotent_runs_again_after_a_kill(start, shop):
    declared = {"pay": {"effect": "idempotent"}}
    killed(lambda: start(PAYS, declared=declared, **after_the_effect(shop)).run())
    agent = start(PAYS, declared=declared)
    agent.run()
    assert (results_in(agent.requests[-1]), shop.effects) == (["paid 5"], ["paid 5"] * 2)


def test_a_declared_identity_holds_back_a_reworded_call(start, shop):
    declared = {"pay": {"identity": []}}
    killed(lambda: start(PAYS, declared=declared, **after_the_effect(shop)).run())
    start(steps([PAY], [("pay", {"amount": 6})], "Done."), declared=declared).run()
    assert shop.effects == ["paid 5"]


def test_a_declared_reconcile_settles_the_call(start, shop):
    declared = {"pay": {"reconcile": lambda call: f"the bank has {call.arguments['amount']}"}}
    killed(lambda: start(PAYS, declared=declared, **after_the_effect(shop)).run())
    agent = start(PAYS, declared=declared)
    agent.run()
    assert results_in(agent.requests[-1])[0].endswith("the bank has 5")
    assert shop.effects == ["paid 5"]


def test_the_owners_word_on_an_unknown_call_reaches_the_model_and_stays_in_its_place(start, shop, store):
    def settle(_):
        store.resolve(store.calls(status="unknown")[0].key, happened=True, result="receipt 7")
        return [MAIL]

    killed(lambda: start(PAYS, **after_the_effect(shop)).run())
    agent = start(steps([PAY], settle, [MAIL], "Done."))
    agent.run()
    first, second, third = agent.requests
    assert (second[: len(first)], third[: len(second)]) == (first, second)
    assert second[-1]["role"] == "user" and "receipt 7" in second[-1]["content"]


def test_a_call_that_was_reported_unknown_runs_again_only_if_the_model_asks(start, shop, store):
    killed(lambda: start(PAYS, **after_the_effect(shop)).run())
    killed(lambda: start(steps([PAY], lambda _: die())).run())
    store.resolve(store.calls(status="unknown")[0].key, happened=False)
    agent = start(PAYS)
    assert (agent.run(), shop.effects) == ("Done.", ["paid 5"])
    assert "did not happen" in agent.requests[-1][-1]["content"]


def test_the_model_may_settle_a_call_if_the_policy_allows(start, shop):
    def deny_it(request):
        return [
            ("resolve_call", {"call": re.search(r"call-\w+", request[-1]["content"])[0], "happened": False})
        ]

    policy = Policy(resolve_call=True)
    killed(lambda: start(PAYS, policy=policy, **after_the_effect(shop)).run())
    start(steps([PAY], deny_it, [PAY], "Done."), policy=policy).run()
    assert shop.effects == ["paid 5"] * 2


@by_hand_too
def test_an_approval_that_was_given_is_not_asked_for_again_after_a_kill(start, shop, tmp_path):
    def build(last):
        return start(steps([MAIL], last), needs_approval=("mail",), saves_in=tmp_path)

    assert build("Done.").run() == PAUSED
    killed(lambda: build(lambda _: die()).decide(True))
    assert (build("Done.").run(), shop.effects) == ("Done.", ["mailed ann"])


@by_hand_too
def test_the_file_tools_edit_once_across_a_kill(start, tmp_path):
    (repo := tmp_path / "repo").mkdir()
    (repo / "list.txt").write_text("one\n")
    edit = ("edit_files", {"edits": [{"path": "list.txt", "old": "one", "new": "one\ntwo"}]})
    plan = [edit], [("read_file", {"path": "list.txt"})], [edit]
    options = {"workspace": {"/repo": repo}}
    killed(lambda: start(steps(*plan, lambda _: die()), options=options).run())
    agent = start(steps(*plan, "Done."), options=options)
    assert (agent.run(), (repo / "list.txt").read_text()) == ("Done.", "one\ntwo\n")
    refused, _, edited = results_in(agent.requests[-1])
    assert "read" in refused.lower() and "+two" in edited
    assert {"recall", "read_file", "write_file", "undo_edit"} <= set(agent.offered)


def test_a_resumed_model_is_told_which_files_changed(start, tmp_path):
    (repo := tmp_path / "repo").mkdir()
    (repo / "list.txt").write_text("one\n")
    read, options = [("read_file", {"path": "list.txt"})], {"workspace": {"/repo": repo}}
    killed(lambda: start(steps(read, lambda _: die()), options=options).run())
    (repo / "list.txt").write_text("two\n")
    agent = start(lambda _: says("Done."), options=options)
    agent.run()
    assert "/repo/list.txt (modified)" in agent.requests[-1][-1]["content"]


@pytest.mark.parametrize(
    ("value", "told"),
    [("left\0right \ud83d", "left\0right \ufffd"), ("", ""), (object(), "object")],
    ids=["not-unicode", "empty", "not-json"],
)
def test_an_odd_result_is_completed_and_sent_as_valid_text(start, store, value, told):
    def send():
        return value

    with suppress(Exception):  # the framework may refuse it, or else the script ends
        start(steps([("send", {})]), [send]).run()
    agent = start(steps([("send", {})], "Done."), [send])
    assert (agent.run(), told in results_in(agent.requests[-1])[0]) == ("Done.", True)
    assert [(call.status, call.attempt) for call in store.calls()] == [("completed", 1)]


def test_text_that_is_not_unicode_is_mended_the_first_time_too(start):
    def read() -> str:
        return "half \ud83d"

    agent = start(steps([("read", {})], "Done."), [read])
    agent.run()
    assert results_in(agent.requests[-1]) == ["half \ufffd"]


@pytest.mark.parametrize("framework", ["openai-agents", "pydantic-ai"])  # LangChain parses them in the model
def test_arguments_that_were_cut_off_run_nothing_and_leave_every_request_valid(start, shop):
    agent = start(steps([("pay", '{"amount": 5')], [PAY], "Done."))
    assert (agent.run(), shop.effects) == ("Done.", ["paid 5"])


@by_hand_too
def test_an_agents_own_recall_keeps_its_name(start):
    def recall() -> str:
        return "my own"

    agent = start(steps([("recall", {})], "Done."), [recall])
    agent.run()
    assert (agent.offered, results_in(agent.requests[-1])) == (["recall"], ["my own"])


def test_a_wrong_handle_is_answered_and_does_not_end_the_run(start):
    agent = start(steps([("recall", {"handle": "cf_0000000000000"})], "Done."))
    assert agent.run() == "Done."
    assert "cf_0000000000000" in results_in(agent.requests[-1])[0]


@by_hand_too
def test_old_arguments_are_archived_in_what_is_sent(start):
    def save(text: str) -> str:
        return "saved"

    plan = [[("save", {"text": f"{n} " + "word " * 2_000})] for n in range(25)]
    agent = start(steps(*plan, "Done."), [save], policy=Policy(archive_arguments=True))
    agent.run()
    assert "cf_" in agent.requests[-1][1]["tool_calls"][0]["function"]["arguments"]


def test_an_old_image_is_archived_and_recalled_as_an_image(start):
    def recall_it(request):
        handle = re.search(r"cf_\w+", request[0]["content"])
        return [("recall", {"handle": handle[0]})] if handle else [PAY]

    def script(request):
        is_recalled = any("<image>" in result for result in results_in(request))
        return says("Seen.") if is_recalled or len(request) > 20 else calls(*recall_it(request))

    agent = start(script, policy=Policy(prune_over_tokens=500))
    agent.run(agent.picture(PNG_URL))
    assert agent.requests[0][0]["content"] == "<image>" != agent.requests[-1][0]["content"]
    assert results_in(agent.requests[-1])[-1].endswith("<image>")


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@by_hand_too
def test_a_sub_agent_in_a_tool_has_its_own_session_and_repeats_nothing(start, shop, store, effect):
    def build(**place):
        async def delegate() -> str:
            helper = type(agent)(
                script=steps([PAY], place.get("then", "Paid.")), tools=shop.tools, session=agent.session
            )
            return await helper.arun("Pay it.")

        agent = start(
            steps([("delegate", {})], "Done."), [delegate], declared={"delegate": {"effect": effect}}
        )
        return agent

    killed(lambda: build(then=lambda _: die()).run())
    agent = build()
    assert (agent.run(), shop.effects) == ("Done.", ["paid 5"])
    (told,) = results_in(agent.requests[-1])
    assert told == "Paid." if effect == "idempotent" else "is unknown" in told
    assert [call.session.startswith("run/call-") for call in store.calls() if call.tool == "pay"] == [True]
