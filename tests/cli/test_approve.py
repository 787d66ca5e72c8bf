import pytest

from counterfoil import Policy
from tests.support.cli import cli
from tests.support.unknown import cut_off


@pytest.fixture
def refund(store):
    session = store.session("shop", policy=Policy(tools={"refund": {"approval": True}}))
    return lambda **arguments: session.call("refund", lambda **_: "refunded", arguments)


def test_it_lists_all_of_what_would_run_and_decides_once(store, location, refund):
    arguments = {"order": 7, "to": "a\u200bnn", "reason": "\x1b[2Jlate\n" + "very " * 1_000 + "late"}
    key = refund(**arguments).key
    listed = cli("approve", store=location).out
    assert key in listed and '"order": 7' in listed and "very " * 1_000 in listed and "\x1b" not in listed
    assert r'"a\u200bnn"' in listed
    assert [call["arguments"] for call in cli("approve", "--json", store=location).json] == [arguments]

    decided = cli("approve", key, "--by", "Bo", "--note", "Fine.", "--json", store=location).json
    assert (decided["status"], decided["decided_by"], decided["note"]) == ("approved", "Bo", "Fine.")
    assert "approved by Bo" in cli("approve", key, "--deny", store=location, status=1).err
    assert refund(**arguments).value == "refunded"
    assert "No call awaits" in cli("approve", store=location).err


def test_it_decides_only_the_call_that_is_named(store, session, location, refund):
    key = refund(order=7).key
    cli("approve", "--deny", store=location, status=2)
    assert "[not_found]" in cli("approve", key, "--session", "test", store=location, status=1).err
    assert "[not_found]" in cli("approve", key[:-1], store=location, status=1).err
    cli("approve", key, "--deny", "--note", "Too late.", store=location)
    assert refund(order=7).text.endswith("Too late.")


def test_the_check_fails_while_any_call_waits_for_a_person(store, session, location, refund):
    keys = [cut_off(session).key, refund(order=7).key]
    assert [
        call["key"] for call in cli("resolve", "--check", "--json", store=location, status=1).json
    ] == keys
    store.resolve(keys[0], happened=True)
    assert keys[1] in cli("resolve", "--check", store=location, status=1).out
    cli("resolve", "--check", "--session", "test", store=location)
    store.approve(keys[1])
    cli("resolve", "--check", store=location)
    cli("resolve", "--check", keys[0], store=location, status=2)
