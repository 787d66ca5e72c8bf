"""Calls that a message asked for: running, denying and pausing them, and the view that results."""

import pytest

import counterfoil
from counterfoil import CounterfoilError, Policy, Suspend
from tests.support.chat import asks, assert_valid, result, results_in, says, user
from tests.support.crashes import die, in_child

TO_ANN, TO_BOB = {"to": "ann"}, {"to": "bob"}


def test_a_kill_during_the_second_call_keeps_the_first_and_leaves_the_third_to_run(
    location, mail, eventually
):
    def killed():
        limits = counterfoil.Limits(lease_seconds=1)
        session = counterfoil.open(location, limits=limits).session("s")
        session.add(user("Go."), asks(("a", "send", TO_ANN), ("b", "crash", {}), ("c", "send", TO_BOB)))
        session.run_pending({"send": mail, "crash": die})

    assert in_child(killed) == -9
    with counterfoil.open(location) as store:
        eventually(lambda: store.calls(status="unknown"))
        session = store.session("s")
        assert [call.id for call in session.pending()] == ["c"]
        session.run_pending({"send": mail, "crash": mail})
        view = session.view()
        a, b, c = results_in(view)
        assert (a, "unknown" in b, c) == ("sent to ann", True, "sent to bob")
        assert mail.sent == ["bob"]
        assert session.view() == view
        assert_valid(view)


def test_there_is_no_view_while_a_call_is_pending_running_or_suspended(session):
    def refuses(state):
        with pytest.raises(CounterfoilError, match=state) as refusal:
            session.view()
        position = session.position
        assert session.view(commit=False)[0] == user("Go.")
        assert (refusal.value.code, session.position) == ("calls_pending", position)

    session.add(user("Go."), asks(("a", "send", TO_ANN)))
    refuses("pending")
    with session.begin("send", TO_ANN, id="a") as attempt:
        refuses("running")
        attempt.suspend()
    refuses("suspended")


def test_a_payment_beside_a_question_is_made_once_across_the_pause(store, mail):
    answers = []

    def ask_person():
        if not answers:
            raise Suspend
        return answers[0]

    functions = {"ask": ask_person, "pay": mail}
    store.session("s").add(asks(("q", "ask", {}), ("p", "pay", TO_ANN)))
    with pytest.raises(Suspend):
        store.session("s").run_pending(functions)

    answers.append("yes")
    session = store.session("s")
    assert session.call("pay", mail, TO_ANN, id="p").replayed
    session.run_pending(functions)
    assert (results_in(session.view()), mail.sent) == (["yes", "sent to ann"], ["ann"])


def test_a_denied_call_never_starts_and_the_model_is_told_why(session, mail):
    session.add(asks(("a", "send", TO_ANN)))
    session.deny("a", "Ann has left.")
    assert session.pending() == session.run_pending({"send": mail}) == []
    assert "Ann has left." in results_in(session.view())[0]
    with pytest.raises(CounterfoilError, match="none to deny"):
        session.deny("a", "again")


def test_a_call_that_the_conversation_passed_by_never_starts(session, mail):
    session.add(asks(("a", "send", TO_ANN)), says("Never mind."))
    assert session.call("send", mail, TO_ANN, id="a").status == "failed"
    assert mail.sent == []
    assert_valid(session.view())


@pytest.mark.parametrize("arguments", ['{"to": "a', "[1]", '"ann"', "{" + '"a":{' * 5000, "nonsense"])
def test_arguments_that_are_not_a_json_object_run_nothing_and_break_no_view(session, mail, arguments):
    session.add(user("Go."), asks(("a", "send", arguments)))
    session.run_pending({"send": mail})
    assert mail.sent == []
    assert results_in(session.view())[0].startswith("Not run")
    session.add(says("Sorry."))
    assert_valid(session.view())


def test_a_tool_that_does_not_exist_is_answered_with_those_that_do(session, mail):
    session.add(asks(("a", "snd", TO_ANN)))
    assert "recall, send" in session.run_pending({"send": mail})[0].text


def test_a_read_that_failed_runs_again_under_the_same_id(session, mail):
    session.add(asks(("a", "look", {})))
    mail.then = OSError("try again")
    assert session.call("look", mail, id="a", effect="read").status == "failed"
    assert session.call("look", mail, id="a", effect="read").status == "completed"
    assert results_in(session.view()) == ["sent to ann"]


def test_an_interrupted_read_is_pending_again(store, mail):
    session = store.session("s", policy=Policy(tools={"look": {"effect": "read"}}))
    session.add(asks(("a", "look", {})))
    session.begin("look", id="a").release()
    assert [(call.id, call.status) for call in session.pending()] == [("a", "interrupted")]
    assert session.run_pending({"look": mail})[0].status == "completed"


def test_a_user_message_that_arrives_mid_round_follows_the_results(session, mail):
    session.add(asks(("a", "send", TO_ANN), ("b", "send", TO_BOB)))
    session.call("send", mail, TO_BOB, id="b")
    session.add(user("Hurry."))
    session.run_pending({"send": mail})
    assert session.view()[1:] == [result("a", "sent to ann"), result("b", "sent to bob"), user("Hurry.")]


def test_done_means_that_the_model_has_had_the_last_word(session, mail):
    steps = [user("Go."), asks(("a", "send", TO_ANN)), result("a", "sent"), says("Sent."), user("More.")]
    done = [session.done] + [session.add(step) and session.done for step in steps]
    assert done == [False, False, False, False, True, False]


def test_a_result_given_as_a_message_is_recorded_like_one_from_a_call(store, session, mail):
    session.add(asks(("a", "send", TO_ANN)), result("a", "x" * 100_000))
    replay = session.call("send", mail, TO_ANN, id="a")
    assert (replay.value, mail.sent) == ("x" * 100_000, [])
    assert replay.handle in results_in(session.view())[0]


def test_adding_the_result_that_call_gave_changes_nothing_and_another_is_refused(session, mail):
    session.add(asks(("a", "send", TO_ANN)))
    session.add(result("a", session.call("send", mail, TO_ANN, id="a").text))
    assert results_in(session.view()) == ["sent to ann"]
    with pytest.raises(CounterfoilError, match="another answer"):
        session.add(result("a", "something else"))


def test_messages_are_added_all_or_none(session):
    for bad in (result("nobody", "x"), {"role": "wizard"}, "text"):
        with pytest.raises(CounterfoilError, match="Nothing was added"):
            session.add(user("Go."), bad)
    assert session.view() == []


def test_a_repeated_key_adds_nothing(store):
    assert [store.session("s").add(user("Go."), key="task") for _ in range(2)] == [True, False]
    assert store.session("s").view() == [user("Go.")]


def test_an_add_after_a_position_is_refused_if_another_writer_came_first(store, session):
    position = session.position
    store.session(session.name).add(user("First."), after=position)
    with pytest.raises(CounterfoilError) as refusal:
        session.add(user("Second."), after=position)
    assert (refusal.value.code, session.view()) == ("conflict", [user("First.")])


def test_neither_a_message_nor_a_view_is_shared_with_the_caller(session):
    message = user([{"type": "text", "text": "Go."}])
    session.add(message)
    message["content"][0]["text"] = session.view()[0]["content"][0]["text"] = "changed"
    assert session.view()[0]["content"][0]["text"] == "Go."
