"""Sessions and calls are found by label, tool, argument, status and time."""

import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest

import counterfoil
from counterfoil import CounterfoilError
from counterfoil.calls import queries


def ok(**arguments):
    return "done"


def broken(**arguments):
    raise ValueError("no")


def names(infos):
    return [info.name for info in infos]


def test_labels_are_remembered_and_added_to(store, location):
    store.session("a", labels={"user": "7", "plan": "free"})
    position = store.session("a", labels={"plan": "pro"}).position
    with counterfoil.open(location) as again:
        session = again.session("a", labels={"user": "7"})
        assert (session.labels, session.position) == ({"plan": "pro", "user": "7"}, position)
        assert names(again.sessions(labels={"plan": "pro", "user": "7"})) == ["a"]
        assert again.sessions(labels={"plan": "free"}) == []
        assert again.check().problems == []


@pytest.mark.parametrize("value", ["", "a\x00b", "\ud83d", "%'; --", "é" * 1000])
def test_any_text_is_a_labels_value(store, value):
    store.session("a", labels={"x": value})
    store.session("b", labels={"x": "other"})
    assert [info.labels for info in store.sessions(labels={"x": value})] == [{"x": value}]


@pytest.mark.parametrize(
    "labels", [{"user": 7}, {"": "x"}, {"a=b": "x"}, {1: "x"}, {"x": "y" * 2001}, "user=7"]
)
def test_a_bad_label_is_refused_before_the_session_is_made(store, labels):
    with pytest.raises(CounterfoilError) as refusal:
        store.session("a", labels=labels)
    assert (refusal.value.code, store.sessions()) == ("bad_label", [])


def test_labels_go_to_children_forks_and_snapshots_and_to_no_other_tenant(store, location, tmp_path):
    session = store.session("a", labels={"user": "7", "title": "Refund"})
    assert session.child("helper").labels == {"user": "7"}
    session.fork("fork").snapshot(tmp_path / "snapshot")
    assert {info.name: info.parent for info in store.sessions(labels={"user": "7"})} == {
        "a": None,
        "a/helper": "a",
        "fork": None,
        "fork/helper": "fork",
    }
    session.call("pay", ok)
    with counterfoil.open(location, tenant="other") as other:
        assert (other.sessions(labels={"user": "7"}), other.calls(labels={"user": "7"})) == ([], [])
        assert other.calls(tool="pay") == []
        assert other.restore(tmp_path / "snapshot").labels == session.labels


def test_sessions_are_narrowed_by_time_and_number(store):
    for name in "abc":
        store.session(name)
    assert names(store.sessions(limit=2)) == ["c", "b"]
    assert names(store.sessions(since=timedelta(hours=1))) == ["c", "b", "a"]
    assert store.sessions(limit=0) == store.sessions(since=datetime.now(UTC) + timedelta(hours=1)) == []


@pytest.mark.parametrize(
    "query", [{"limit": -1}, {"limit": "3"}, {"since": "7d"}, {"where": [7]}, {"tool": 7}]
)
def test_a_bad_query_is_refused(store, query):
    with pytest.raises(CounterfoilError) as refusal:
        store.calls(**query)
    assert refusal.value.code == "invalid_input"


def test_an_argument_is_found_however_it_was_spelled(session, store):
    for order in (
        7,
        7.0,
        "7",
        70,
        "07",
        [7],
        "x" * 300,
        f"{'x' * 149}y{'x' * 150}",
        {"id": 7, "a": [1]},
        None,
        True,
        2**20_000,
    ):
        session.call("refund", ok, {"order": order})

    def found(order):
        return [call.arguments["order"] for call in store.calls(where={"order": order})]

    assert sorted(map(repr, found(7))) == sorted(map(repr, found("7"))) == ["'7'", "7", "7.0"]
    for order in ([7], "x" * 300, {"a": [1.0], "id": 7}, None, True, 2**20_000):
        assert found(order) == [order]
    assert (found("[7]"), found('{"a":[1],"id":7}')) == ([[7]], [{"id": 7, "a": [1]}])
    assert found("[" * 5_000) == found("[7") == store.calls(tool="") == []
    assert store.calls(where={"absent": None}) == []


