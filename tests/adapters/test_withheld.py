"""What a framework keeps from its model reaches it by no route of Counterfoil's."""

import threading
from contextlib import suppress

import pytest
from agents import ToolOutputGuardrailTripwireTriggered

from counterfoil import Policy
from tests.support.chat import results_in, says
from tests.support.crashes import die
from tests.support.frameworks import steps
from tests.support.frameworks.kills import killed

pytestmark = pytest.mark.sqlite

SECRET, LOOK = "078-05-1120", ("customer", {})
FILLER = "an ordinary line of the file\n" * 1_500


def customer_with(filler):
    def customer() -> str:
        return f"{filler}Jane Roe has the number {SECRET}\n{filler}"

    return customer


def redact(tool, result):
    return result.replace(SECRET, "[redacted]") if tool == "customer" else result


def every_way_in(session):
    (outcome,) = (event for event in session.events(kinds=["outcome"]) if event.position < 12)
    handles = [f"@{outcome.position}", *filter(None, [outcome.data["output"].get("handle")])]
    return [
        ("recall", {"search": "Jane Roe"}),
        ("recall", {"search": "number Roe Jane"}),  # no exact match, so it is ranked
        *(("recall", {"handle": handle, "search": "Jane"}) for handle in handles),
    ]


@pytest.mark.parametrize("filler", ["", FILLER], ids=["small", "behind-a-stub"])
def test_a_redacted_result_stays_so_in_recall_replays_later_turns_and_summaries(start, filler):
    summarized = []
    policy = Policy(prune_over_tokens=5, keep_turns=1)

    def agent_with(*plan):
        return start(steps(*plan), [customer_with(filler)], screen=redact, policy=policy)

    killed(lambda: agent_with([LOOK], lambda _: die()).run())
    agent = agent_with(None, lambda _: every_way_in(agent.session), "Done.")
    agent.run()
    exact, ranked, *by_handle = results_in(agent.requests[-1])[1:]
    assert "number [redacted]" in exact and "number [redacted]" in ranked
    assert all("There is no artifact" in each or "holds no text" in each for each in by_handle)
    later = agent_with("Fine.")
    later.run("More.")
    later.session.compact(lambda messages: summarized.append(messages) or "A summary.", keep_turns=0)
    assert SECRET not in str([agent.requests, later.requests, summarized, later.session.view()])
    assert len(results_in(later.requests[0])) == len(results_in(agent.requests[-1]))
    assert SECRET in later.session.recall(search="Jane Roe")  # the record has lost nothing


def test_recall_does_not_get_ahead_of_the_guardrail(start):
    has_ended = threading.Event()
    hooks = {
        "after_tool": lambda tool: has_ended.set(),
        "before_tool": lambda tool: tool == "recall" and has_ended.wait(60),
    }
    script = steps([LOOK, ("recall", {"search": "Jane"})], "Done.")
    agent = start(script, [customer_with("")], screen=redact, **hooks)
    agent.run()
    assert "no match" in results_in(agent.requests[-1])[1]


def test_a_result_that_stopped_its_run_is_not_in_the_next_turn(start):
    def refuse(tool, result):
        if SECRET in result:
            raise PermissionError
        return result

    agent = start(steps([LOOK], "Done."), [customer_with("")], screen=refuse)
    with suppress(PermissionError, ToolOutputGuardrailTripwireTriggered):
        agent.run()
    assert len(agent.requests) == 1
    agent.script, agent.screen = steps([("recall", {"search": "Jane"})], "Fine."), None
    agent.run("More.")
    told, found = results_in(agent.requests[-1])
    assert ("withheld" in told, "no match" in found) == (True, True)


def test_a_late_result_of_a_screened_tool_is_told_without_its_text(start, store):
    def customer(id: int) -> str:
        if id == 2:
            raise TimeoutError
        return SECRET

    agent = start(
        steps([("customer", {"id": 1})], [("customer", {"id": 2})], "Done."), [customer], screen=redact
    )
    agent.run()
    store.resolve(store.calls(status="unknown")[0].key, happened=True, result=f"Jane Roe, {SECRET}")
    agent.script = steps([("recall", {"search": "Jane"})], "Fine.")
    agent.run("More.")
    assert "It is now completed" in str(agent.requests[-1]) and SECRET not in str(agent.requests)


def test_a_screened_tools_result_that_a_kill_left_unchecked_is_not_in_the_next_turn(start):
    def agent_with(*plan, **how):
        return start(steps(*plan), [customer_with("")], **{"screen": redact, **how})

    agent_with([LOOK], "Done.").run()
    killed(lambda: agent_with([LOOK], screen=lambda *_: die()).run("Again."))
    later = agent_with([("recall", {"search": "Jane"})], "Fine.")
    later.run("More.")
    assert "had been checked" in str(later.requests[0]) and SECRET not in str(later.requests)


def blocked(start, words):
    def refuse(_):
        raise PermissionError

    with pytest.raises(PermissionError):
        start(refuse).run(words)


@pytest.mark.parametrize("framework", ["openai-agents", "pydantic-ai"])  # which say that a run has failed
def test_a_blocked_message_is_neither_in_a_summary_made_by_hand_nor_beside_it(start, resumed):
    summarized = []
    for prompt in "First.", "Second.":
        start(steps("Fine.")).run(prompt)
        blocked(start, f"After the {prompt} Mine is {SECRET}.")
    assert resumed().compact(lambda messages: summarized.append(messages) or "A summary.", keep_turns=0)
    later = start(lambda _: says("Fine."))
    later.run("Third.")
    assert "Second." in str(summarized) and SECRET not in str([summarized, later.requests])
    summary, prompt = (message["content"] for message in later.requests[0])
    assert ("A summary." in summary, prompt) == (True, "Third.")


def test_a_summary_does_not_tell_an_agent_what_another_made_of_the_same_message(start, resumed):
    for role, answer in ("classifier", SECRET), ("supporter", "On its way."):
        start(steps(answer), instructions=f"You are the {role}.", options={"key": "one"}).run("My refund?")
    assert resumed().compact(str, keep_turns=0)
    later = start(lambda _: says("Fine."), instructions="You are the supporter.")
    later.run("More.")
    assert "My refund?" in str(later.requests) and SECRET not in str(later.requests)


@pytest.mark.parametrize("framework", ["openai-agents", "langgraph", "pydantic-ai"])  # which name agents
def test_a_late_result_goes_to_the_agent_that_made_the_call_and_not_to_a_stranger(start, store):
    def customer() -> str:
        raise TimeoutError

    clerk = start(steps([LOOK], "Done."), [customer], name="clerk")
    clerk.run()
    store.resolve(store.calls(status="unknown")[0].key, happened=True, result=f"Jane Roe, {SECRET}")
    stranger = start(steps([("recall", {"search": "Jane"})], "Hello."), name="greeter")
    stranger.run("Hi.")
    clerk.script = steps("Fine.")
    clerk.run("More.")
    assert (SECRET in str(stranger.requests), SECRET in str(clerk.requests[-1])) == (False, True)
