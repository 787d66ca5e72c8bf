"""A summary replaces old messages, and loses neither them nor their effects."""

import asyncio
import json

import pytest

import counterfoil
from counterfoil import CounterfoilError, Policy, aio
from tests.support.chat import user
from tests.support.dialects import HANDLE, output, reply, results_in, step, stored, transitions
from tests.support.providers import check, tokens


def briefly(messages):
    return "Work was done."


def call(session, tool, function, **arguments):
    session.view()
    session.add(*reply(session.format, (f"id{session.position}", tool, arguments)))
    return session.run_pending({tool: function})[0]


def time_out(**_):
    raise TimeoutError


def test_a_summary_replaces_all_but_the_instructions_and_the_last_replies(location, store, format):
    system = {"role": "system", "content": "Be brief."}
    session = store.session("test", format=format, policy=Policy(prune=False))
    session.add(system, user("Do the task."))
    for number in range(5):
        step(session, number)
    before, given = session.view(), []

    assert session.compact(lambda messages: given.append(messages) or "Three runs passed.")
    first, summary, *rest = view = session.view()
    check(format, view)
    assert (first, rest) == (system, before[-4:])
    assert "Three runs passed." in summary["content"]
    assert given == [before[:-4]]
    assert json.loads(stored(store, summary["content"])) == before[:-4]
    with counterfoil.open(location) as again:
        assert again.session("test").view() == view


def test_each_summary_leads_back_to_the_one_before(store, start):
    session = start()
    for number in range(12):
        step(session, number)
        if number % 4 == 3:
            session.compact(briefly, keep_turns=1)

    text = session.view()[0]["content"]
    for number in (10, 6, 2):
        replaced = json.loads(stored(store, text))
        assert results_in(replaced)[-1] == output(number)
        text = replaced[0]["content"]
    assert text == "Do the task."
    events = [event for event in session.events(kinds=["transition"]) if event.data["part"] == "history"]
    assert [event.data.get("previous") for event in events] == [None, events[0].position, events[1].position]


def test_a_send_that_summaries_omit_is_still_known_to_the_model(start, format):
    session = start(format, tools={"read": {"effect": "read"}})
    call(session, "send_email", lambda to: "Sent, id 7.", to="ann@example.com")
    call(session, "read", lambda path: "text", path="notes.txt")
    call(session, "charge", lambda: 1 / 0)
    for number in range(50):
        step(session, number, "ok")
        if number % 20 == 9:
            session.compact(briefly)

    summary = session.view()[0]["content"]
    assert 'send_email({"to": "ann@example.com"}) -> Sent, id 7.' in summary
    assert "and 29 more" in summary
    assert "notes.txt" not in summary
    assert "charge" not in summary
    assert len(summary) < 2_000


def test_unknown_effects_are_listed_until_they_are_settled(start):
    session = start()
    keys = [call(session, "refund", time_out, order=order).key for order in (1, 2, 3)]
    session.compact(briefly, keep_turns=0)
    assert all(key in session.view()[0]["content"].partition("is unknown")[2] for key in keys)

    session.resolve(keys[0], happened=True)
    session.resolve(keys[1], happened=False)
    step(session, 0, "ok")
    session.compact(briefly, keep_turns=0)
    completed, _, unknown = session.view()[0]["content"].partition("is unknown")
    assert ['"order": 1' in completed, '"order": 2' in completed + unknown, keys[2] in unknown] == [1, 0, 1]


def test_what_the_user_has_just_said_follows_the_summary(start, format):
    session = start(format)
    session.add(*reply(format, text="Done."))
    session.compact(briefly, keep_turns=0)
    assert session.done

    session.add(*reply(format, text="Really."), user("Now the docs."))
    session.compact(briefly, keep_turns=0)
    assert session.view()[1:] == [user("Now the docs.")]
    assert not session.done


def test_with_nothing_to_replace_no_summary_is_asked_for(start):
    session = start()
    step(session, 0)

    assert not session.compact(pytest.fail)


def test_a_pending_call_is_not_summarised_away(start):
    session = start()
    step(session, 0)
    session.add(*reply(session.format, ("a", "send", {})))
    with pytest.raises(CounterfoilError) as refusal:
        session.compact(briefly, keep_turns=0)
    assert refusal.value.code == "calls_pending"

    assert session.compact(briefly, keep_turns=1)
    assert session.run_pending({"send": lambda: "sent"})[0].text == results_in(session.view())[0]


@pytest.mark.parametrize("summarize", [lambda _: None, lambda _: " ", time_out, "text", None])
def test_a_summary_that_fails_changes_nothing(start, summarize):
    session = start()
    step(session, 0)
    view = session.view()
    with pytest.raises((CounterfoilError, TypeError)):
        session.compact(summarize, keep_turns=0)

    assert (session.view(), transitions(session)) == (view, [])


def test_the_first_of_two_summaries_stands_and_later_messages_are_kept(location, start):
    session = start()
    step(session, 0)

    def slowly(messages):
        with counterfoil.open(location) as rival:
            assert rival.session("test").compact(
                lambda _: session.add(user("Wait.")) and "First.", keep_turns=0
            )
        return "Second."

    assert not session.compact(slowly, keep_turns=0)
    summary, said = session.view()
    assert "First." in summary["content"]
    assert said == user("Wait.")


@pytest.mark.sqlite
def test_a_policy_that_can_summarize_holds_its_budget_for_good(start, format):
    summaries = []
    session = start(
        format, max_tokens=3_000, summarize=lambda messages: summaries.append(messages) or "So far."
    )
    for number in range(120):
        view = step(session, number)
        check(format, view)
        assert tokens(view) <= 3_000

    assert 2 <= len(summaries) <= 10
    assert max(map(tokens, summaries)) <= 3_000
    assert HANDLE.search(session.recall(search="output 0, line 3"))


def test_an_async_function_can_write_the_summary(start):
    async def summarize(messages):
        await asyncio.sleep(0)
        return "Awaited."

    session = start()
    step(session, 0)

    assert asyncio.run(aio.Session(session).compact(summarize, keep_turns=0))
    assert "Awaited." in session.view()[0]["content"]
