import pytest

import counterfoil
from counterfoil import CounterfoilError, Policy
from tests.support.chat import asks, assert_valid, results_in, says

TO_ANN = {"to": "ann"}


def cut_off(session, mail, **identity):
    mail.then = TimeoutError("no reply")
    result = session.call("send", mail, TO_ANN, **identity)
    assert result.status == "unknown"
    return result


def refusal_of(action):
    with pytest.raises(CounterfoilError) as refusal:
        action()
    return refusal.value.code


def test_an_unknown_call_is_held_back_each_time_until_it_is_settled(store, session, mail):
    first = cut_off(session, mail)
    for _ in range(3):
        held = session.call("send", mail, TO_ANN)
        assert (held.status, held.key) == ("unknown", first.key)
    assert [call.key for call in store.calls(status="unknown")] == [first.key]

    session.resolve(first.id, happened=False)
    assert session.call("send", mail, TO_ANN).status == "completed"
    assert mail.sent == ["ann", "ann"]
    assert store.calls(status="unknown") == []


def test_a_call_settled_as_having_happened_replays_the_given_result(store, session, mail):
    first = cut_off(session, mail, key="k")
    store.resolve(first.key, happened=True, result={"id": 7})
    assert session.call("send", mail, TO_ANN, key="k").value == {"id": 7}
    assert mail.sent == ["ann"]


def test_an_unknown_call_that_forks_share_is_listed_and_settled_once(store, session, mail):
    cut_off(session, mail)
    fork = session.fork("fork")
    (call,) = store.calls(status="unknown")
    assert [call.key for call in store.calls(status="unknown", session="fork")] == [call.key]
    store.resolve(call.key, happened=False)
    assert fork.call("send", mail, TO_ANN).status == "completed"


def test_a_held_call_can_be_settled_by_its_own_id(session, mail):
    cut_off(session, mail)
    held = session.call("send", mail, TO_ANN, id="second")
    session.resolve(held.id, happened=False)
    assert session.call("send", mail, TO_ANN, id="second").status == "completed"


def test_only_an_unknown_call_can_be_settled_and_only_once(session, mail):
    done = session.call("post", mail)
    unknown = cut_off(session, mail)
    assert refusal_of(lambda: session.resolve(done.id, happened=False)) == "not_unknown"
    assert refusal_of(lambda: session.resolve("nothing", happened=False)) == "not_found"
    assert refusal_of(lambda: session.resolve(unknown.id, happened="no")) == "invalid_input"
    session.resolve(unknown.id, happened=True)
    assert refusal_of(lambda: session.resolve(unknown.id, happened=False)) == "not_unknown"


@pytest.mark.parametrize(
    ("finding", "status", "sends"),
    [(True, "completed", 1), ("mail 7", "completed", 1), (False, "completed", 2), (None, "unknown", 1)],
)
def test_reconcile_settles_a_call_when_it_is_asked_for_again(store, mail, finding, status, sends):
    asked = []
    policy = Policy(tools={"send": {"reconcile": lambda call: asked.append(call) or finding}})
    session = store.session("s", policy=policy)
    first = cut_off(session, mail)
    again = session.call("send", mail, TO_ANN)
    assert (again.status, len(mail.sent)) == (status, sends)
    assert (asked[0].key, asked[0].arguments) == (first.key, TO_ANN)
    assert finding != "mail 7" or again.value == "mail 7"


def test_a_reconcile_that_raises_leaves_the_call_unknown(store, mail):
    session = store.session("s", policy=Policy(tools={"send": {"reconcile": lambda call: 1 / 0}}))
    cut_off(session, mail)
    assert session.call("send", mail, TO_ANN).status == "unknown"


def test_a_model_settles_a_call_with_the_tool_if_the_policy_offers_it(store, mail):
    assert [tool["function"]["name"] for tool in store.session("plain").tools()] == ["recall"]
    session = store.session("s", policy=Policy(resolve_call=True))
    session.add(asks(("a", "send", TO_ANN)))
    first = cut_off(session, mail, id="a")
    assert first.key in results_in(session.view())[0]

    session.add(asks(("b", "resolve_call", {"call": first.key, "happened": False})))
    assert session.run_pending({})[0].status == "completed"
    session.add(asks(("c", "send", TO_ANN)))
    assert session.run_pending({"send": mail})[0].status == "completed"


def test_a_claim_covers_only_calls_reported_to_its_own_session(store, session, mail):
    first = cut_off(session, mail)
    other = store.session("other")
    assert refusal_of(lambda: other.resolve(first.key, happened=False, claim=True)) == "not_found"


