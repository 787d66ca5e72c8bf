"""Which run a prompt belongs to, and what the model is sent when the two records differ."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from counterfoil import CounterfoilError, Policy, aio
from tests.support.chat import results_in, says, user
from tests.support.crashes import die
from tests.support.frameworks import prompts_in, steps
from tests.support.frameworks.kills import MAIL, PAY, SCRIPTS, after_the_effect, after_the_outcome, killed

PAYS = steps([PAY], "Done.")
either_history = pytest.mark.parametrize("saved", [False, True], ids=["alone", "beside-its-history"])


@pytest.mark.parametrize(("saved", "id"), [(False, None), (True, None), (False, "call_0")])
def test_the_same_words_after_an_answer_are_a_new_turn(start, shop, tmp_path, saved, id):
    agent = start(steps([PAY], "Done.", id=id), saves_in=tmp_path if saved else None)
    assert [agent.run("Again."), agent.run("Again.")] == ["Done.", "Done."]
    assert shop.effects == ["paid 5"] * 2
    assert prompts_in(agent.requests[-1]) == prompts_in(agent.session.view()) == ["Again."] * 2


@either_history
def test_a_second_turn_with_the_same_words_resumes_after_a_kill(start, shop, tmp_path, saved):
    saves_in = tmp_path if saved else None

    def first_process():
        agent = start(PAYS, saves_in=saves_in)
        agent.run()
        agent.script = steps([PAY], lambda _: die())
        agent.run()

    killed(first_process)
    agent = start(PAYS, saves_in=saves_in)
    assert agent.run() == "Done."
    (request,) = agent.requests
    assert (prompts_in(request), results_in(request)) == (["Go."] * 2, ["paid 5"] * 2)
    assert shop.effects == ["paid 5"] * 2


def test_a_program_that_starts_over_is_played_forward_through_its_turns(start, shop):
    def program(agent):
        return [agent.run("One."), agent.run("Two.")]

    program(start(PAYS))
    again = start(PAYS)
    assert (program(again), again.requests, shop.effects) == (["Done."] * 2, [], ["paid 5"] * 2)


def test_a_key_says_which_request_the_words_are(start, shop):
    for key in ("a", "b", "a"):
        agent = start(PAYS, options={"key": key})
        assert [agent.run(), agent.run()] == ["Done."] * 2
    assert shop.effects == ["paid 5"] * 2


@either_history
@pytest.mark.parametrize(("place", "told"), [(after_the_outcome, "paid 5"), (after_the_effect, "is unknown")])
def test_other_words_after_a_kill_come_with_what_was_done(
    start, shop, tmp_path, framework, saved, place, told
):
    saves_in = tmp_path if saved else None
    killed(lambda: start(SCRIPTS[place], saves_in=saves_in, **place(shop)).run())
    agent = start(steps("Yes."), saves_in=saves_in)
    if framework == "pydantic-ai" and saved:  # it refuses new words on a history that ends in calls
        agent.save(agent.saved()[:-1])
    for turn in (1, 2):
        assert agent.run("Did it work?") == "Yes."
        (result,) = results_in(agent.requests[-1])
        assert told in result
        assert prompts_in(agent.requests[-1]) == ["Go.", *["Did it work?"] * turn]
    assert shop.effects == ["paid 5"]


def test_the_frameworks_own_way_to_resume_repeats_nothing(start, shop, tmp_path):
    killed(lambda: start(PAYS, saves_in=tmp_path, **after_the_outcome(shop)).run())
    agent = start(PAYS, saves_in=tmp_path)
    assert (agent.go_on(), shop.effects) == ("Done.", ["paid 5"])


def test_a_history_from_before_counterfoil_is_taken_in_and_not_run_again(start, shop, tmp_path):
    start(PAYS, session=None, saves_in=tmp_path).run("Before.")
    agent = start(steps([MAIL], "Done."), saves_in=tmp_path)
    assert agent.run("After.") == "Done."
    assert results_in(agent.requests[-1]) == results_in(agent.session.view()) == ["paid 5", "mailed ann"]
    assert shop.effects == ["mailed ann", "paid 5"]


def test_messages_added_to_the_session_by_hand_are_sent(start):
    agent = start(steps("Ann."))
    agent.session.add(user("I am Ann."), says("Hello."))
    agent.run("Who am I?")
    assert agent.requests == [[user("I am Ann."), says("Hello."), user("Who am I?")]]


def test_with_a_store_each_conversation_has_its_own_session(start, store):
    options = {"policy": Policy(inline_chars=500)}
    agent = start(PAYS, session=store, options=options)
    for agent.conversation in ("ann", "bob"):
        agent.run(f"I am {agent.conversation}.")
    assert prompts_in(agent.requests[-1]) == prompts_in(store.session("bob").view()) == ["I am bob."]
    assert store.session("ann").policy.inline_chars == 500


def test_with_a_store_a_conversation_that_was_deleted_starts_anew(start, store):
    agent = start(steps("Hello."), session=store)
    agent.run("Before.")
    store.delete("chat")
    agent.run("After.")
    assert agent.requests[-1] == [user("After.")]


def test_with_a_store_a_run_that_names_no_conversation_is_refused(start, store, shop):
    with pytest.raises(CounterfoilError, match="names the session"):
        start(PAYS, session=store, conversation=None).run()
    assert shop.effects == []


@pytest.mark.parametrize(
    ("given", "code"),
    [
        (lambda store: {"session": "run"}, "invalid_input"),
        (lambda store: {"session": store.session("claude", format="anthropic")}, "format_mismatch"),
        (lambda store: {"options": {"policy": Policy()}}, "invalid_input"),
    ],
    ids=["a-name", "another-format", "a-second-policy"],
)
def test_a_wrong_argument_is_refused_before_the_model_is_asked(start, store, given, code):
    agent = start(PAYS, **given(store))
    with pytest.raises(CounterfoilError) as refused:
        agent.run()
    assert (refused.value.code, agent.requests) == (code, [])


def test_an_async_session_serves_as_well(start, store):
    start(PAYS, session=aio.Session(store.session("other"))).run()
    assert store.session("other").done


def test_a_run_that_failed_at_the_model_goes_on_in_the_same_process(start, shop):
    agent = start(steps([PAY], lambda _: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        agent.run()
    agent.script = PAYS
    assert (agent.run(), prompts_in(agent.requests[-1]), shop.effects) == ("Done.", ["Go."], ["paid 5"])


def test_of_two_workers_that_ask_the_model_at_once_only_one_goes_on(start, shop):
    both_asked = threading.Barrier(2, timeout=60)

    def pay_together(_):
        both_asked.wait()
        return [PAY]

    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(start(steps(pay_together, "Done.")).run) for _ in range(2)]
    assert sorted(run.exception().code if run.exception() else run.result() for run in runs) == [
        "Done.",
        "conflict",
    ]
    assert shop.effects == ["paid 5"]


def test_a_scrubbed_secret_is_not_played_forward_and_the_run_goes_on(start, store, shop):
    secret = "hunter2-hunter2"

    def read_env() -> str:
        return f"TOKEN={secret}"

    plan = [("read_env", {})], [("mail", {"to": secret})]
    killed(lambda: start(steps(*plan, lambda _: die()), [read_env, *shop.tools]).run())
    store.scrub(secret)
    agent = start(steps(*plan, "Done."), [read_env, *shop.tools])
    assert (agent.run(), len(agent.requests), len(shop.effects)) == ("Done.", 1, 1)
    assert secret not in str([agent.requests, *agent.session.events()])


def test_a_summary_stands_for_the_messages_that_it_replaced(start, tmp_path):
    agent = start(PAYS, saves_in=tmp_path)
    for words in ("One.", "Two.", "Three."):
        agent.run(words)
    agent.session.compact(lambda messages: "Ann was paid.", keep_turns=1)
    agent.script = steps("Fine.")
    agent.run("Four.")
    assert [message["content"] for message in agent.requests[-1]] == [
        message["content"] or None for message in agent.session.view()[:-1]
    ]
    assert "Ann was paid." in str(agent.requests[-1]) and "Two." not in prompts_in(agent.requests[-1])
