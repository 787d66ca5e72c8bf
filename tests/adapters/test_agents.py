"""Several agents, several runs at once, and requests that are retried."""

import asyncio
import threading

import pytest

from counterfoil import CounterfoilError, Policy
from tests.support.chat import results_in
from tests.support.crashes import die
from tests.support.frameworks import prompts_in, steps
from tests.support.frameworks.kills import MAIL, PAY, after_the_effect, killed

pytestmark = pytest.mark.sqlite

VERDICT, PAYS = "INTERNAL: fraud risk high", steps([PAY], "Done.")
SEARCH = ("recall", {"search": "fraud"})


def once_each(*plan):
    """A script that does not count the replies in its request."""
    left = iter(plan)
    return lambda request: steps(next(left))(request[:1] if request[0]["role"] == "user" else request[:2])


@pytest.mark.parametrize("named", [True, False], ids=["named", "told-apart-by-instructions"])
@pytest.mark.parametrize("key", ["request-1", None], ids=["one-key", "one-session-object"])
def test_two_agents_that_get_the_same_message_each_get_their_own_reply(start, shop, store, named, key):
    def program(classify, support):
        how = {"options": {"key": key}} if key else {"session": store.session("run")}
        agents = [
            start(script, name=name if named else None, instructions=f"You are the {name}.", **how)
            for name, script in (("classifier", classify), ("supporter", support))
        ]
        assert [agent.run("Where is my refund?") for agent in agents] == [VERDICT, "On its way."]
        return agents[1].requests

    requests = program(steps(VERDICT), once_each([PAY], [SEARCH], "On its way."))
    assert "INTERNAL" not in str(requests)
    assert prompts_in(requests[-1]) == ["Where is my refund?"]
    assert (program(steps(), steps()), shop.effects) == ([], ["paid 5"])


def test_an_agent_whose_instructions_have_changed_resumes_its_own_run(start, shop):
    killed(lambda: start(steps([PAY], lambda _: die()), instructions="It is 9:00.").run())
    agent = start(PAYS, instructions="It is 9:05.")
    assert (agent.run(), len(agent.requests), shop.effects) == ("Done.", 1, ["paid 5"])
    agent.run("More.")
    again = start(PAYS, instructions="It is 9:10.")
    assert [again.run(), again.run("More.")] == ["Done."] * 2
    assert shop.effects == ["paid 5"] * 2


def test_what_the_model_was_given_is_stored_once_for_each_version(start, shop):
    agent = start(PAYS, name="clerk")
    for turn, agent.instructions in enumerate(["Be brief.", "Be brief.", "Be kind.", "Be brief."]):
        agent.run(f"Turn {turn}.")
    first, second, third = agent.session.events(kinds=["agent"])
    assert [event.data.get("instructions") for event in (first, second, third)] == [
        "Be brief.",
        "Be kind.",
        None,
    ]
    assert second.data["earlier"] == {"tools": first.position}
    assert third.data["earlier"] == {"tools": first.position, "instructions": first.position}
    tools = {tool["name"]: tool for tool in first.data["tools"]}
    assert list(tools) == agent.offered == ["pay", "mail", "ship", "recall"]
    assert list(tools["pay"]["schema"]["properties"]) == ["amount"]


def side_by_side(start, store, runs, script):
    """Each is an agent's name and its message. No model answers until all have been asked."""
    session, all_asked = store.session("run"), threading.Barrier(len(runs), timeout=60)

    def meeting(request):
        if len(request) <= 2 and not results_in(request):
            all_asked.wait()
        return script(request)

    agents = [
        start(meeting, session=session, instructions=f"You are the {name}.", name=name) for name, _ in runs
    ]

    async def together():
        work = (asyncio.to_thread(agent.run, words) for agent, (_, words) in zip(agents, runs, strict=True))
        return await asyncio.gather(*work, return_exceptions=True)

    return asyncio.run(together())


