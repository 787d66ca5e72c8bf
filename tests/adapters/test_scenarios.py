"""The same promises on every framework, with and without a history of the framework's own."""

import re

import pytest

from tests.support.chat import results_in
from tests.support.crashes import die, in_child
from tests.support.frameworks import PAUSED, prompts_in, steps
from tests.support.frameworks.kills import (
    MAIL,
    PAY,
    SCRIPTS,
    after_the_effect,
    after_the_outcome,
    killed,
    within_a_batch,
)


@pytest.fixture(params=["alone", "beside-its-history"])
def saves_in(request, tmp_path):
    return None if request.param == "alone" else tmp_path


@pytest.fixture
def kill(start, shop):
    return lambda place: killed(lambda: start(SCRIPTS[place], **place(shop)).run())


def assert_records_agree(agent):
    def outline(messages):
        return [(message["role"], message["content"] or None) for message in messages]

    view = outline(agent.session.view())
    assert view == [*outline(agent.requests[-1]), ("assistant", "Done.")]
    assert not agent.saves_in or outline(agent.history()) == view


def test_killed_after_the_outcome_the_result_replays(kill, start, shop):
    kill(after_the_outcome)
    agent = start(SCRIPTS[after_the_outcome])
    assert agent.run() == "Done."
    (request,) = agent.requests
    assert (prompts_in(request), results_in(request), shop.effects) == (["Go."], ["paid 5"], ["paid 5"])
    assert_records_agree(agent)


def test_killed_after_the_effect_it_is_unknown_and_an_identical_call_is_held_back(kill, start, shop, store):
    kill(after_the_effect)
    agent = start(steps([PAY], [PAY], "Done."))
    assert agent.run() == "Done."
    told, held = results_in(agent.requests[-1])
    assert "outcome of this call to pay is unknown" in told
    assert held.startswith("Not run: an identical call")
    assert (prompts_in(agent.requests[-1]), shop.effects) == (["Go."], ["paid 5"])
    assert [call.tool for call in store.calls(status="unknown")] == ["pay"]
    assert_records_agree(agent)


def test_killed_in_a_batch_finished_calls_keep_their_results_and_the_rest_run(kill, start, shop):
    kill(within_a_batch)
    assert shop.effects == ["mailed ann", "paid 5"]
    agent = start(SCRIPTS[within_a_batch])
    assert agent.run() == "Done."
    paid, mailed, shipped = results_in(agent.requests[-1])
    assert (paid, "is unknown" in mailed, shipped) == ("paid 5", True, "shipped 1")
    assert shop.effects == ["mailed ann", "paid 5", "shipped 1"]
    assert_records_agree(agent)


def test_killed_while_the_model_thinks_the_message_is_not_added_twice(start, shop):
    for plan in (
        [lambda _: die()],
        [lambda _: die()],
        [[PAY], lambda _: die()],
        [[PAY], [MAIL], lambda _: die()],
    ):
        killed(lambda plan=plan: start(steps(*plan)).run())
    agent = start(steps([PAY], [MAIL], "Done."))
    assert agent.run() == "Done."
    assert (len(agent.requests), shop.effects) == (1, ["mailed ann", "paid 5"])
    assert prompts_in(agent.requests[0]) == ["Go."]
    assert_records_agree(agent)


@pytest.mark.parametrize("saves_in", [None])
@pytest.mark.parametrize("approved", [True, False], ids=["approved", "rejected"])
def test_paused_beside_a_payment_and_resumed_in_a_new_process_it_pays_once(start, shop, tmp_path, approved):
    def build():
        return start(steps([PAY, MAIL], "Done."), needs_approval=("mail",), saves_in=tmp_path)

    def pause():
        assert build().run() == PAUSED

    assert in_child(pause) == 0
    assert shop.effects == ["paid 5"]
    agent = build()
    assert agent.decide(approved) == "Done."
    assert shop.effects == ["mailed ann"] * approved + ["paid 5"]
    assert "paid 5" in results_in(agent.requests[-1])
    assert agent.session.done


def test_a_megabyte_is_stubbed_and_the_model_finds_a_line_in_it(start):
    lines = [f"{n:05} INFO request served in the usual time, as ever" for n in range(20_000)]
    lines[13_006] = "ERROR disk sdb7 is full"

    def read_log() -> str:
        return "\n".join(lines)

    def search(request):
        return [("recall", {"handle": re.search(r"cf_\w+", request[-1]["content"])[0], "search": "sdb"})]

    agent = start(steps([("read_log", {})], search, "Done."), [read_log])
    assert agent.run() == "Done."
    stub, found = results_in(agent.requests[-1])
    assert (len(read_log()) > 1_000_000, len(stub) <= 4_000) == (True, True)
    assert "13007" in found.replace(",", "") and "disk sdb7 is full" in found
    assert_records_agree(agent)


@pytest.mark.parametrize("framework", ["openai-agents", "langgraph", "pydantic-ai"])
@pytest.mark.parametrize("saves_in", [None])
def test_two_hundred_steps_are_pruned_and_every_request_is_valid(start):
    def read_page(number: int) -> str:
        return f"page {number}\n" + "word " * 400

    agent = start(steps(*([("read_page", {"number": n})] for n in range(200)), "Done."), [read_page])
    assert agent.run() == "Done."  # the scripted model refuses a request that a provider would refuse
    results = results_in(agent.requests[-1])
    assert (len(agent.requests), len(results), results[-1]) == (201, 200, read_page(199))
    assert sum(map(len, results)) < 200 * len(read_page(0)) / 2
    assert read_page(0) in agent.session.recall(re.search(r"cf_\w+", results[0])[0])
    assert_records_agree(agent)