@pytest.mark.parametrize("sessions", [3, 30])
def test_every_query_agrees_with_a_look_at_all_calls(store, location, sessions, monkeypatch):
    monkeypatch.setattr(queries, "_FIRST_REACH", 2)  # so that each filter in turn proves to be the narrowest
    with counterfoil.open(location, tenant="other") as other:
        other.session("s1", labels={"user": "1"}).call("pay", broken, {"order": 2, "n": 7})
    choose = random.Random(sessions).choice
    made = [store.session(f"s{n}", labels={"user": str(n % 3), "all": "yes"}) for n in range(sessions)]
    for n in range(90):
        session, tool, arguments = choose(made), choose(["pay", "mail"]), {"order": choose([1, 2]), "n": n}
        if n % 15:
            session.call(tool, choose([ok, ok, broken]), arguments)
        else:
            session.begin(tool, arguments).release()
    everything, labels = store.calls(), {session.name: session.labels for session in made}
    choices = {
        "tool": [None, "pay"],
        "where": [None, {"order": 2}, {"order": 2, "n": 7}],
        "status": [None, "failed", "unknown"],
        "labels": [None, {"user": "1"}, {"all": "yes"}],
        "session": [None, "s1"],
    }
    for values in itertools.product(*choices.values()):
        tool, where, status, having, session = values
        expected = [
            call
            for call in everything
            if (
                tool in (None, call.tool)
                and status in (None, call.status)
                and session in (None, call.session)
            )
            and (where or {}).items() <= call.arguments.items()
            and (having or {}).items() <= labels[call.session].items()
        ]
        query = dict(zip(choices, values, strict=True))
        assert sorted(call.key for call in store.calls(**query)) == sorted(call.key for call in expected)
        newest = sorted(call.started for call in expected)[-5:]
        assert [call.started for call in store.calls(**query, limit=5)] == newest


def test_a_call_that_forks_share_is_found_once(session, store):
    session.call("pay", ok, key="a")
    store.session(session.fork("fork").name, labels={"branch": "b"})
    assert [call.session for call in store.calls(tool="pay")] == ["test"]
    assert [call.session for call in store.calls(tool="pay", labels={"branch": "b"})] == ["fork"]
    store.delete("test", "fork")
    assert store.calls(limit=9) == []


def test_an_unknown_call_is_found_by_the_label_of_a_fork_that_shares_it(session, store):
    session.begin("pay").release()
    store.session(session.fork("fork").name, labels={"branch": "b"})
    assert [call.session for call in store.calls(status="unknown", labels={"branch": "b"})] == ["fork"]


def test_an_agent_cannot_list_calls(session, store):
    session.call("pay", ok, {"card": "4242"})
    with pytest.raises(CounterfoilError) as refusal:
        store.as_agent().calls()
    assert refusal.value.code == "denied"


def test_deleting_by_label_takes_children_and_names_unknown_calls(store):
    store.session("a").child("older than the label")
    attempt = store.session("a", labels={"user": "7"}).begin("pay")
    attempt.release()
    store.session("b", labels={"user": "8"})
    assert store.delete(labels={"user": "7"}, older_than=3600).sessions == []
    planned = store.delete(labels={"user": "7"}, dry_run=True)
    report = store.delete(labels={"user": "7"})
    assert report.sessions == planned.sessions == ["a/older than the label", "a"]
    assert report.unknown == planned.unknown == [attempt.key]
    assert names(store.sessions()) == ["b"]
    with pytest.raises(CounterfoilError):
        store.delete(labels={})


def test_a_scrubbed_secret_finds_no_call_and_is_in_no_label(store):
    secret = "hunter2-made-up"
    store.session("a", labels={"title": f"Log in with {secret}"}).call("login", ok, {"password": secret})
    store.scrub(secret)
    assert store.sessions()[0].labels == {"title": "Log in with [counterfoil:scrubbed]"}
    assert (store.calls(where={"password": secret}), store.check().problems) == ([], [])


def test_a_fork_lists_a_call_that_became_unknown_only_in_its_parent(session, store):
    with session.begin("pay") as attempt:
        session.fork("fork")
    for query in ({}, {"tool": "pay"}):
        listed = [(c.key, c.session, c.status, c.waits) for c in store.calls(session="fork", **query)]
        assert listed == [(attempt.key, "fork", "unknown", True)]