@pytest.mark.parametrize(
    "runs",
    [[("writer", "One."), ("critic", "One.")], [("writer", "One."), ("writer", "Two.")]],
    ids=["two-agents", "two-messages"],
)
def test_runs_side_by_side_each_go_their_own_way_and_are_found_again(start, store, shop, runs):
    script = steps([PAY], lambda request: f"Done: {prompts_in(request)}")
    answers = [f"Done: {[words]}" for _, words in runs]
    assert side_by_side(start, store, runs, script) == answers
    for (name, words), answer in reversed(list(zip(runs, answers, strict=True))):
        assert start(steps(), instructions=f"You are the {name}.", name=name).run(words) == answer
    assert shop.effects == ["paid 5"] * 2


def test_one_message_may_be_answered_three_times_at_once_but_not_acted_on_twice(start, store, shop):
    drafts = iter("abc")
    answers = side_by_side(start, store, [("writer", "Draft.")] * 3, steps(lambda _: next(drafts)))
    assert sorted(answers) == ["a", "b", "c"]
    store.delete("run")
    endings = side_by_side(start, store, [("writer", "Pay.")] * 2, PAYS)
    assert sorted(getattr(ending, "code", ending) for ending in endings) == ["Done.", "conflict"]
    assert shop.effects == ["paid 5"]


def answering(request):
    return f"Answer to: {prompts_in(request)[-1]}"


@pytest.mark.parametrize("has_paid", [False, True])
def test_a_message_that_another_overtook_gets_its_own_answer_or_is_superseded(start, shop, has_paid):
    def request(words, *plan):
        return start(steps(*plan), options={"key": words}).run(words)

    def overtaken(_):
        second = threading.Thread(target=request, args=("Hours?", answering))
        second.start()
        second.join()
        return "Too late."

    before = [[PAY]] if has_paid else []
    with pytest.raises(CounterfoilError, match="Run it again"):
        request("Order 7?", *before, overtaken)
    if has_paid:
        with pytest.raises(CounterfoilError) as refused:
            request("Order 7?", *before, answering)
        assert (refused.value.code, shop.effects) == ("superseded", ["paid 5"])
    else:
        assert request("Order 7?", answering) == request("Order 7?") == "Answer to: Order 7?"
    assert request("Hours?") == "Answer to: Hours?"


def test_a_call_that_did_not_happen_runs_when_its_request_is_retried(start, shop, store):
    def request(*plan, **hooks):
        agent = start(steps(*plan), options={"key": "request-1"}, **hooks)
        return agent.run(), agent.requests

    killed(lambda: request([PAY], **after_the_effect(shop)))
    assert request(None, [MAIL], "I cannot tell.")[0] == request()[0] == "I cannot tell."
    (unknown,) = store.calls(status="unknown")
    store.resolve(unknown.key, happened=False)
    answer, (sent,) = request(None, None, "It is paid.")
    assert (answer, results_in(sent), prompts_in(sent)) == ("It is paid.", ["paid 5", "mailed ann"], ["Go."])
    assert "did not happen" not in str(sent) and "I cannot tell." not in str(sent)
    assert request() == ("It is paid.", [])
    assert shop.effects == [
        "mailed ann",
        "paid 5",
        "paid 5",
    ]  # the first payment stands for one that was lost
    assert [(call.key, call.status) for call in store.calls(tool="pay")] == [(unknown.key, "completed")]


def test_it_does_not_run_once_the_conversation_has_made_up_for_it(start, shop, store):
    killed(lambda: start(PAYS, options={"key": "a"}, **after_the_effect(shop)).run())
    start(steps(None, "I cannot tell."), options={"key": "a"}).run()
    store.resolve(store.calls(status="unknown")[0].key, happened=False)
    start(PAYS, options={"key": "b"}).run("Try again.")
    assert start(steps(), options={"key": "a"}).run() == "I cannot tell."
    assert shop.effects == ["paid 5"] * 2


@pytest.mark.parametrize("advice", [None, "Say that ticket {key} is open."])
def test_the_owner_words_an_unknown_call_and_may_turn_recall_off(start, store, advice):
    def pay(amount: int) -> str:
        raise TimeoutError

    agent = start(PAYS, [pay], policy=Policy(recall=False, unknown_advice=advice))
    agent.run()
    (told,), (call,) = results_in(agent.requests[-1]), store.calls()
    assert (agent.offered, "counterfoil" in told.lower(), "resolve_call" in told) == (["pay"], False, False)
    assert told.endswith(f"Say that ticket {call.key} is open.") == bool(advice)