def test_a_claim_does_not_cover_a_once_tool(store, mail):
    session = store.session("s", policy=Policy(tools={"send": {"once": True}}))
    first = cut_off(session, mail)
    assert refusal_of(lambda: session.resolve(first.key, happened=False, claim=True)) == "denied"
    session.resolve(first.key, happened=False)


def test_a_claim_does_not_cover_a_tool_that_is_still_running(session):
    with session.begin("send", TO_ANN) as attempt:
        attempt.interrupt("it timed out")
        assert refusal_of(lambda: session.resolve(attempt.key, happened=False, claim=True)) == "still_running"


def test_the_owner_overrides_a_claim(store, session, mail):
    first = cut_off(session, mail)
    session.resolve(first.key, happened=False, claim=True)
    session.resolve(first.key, happened=True)
    assert store.calls()[0].status == "completed"


def test_a_late_result_overrides_a_claim_and_comes_as_a_notice(store, session):
    session.add(asks(("a", "send", TO_ANN)))
    attempt = session.begin("send", TO_ANN, id="a")
    attempt.release()
    before = session.view()
    session.add(says("It may not have gone."))
    session.resolve("a", happened=False, claim=True)

    attempt.complete("sent after all")
    view = session.view()
    assert view[: len(before)] == before
    assert "sent after all" in view[-1]["content"]
    assert store.calls()[0].status == "completed"
    assert not session.done
    assert_valid(view)


def test_a_send_that_times_out_and_then_succeeds_gives_the_retry_its_late_result(session, mail, threads):
    session.add(asks(("a", "send", TO_ANN)))
    with session.begin("send", TO_ANN, id="a") as slow:
        slow.interrupt("it timed out")
        session.view()
        session.add(asks(("b", "send", TO_ANN)))
        assert session.begin("send", TO_ANN, id="b", wait=False) is None
        retry = threads.submit(session.run_pending, {"send": mail})
        slow.complete("sent late")
    assert [(result.value, result.replayed) for result in retry.result()] == [("sent late", True)]
    assert mail.sent == []
    assert_valid(session.view())


def test_a_call_settled_before_the_model_hears_of_it_is_shown_as_settled(session, mail):
    session.add(asks(("a", "send", TO_ANN)))
    cut_off(session, mail, id="a")
    session.resolve("a", happened=True, result="mail 7")
    assert results_in(session.view()) == ["mail 7"]


def test_a_hold_on_other_sessions_ends_but_one_on_its_own_does_not(location, eventually):
    with counterfoil.open(location, limits=counterfoil.Limits(hold_seconds=0)) as store:

        def is_held(name):
            with store.session(name).begin("send", TO_ANN, reach="here") as attempt:
                attempt.withdraw()
                return attempt.result is not None

        store.session("first").begin("send", TO_ANN, reach="here").release()
        eventually(lambda: not is_held("second"))
        assert is_held("first")


def test_the_owner_settles_a_call_by_the_key_that_the_program_gave_it(store, session, mail):
    for tool, key in (("send", "one"), ("send", "two"), ("post", "two")):
        mail.then = TimeoutError()
        session.call(tool, mail, {"to": key}, key=key)
    with pytest.raises(CounterfoilError, match="Several unknown calls"):
        store.resolve("two", happened=True)
    with pytest.raises(CounterfoilError, match="no call"):
        session.resolve("one", happened=False, claim=True)
    store.session("later").resolve("one", happened=True, result="found in the outbox")
    assert session.call("send", mail, {"to": "one"}, key="one").value == "found in the outbox"


@pytest.mark.parametrize("named_by", ["its own key", "the program's key"])
def test_the_store_settles_a_call_under_its_sessions_policy(store, mail, named_by):
    session = store.session("small", policy=Policy(inline_chars=5_000))
    key = cut_off(session, mail, key="mail-7").key
    store.resolve(key if named_by == "its own key" else "mail-7", happened=True, result="sent " * 2_000)
    replayed = session.call("send", mail, TO_ANN, key="mail-7")
    assert (replayed.value, len(replayed.text) < 5_000) == ("sent " * 2_000, True)


@pytest.mark.parametrize(
    ("happened", "status"), [("true", "completed"), ("false", "not_run"), ("no", "unknown")]
)
def test_resolve_call_takes_a_quoted_boolean_and_nothing_vaguer(store, mail, happened, status):
    session = store.session("claims", policy=Policy(resolve_call=True))
    key = cut_off(session, mail).key
    session.add(asks(("a", "resolve_call", {"call": key, "happened": happened})))
    session.run_pending({})
    assert store.calls(key=key)[0].status == status
