"""Every cell of the table of calls, through the public API."""

import pytest

import counterfoil
from tests.support.chat import asks

TO_ANN = {"to": "ann"}


def reach(session, state, effect):
    """Put the call `first` in a state, and return what must be kept alive for it to stay there."""
    if state in ("pending", "denied"):
        session.add(asks(("first", "send", TO_ANN)))
        return session.deny("first", "no") if state == "denied" else None
    attempt = session.begin("send", TO_ANN, id="first", effect=effect)
    if state == "running":
        return attempt
    if state == "abandoned":
        attempt.interrupt("it timed out")
        return attempt
    with attempt:
        if state == "suspended":
            attempt.suspend()
        elif state == "failed":
            attempt.fail("refused")
        elif state in ("completed", "undelivered"):
            attempt.complete("sent")
        if state == "completed":
            attempt.deliver()
    if state == "undone":
        session.resolve(attempt.key, happened=False)
    return None


def what_happens(store, session, id, effect):
    known = {call.key for call in store.calls()}
    attempt = session.begin("send", TO_ANN, id=id, effect=effect, wait=False)
    if attempt is None:
        return "waits"
    with attempt:
        if attempt.result is None:
            return "continues" if attempt.key in known else "runs"
        return "unknown" if attempt.result.status == "unknown" else f"replays {attempt.result.status}"


WRITE, REPEATABLE = ("write",), ("read", "idempotent")
CELLS = [
    # The first call's state and effect; asked for again; an identical call under a new identity.
    ("pending", WRITE + REPEATABLE, "runs", "runs"),
    ("running", WRITE + REPEATABLE, "waits", "runs"),
    ("abandoned", WRITE, "waits", "waits"),
    ("abandoned", REPEATABLE, "waits", "runs"),
    ("suspended", WRITE + REPEATABLE, "continues", "runs"),
    ("completed", WRITE + REPEATABLE, "replays completed", "runs"),
    ("undelivered", WRITE, "replays completed", "replays completed"),
    ("undelivered", REPEATABLE, "replays completed", "runs"),
    ("failed", WRITE, "replays failed", "runs"),
    ("failed", REPEATABLE, "continues", "runs"),
    ("interrupted", REPEATABLE, "continues", "continues"),
    ("interrupted", WRITE, "unknown", "unknown"),
    ("undone", WRITE, "continues", "runs"),
    ("denied", WRITE + REPEATABLE, "replays failed", "runs"),
]


@pytest.mark.parametrize(
    ("state", "effect", "id", "expected"),
    [
        (state, effect, id, expected)
        for state, effects, again, identical in CELLS
        for effect in effects
        for id, expected in (("first", again), ("second", identical))
    ],
)
def test_a_call_does_what_the_table_says(store, session, state, effect, id, expected):
    alive = reach(session, state, effect)
    assert what_happens(store, session, id, effect) == expected
    if alive:
        alive.release()


def test_an_undelivered_outcome_is_given_once(session, mail):
    reach(session, "undelivered", "write")
    assert session.call("send", mail, TO_ANN).replayed
    assert not session.call("send", mail, TO_ANN).replayed
    assert mail.sent == ["ann"]


def test_an_undelivered_outcome_is_not_given_after_the_window(location, mail, eventually):
    with counterfoil.open(location, limits=counterfoil.Limits(retry_window_seconds=0)) as store:
        session = store.session("test")
        reach(session, "undelivered", "write")
        ended = store.calls()[0].ended
        eventually(lambda: ended.now(ended.tzinfo).timestamp() > ended.timestamp() + 0.002)
        assert not session.call("send", mail, TO_ANN).replayed


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ("running", "waits"),
        ("completed", "replays completed"),
        ("failed", "runs"),
        ("interrupted", "unknown"),
    ],
)
def test_for_a_once_tool_an_identical_call_is_a_retry(store, state, expected):
    session = store.session("once", policy=counterfoil.Policy(tools={"send": {"once": True}}))
    alive = reach(session, state, "write")
    assert what_happens(store, session, "second", "write") == expected
    if alive:
        alive.release()
