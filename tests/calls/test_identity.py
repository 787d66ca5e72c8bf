import pytest

import counterfoil
from counterfoil import CounterfoilError, Policy
from tests.support.chat import asks, assert_valid, results_in, says, user

TO_ANN = {"to": "ann"}


def test_each_message_that_uses_call_0_asks_for_its_own_call(session, mail):
    for _ in range(3):
        session.add(asks(("call_0", "send", TO_ANN)))
        assert not session.call("send", mail, TO_ANN, id="call_0").replayed
    assert mail.sent == ["ann"] * 3
    assert_valid(session.view())


@pytest.mark.parametrize("ids", [("a", "b"), ("", "")])
def test_identical_calls_in_one_message_are_distinct(session, mail, ids):
    session.add(asks(*((id, "send", TO_ANN) for id in ids)))
    session.run_pending({"send": mail})
    assert mail.sent == ["ann", "ann"]
    assert results_in(session.view()) == ["sent to ann"] * 2


def test_a_call_is_not_held_back_by_its_twin_in_the_same_message(session, mail):
    session.add(asks(("a", "send", TO_ANN), ("b", "send", TO_ANN)))
    mail.then = TimeoutError()
    assert [result.status for result in session.run_pending({"send": mail})] == ["unknown", "completed"]


def test_an_id_that_no_message_asked_for_counts_within_its_session(store, mail):
    one, other = store.session("one"), store.session("other")
    replays = [session.call("send", mail, TO_ANN, id="x").replayed for session in (one, one, other)]
    assert replays == [False, True, False]
    assert one.view() == []


def test_a_key_counts_across_sessions_but_not_across_tools_servers_or_tenants(store, location, mail):
    store.session("one").call("send", mail, TO_ANN, key="k")
    other = store.session("other")
    assert other.call("send", mail, TO_ANN, key="k").replayed
    assert not other.call("post", mail, TO_ANN, key="k").replayed
    with other.begin("send", TO_ANN, key="k", server="elsewhere") as attempt:
        assert attempt.result is None
    with counterfoil.open(location, tenant="stranger") as strangers:
        assert not strangers.session("one").call("send", mail, TO_ANN, key="k").replayed


@pytest.mark.parametrize("identity", [{"key": "k"}, {"id": "x"}])
def test_the_same_identity_with_other_arguments_is_refused(session, mail, identity):
    session.call("send", mail, TO_ANN, **identity)
    position = session.position
    with pytest.raises(CounterfoilError) as refusal:
        session.call("send", mail, {"to": "bob"}, **identity)
    assert refusal.value.code == "identity_mismatch"
    assert (mail.sent, session.position) == (["ann"], position)


def test_a_call_must_be_the_one_that_its_message_asked_for(session, mail):
    session.add(asks(("a", "send", TO_ANN)))
    with pytest.raises(CounterfoilError, match="other arguments"):
        session.call("send", mail, {"to": "bob"}, id="a")
    assert mail.sent == []


def test_arguments_are_compared_whatever_their_order_or_spelling(session, mail):
    session.call("send", mail, {"to": "é", "n": 1}, key="k")
    assert session.call("send", mail, '{"n": 1.0, "to": "\\u00e9"}', key="k").replayed


def test_a_reworded_mail_is_the_same_mail_if_the_tool_says_so(store, mail):
    session = store.session("s", policy=Policy(tools={"send*": {"identity": ["to"]}}))
    mail.then = TimeoutError()
    session.call("send_mail", mail, {"to": "ann", "body": "Hello"})
    assert session.call("send_mail", mail, {"to": "ann", "body": "Hi"}).code == "held_back"
    assert session.call("send_mail", mail, {"to": "bob", "body": "Hi"}).status == "completed"


def test_a_mistyped_identity_does_not_make_different_calls_identical(store, mail):
    session = store.session("s", policy=Policy(tools={"send": {"identity": ["too"], "once": True}}))
    for to in ("ann", "bob", "ann"):
        session.call("send", mail, {"to": to})
    assert mail.sent == ["ann", "bob"]


def test_a_deliberate_repeat_runs(session, mail):
    session.call("send", mail, TO_ANN)
    session.call("send", mail, TO_ANN)
    assert mail.sent == ["ann", "ann"]


def test_a_hold_stays_within_its_session_unless_sessions_share_a_reach(store, mail):
    def begin(session, reach):
        with store.session(session).begin("send", TO_ANN, server="mail", reach=reach) as attempt:
            return attempt.result.status if attempt.result else "ran"

    assert [begin("a", None), begin("b", None)] == ["ran", "ran"]
    assert [begin("c", "/repo"), begin("d", "/repo"), begin("e", "/other")] == ["ran", "unknown", "ran"]


def test_the_downstream_key_is_the_same_on_every_attempt_and_differs_between_calls(session):
    keys = []

    def fetch():
        keys.append(counterfoil.current_call().key)
        if len(keys) == 1:
            raise TimeoutError

    for _ in range(3):
        session.call("fetch", fetch, effect="idempotent")
    assert keys[0] == keys[1] != keys[2]


def test_there_is_no_current_call_outside_a_tool():
    with pytest.raises(CounterfoilError, match="inside a tool"):
        counterfoil.current_call()


def test_a_tool_that_asks_for_itself_is_refused_and_does_not_hang(session):
    def again():
        return session.call("again", again, key="k")

    assert session.call("again", again, key="k").error.code == "reentrant_call"


def test_an_outcome_counts_as_delivered_once_the_model_has_replied_to_it(session, mail):
    session.add(user("Go."), asks(("a", "send", TO_ANN)))
    session.run_pending({"send": mail})
    session.view()
    session.add(says("Sent."), user("Again."), asks(("b", "send", TO_ANN)))
    assert not session.run_pending({"send": mail})[0].replayed


def test_a_replay_says_so_with_its_age(session, mail):
    session.call("send", mail, TO_ANN, key="k")
    replay = session.call("send", mail, TO_ANN, key="k")
    assert replay.text == f"{replay.notice}\nsent to ann"
    assert "Replayed" in replay.notice and " ago" in replay.notice
    assert replay.value == "sent to ann"


def test_calls_that_a_provider_gives_an_empty_id_each_run_once(session, mail):
    for names in (("ann", "ann", "bob"), ("cy",)):
        session.add(asks(*(("", "send", {"to": to}) for to in names)))
        assert {result.id for result in session.run_pending({"send": mail})} == {""}
        assert session.run_pending({"send": mail}) == []
    assert session.call("send", mail, {"to": "cy"}, id="").replayed
    assert mail.sent == ["ann", "ann", "bob", "cy"]
    assert results_in(session.view()) == [f"sent to {to}" for to in mail.sent]
