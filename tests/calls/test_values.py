import dataclasses
import datetime
import json
import math
import sys

import pytest

import counterfoil
from tests.support.chat import asks, assert_valid, results_in, user

LOSSLESS = {
    "empty": "",
    "none": None,
    "nul": "left\x00right",
    "surrogate": "half \ud83d",
    "looks like JSON": '{"a": 1}',
    "long text": "é😀\ud800\n" * 300_000,
    "bytes": b"plain",
    "invalid UTF-8": b"\xff\x00\xfe",
    "long bytes": bytes(range(256)) * 8_000,
    "json": {"a": [1, 2.5, True, None, {"b": "\udc00"}], "big": 2**80, "far": math.inf},
    "long json": [{"n": n, "far": -math.inf} for n in range(20_000)],
    "bytes in json": {"data": b"\xff" * 300_000},
    "two halves of a pair": ["\ud83d\ude00" * 20_000],
}


@pytest.mark.parametrize("name", LOSSLESS)
def test_a_replayed_value_equals_the_first_and_the_view_is_strict(store, location, name):
    value = LOSSLESS[name]
    session = store.session("s")
    session.add(asks(("a", "get", {})))
    assert session.call("get", lambda: value, id="a").value is value
    with counterfoil.open(location) as reopened:
        replay = reopened.session("s").call("get", pytest.fail, id="a")
        is_same = replay.value == value and type(replay.value) is type(value)
        assert is_same
        assert_valid(reopened.session("s").view())


def test_nan_is_stored_as_itself_and_shown_as_strict_json(session):
    shown = session.call("stats", lambda: {"mean": math.nan}, key="k").text
    assert json.loads(shown, parse_constant=pytest.fail) == {"mean": "NaN"}
    assert math.isnan(session.call("stats", pytest.fail, key="k").value["mean"])


@dataclasses.dataclass
class Receipt:
    id: int
    on: datetime.date


class Opaque:
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


def circular():
    loop = []
    loop.append(loop)
    return loop


def deep():
    nest = []
    for _ in range(sys.getrecursionlimit() * 2):
        nest = [nest]
    return nest


@pytest.mark.parametrize("make", [object, Opaque, circular, deep, lambda: 10**5000, lambda: {(1, 2): {3}}])
def test_a_result_that_is_not_json_still_completes_its_call(session, make):
    session.add(asks(("a", "send", {})))
    assert session.call("send", make, id="a").status == "completed"
    assert session.call("send", pytest.fail, id="a").status == "completed"
    assert_valid(session.view())


def test_other_objects_come_back_in_their_nearest_json_form(session):
    session.call("pay", lambda: (Receipt(7, datetime.date(2026, 1, 2)), {2, 1}), key="k")
    assert session.call("pay", pytest.fail, key="k").value == [{"id": 7, "on": "2026-01-02"}, [1, 2]]


def test_a_result_too_large_to_store_does_not_fail_or_repeat_its_effect(location):
    with counterfoil.open(location, limits=counterfoil.Limits(artifact_bytes=30_000)) as store:
        session = store.session("s")
        first = session.call("send", lambda: "x" * 50_000, key="k")
        assert (first.status, first.code, len(first.value)) == ("completed", "not_stored", 50_000)
        assert session.call("send", pytest.fail, key="k").status == "completed"


def test_a_call_whose_result_was_deleted_still_replays(store, session):
    store.artifacts.delete(session.call("send", lambda: "x" * 50_000, key="k").handle)
    replay = session.call("send", pytest.fail, key="k")
    assert replay.status == "completed"
    with pytest.raises(counterfoil.CounterfoilError, match="deleted"):
        _ = replay.value


def test_a_replayed_stub_stays_within_its_limit(session):
    for _ in range(2):
        assert len(session.call("log", lambda: "a line of text\n" * 50_000, key="k").text) <= 4_000


def test_a_tool_can_have_its_own_inline_limit(store):
    policy = counterfoil.Policy(inline_chars=5_000, tools={"wide_*": {"inline_chars": 50_000}})
    session = store.session("s", policy=policy)
    assert session.call("narrow", lambda: "x" * 5_000).handle is None
    assert session.call("narrow", lambda: "x" * 5_001).handle
    assert store.session("s").call("wide_read", lambda: "x" * 50_000).handle is None


def test_odd_text_in_messages_and_arguments_is_kept_and_shown_valid(store, session):
    odd = "nul \x00 half \ud83d"
    session.add(user(odd), asks(("a", "echo", {"text": odd})))
    assert session.run_pending({"echo": lambda text: text})[0].value == odd
    assert store.calls()[0].arguments == {"text": odd}
    assert results_in(session.view()) == ["nul \x00 half \ufffd"]
    assert_valid(session.view())


def test_an_async_tool_is_not_mistaken_for_done_by_the_sync_api(session):
    async def send():
        pytest.fail("it ran")

    async def stream():
        yield pytest.fail("it ran")

    for tool in (send, stream):
        result = session.call("send", tool)
        assert (result.status, "counterfoil.aio" in result.text) == ("failed", True)


def test_a_result_that_cannot_be_printed_or_stored_is_still_completed(session):
    awkward = {"raw": b"x", "number": 10**5000}
    for _ in range(2):
        assert session.call("send", lambda: awkward, key="k").value == awkward
    with session.begin("send", key="odd") as attempt, attempt.running():
        attempt.complete("sent", content=7)
    assert (attempt.result.status, attempt.result.code) == ("completed", "not_stored")
    assert session.call("send", pytest.fail, key="odd").status == "completed"
