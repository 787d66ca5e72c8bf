import pytest

from tests.support.cli import cli, on_terminal
from tests.support.unknown import cut_off


def test_a_call_that_happened_replays_the_owners_result(session, location):
    key = cut_off(session, id="a", to="ann").key
    assert [call["key"] for call in cli("resolve", "--json", store=location).json] == [key]

    cli("resolve", key, "--happened", "--result", "Sent.", store=location)
    assert session.call("send", pytest.fail, {"to": "ann"}, id="a").value == "Sent."
    assert "[not_unknown]" in cli("resolve", key, "--not-happened", store=location, status=1).err


def test_an_id_that_two_sessions_use_needs_the_session_and_then_that_call_runs_again(store, location):
    first, second = store.session("first"), store.session("second")
    keys = [cut_off(session, id="call_0").key for session in (first, second)]
    refusal = cli("resolve", "call_0", "--not-happened", "--json", store=location, status=1).json["error"]
    assert refusal["code"] == "ambiguous_call"
    assert all(key in refusal["message"] for key in keys)

    cli("resolve", "call_0", "--session", "second", "--not-happened", store=location)
    assert [session.call("send", lambda: "sent").status for session in (first, second)] == [
        "unknown",
        "completed",
    ]


def test_without_an_answer_it_shows_the_call_and_settles_nothing(store, session, location):
    ran = cli("resolve", cut_off(session, to="ann").key, store=location, status=2)
    assert 'to="ann"' in ran.err
    assert "--not-happened" in ran.err
    assert len(store.calls(status="unknown")) == 1


def test_a_narrow_terminal_gets_each_key_in_one_piece(session, location):
    with session.begin("deploy_to_production", {"service": "checkout " * 9}) as attempt:
        pass
    status, shown = on_terminal("resolve", store=location, env={"COLUMNS": "60", "NO_COLOR": "1"})
    heading, row = shown.splitlines()[:2]
    assert status == 0 and row.startswith(f"{attempt.key}  test")
    assert heading.index("started") == row.index("deploy_to_production") + len("deploy_to_production  ")
