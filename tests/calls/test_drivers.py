"""What `begin` offers to code that runs tools on a framework's behalf."""

import pytest

import counterfoil
from counterfoil import Policy
from tests.support.chat import asks, results_in, user

TO_ANN = {"to": "ann"}


@pytest.fixture
def asked(session):
    session.add(user("Go."), asks(("a", "send", TO_ANN)))
    return session


def test_rewritten_arguments_are_recorded_and_do_not_change_which_call_it_is(store, asked):
    with asked.begin("send", TO_ANN, id="a", rewritten={"to": "bob"}) as attempt:
        attempt.run(lambda: counterfoil.current_call().arguments["to"])
    with asked.begin("send", TO_ANN, id="a", rewritten={"to": "eve"}) as again:
        assert again.result.replayed
    assert [call.arguments for call in store.calls()] == [{"to": "bob"}]
    assert results_in(asked.view()) == ["bob"]


@pytest.mark.parametrize(("error", "runs"), [(ValueError(), 2), (TimeoutError(), 1), (None, 1)])
def test_a_retry_runs_only_a_write_that_failed(asked, mail, error, runs):
    mail.then = error
    for _ in range(2):
        with asked.begin("send", TO_ANN, id="a", retry=True) as attempt:
            attempt.run(mail)
    assert len(mail.sent) == runs


@pytest.mark.parametrize(("error", "status"), [(ValueError(), "failed"), (TimeoutError(), "unknown")])
def test_a_reported_failure_is_unknown_if_its_error_leaves_the_effect_in_doubt(asked, error, status):
    with asked.begin("send", TO_ANN, id="a") as attempt:
        assert attempt.fail("Something went wrong.", error=error).status == status


def test_a_child_has_its_parents_format_and_policy_and_its_own_messages(store):
    parent = store.session("parent", policy=Policy(inline_chars=10, resolve_call=True))
    parent.child("helper").add(user("Help."))
    child = store.session("parent/helper")
    assert (child.policy, child.view(), parent.view()) == (parent.policy, [user("Help.")], [])
    assert list(child.functions()) == ["recall", "resolve_call"]


@pytest.mark.parametrize("relative", ["child", "fork"])
def test_a_child_or_a_fork_meets_drift_as_its_parent_does(store, tmp_path, relative):
    (file := tmp_path / "a.txt").write_text("one")
    for name in ("strict", "off"):
        for session in (store.session(name), store.session(name).child("x")):
            session.workspace({"/repo": tmp_path}).read("a.txt")
    file.write_text("two")
    strict, off = (store.session(name, on_drift=name) for name in ("strict", "off"))
    with pytest.raises(counterfoil.DriftError):
        getattr(strict, relative)("x").view()
    assert (off.child("x") if relative == "child" else off.fork("y")).view() == []
