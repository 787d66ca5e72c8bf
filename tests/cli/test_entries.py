"""The rows that `show` and the inspector share."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from counterfoil import Event
from counterfoil.display import messages
from counterfoil.display.entries import Entries
from tests.support.chat import asks, result, user
from tests.support.unknown import cut_off


def test_rows_are_the_same_wherever_a_page_is_cut_and_a_slow_call_shows_both_ends(store, session):
    with session.begin("slow") as attempt:
        for n in range(30):
            session.call("quick", lambda: "done")
            session.add(user(f"note {n}"))
        attempt.complete("at last")
    entries, end = Entries(store, session), session.position
    whole = list(entries.between(0, end))

    assert (whole[0].title, whole[0].status) == ("slow", "completed")
    assert (whole[-1].kind, whole[-1].title, whole[-1].text) == ("result", "slow", "at last")
    assert [entry.text for entry in whole if entry.title == "quick"] == ["done"] * 30
    for cut in range(0, end, 7):
        assert [*entries.between(0, cut), *entries.between(cut, end)] == whole


def test_a_result_that_was_only_added_claims_no_duration_and_a_call_not_yet_made_stays_in_its_message(
    store, session
):
    session.add(asks(("a", "first", {}), ("b", "second", {})), result("a", "done"))
    message, call = Entries(store, session).between(0, session.position)
    assert (message.text, call.title, call.seconds) == ("-> second", "first", None)


def test_a_call_shows_where_it_stands_now(store, session):
    key = cut_off(session).key
    session.call("send", pytest.fail)
    session.resolve(key, happened=False)
    statuses = [entry.status for entry in Entries(store, session).between(0, session.position)]
    assert statuses == ["not_run", "held_back", "did_not_happen"]


def test_an_event_of_an_unforeseen_kind_shows_its_fields_and_handles_without_digests(store):
    data = {"path": "a.txt", "status": "passed", "digest": b"\xff", "files": [{"handle": "cf_aaaaaaaaaaaaa"}]}
    event = Event(position=2, kind="file_weighed", at=datetime.now(UTC), data=data)
    (entry,) = Entries(store, SimpleNamespace(events=lambda **_: [event])).between(0, 2)

    assert (entry.title, entry.status, entry.handles) == ("file weighed", "passed", ["cf_aaaaaaaaaaaaa"])
    assert entry.summary == 'path="a.txt"  files=[{"handle": "cf_aaaaaaaaaaaaa"}]'


@pytest.mark.parametrize(
    ("message", "speaker", "text"),
    [
        (asks(("a", "ls", {"path": "."})), "assistant", '-> ls path="."'),
        (asks(("a", "ls", '{"path": "a')), "assistant", '-> ls {"path": "a'),
        ({"type": "function_call", "call_id": "a", "name": "ls", "arguments": "{}"}, "assistant", "-> ls"),
        ({"type": "function_call_output", "call_id": "a", "output": "a.txt"}, "tool", "a.txt"),
        ({"type": "reasoning", "summary": [{"text": "Hm."}]}, "assistant", "[thinking] Hm."),
        ({"role": "user", "content": [{"type": "tool_result", "content": [{"text": "ok"}]}]}, "tool", "ok"),
        ({"role": "user", "content": [{"type": "image", "source": {"data": "AAAA"}}]}, "user", "[image]"),
        ({"role": "user", "content": [{"type": "new", "n": 1}]}, "user", '[new] {"type": "new", "n": 1}'),
    ],
)
def test_a_message_of_any_provider_is_readable(message, speaker, text):
    assert (messages.speaker(message), messages.as_text(messages.parts(message))) == (speaker, text)
