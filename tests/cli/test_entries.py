"""The rows that `show` and the inspector share."""

from datetime import UTC, datetime
from uuid import uuid4

import pytest

from counterfoil import Event, Policy
from counterfoil.display import messages
from counterfoil.display.entries import Entries
from counterfoil.display.entry import worded
from tests.support import played
from tests.support.chat import asks, result, user
from tests.support.played import tick
from tests.support.unknown import cut_off


def rows_of(store, session):
    return list(Entries(store, session).between(0, session.position))


def rows_wherever_cut(store, session):
    entries, end = Entries(store, session), session.position
    whole = list(entries.between(0, end))
    for cut in range(0, end, end // 12):
        assert [*entries.between(0, cut), *entries.between(cut, end)] == whole
    assert list(entries.between(0, end, backwards=True)) == whole[::-1]
    return whole


def test_rows_are_the_same_wherever_a_page_is_cut_and_a_very_slow_call_shows_both_ends(store, session):
    with session.begin("slow") as attempt:
        for n in range(130):
            session.call("quick", lambda: "done")
            session.add(user(f"note {n}"))
        attempt.complete("at last")
    whole = rows_wherever_cut(store, session)

    assert (whole[0].title, whole[0].status) == ("slow", "completed")
    assert (whole[-1].kind, whole[-1].title, whole[-1].text) == ("result", "slow", "at last")
    assert [entry.text for entry in whole if entry.title == "quick"] == ["done"] * 130


def test_a_hosts_calls_follow_the_parts_of_the_replies_that_asked_for_them(store, tmp_path, monkeypatch):
    """Each turn's calls are recorded before any of its messages. A short reach makes many windows."""
    monkeypatch.setattr("counterfoil.display.entries._HOSTS_REACH", 20)
    lived = []
    with played.ClaudeCode(store, tmp_path) as host:

        def log(role, block, **more):
            message = {"role": role, "content": [block], **more}
            host.write_log(
                {"type": role, "uuid": uuid4().hex, "sessionId": host.conversation, "message": message}
            )

        for turn in range(9):
            log("user", {"type": "text", "text": f"ask {turn}"})
            log("assistant", {"type": "text", "text": f"reply {turn}"}, id=f"reply-{turn}")
            store.sync_logs(host.log)
            uses = [host.shell(f"echo {turn} {n}") for n in range(2)]
            for use in uses:
                call = {"type": "tool_use", "id": use.id, "name": use.tool, "input": use.arguments}
                log("assistant", call, id=f"reply-{turn}")
            for use in uses:
                host.finish(use, "done", is_logged=False)
                log("user", {"type": "tool_result", "tool_use_id": use.id, "content": "done"})
            lived += [f"ask {turn}", f"reply {turn}", f"echo {turn} 0", f"echo {turn} 1"]
        store.sync_logs(host.log)
    whole = rows_wherever_cut(store, store.session(host.conversation))
    assert [entry.command or entry.text for entry in whole] == lived


def test_a_call_that_was_approved_is_one_row_which_says_by_whom(store):
    session = store.session("asked", policy=Policy(tools={"refund": {"approval": True}}))
    session.add(asks(("a", "refund", {})))
    (waiting,) = session.run_pending({"refund": pytest.fail})
    assert [entry.status for entry in rows_of(store, session)] == ["awaiting_approval"]

    store.approve(waiting.key, by="Ann", note="Paid twice.")
    session.run_pending({"refund": lambda: "refunded"})
    (row,) = rows_of(store, session)
    assert (row.status, row.text, row.remarks) == ("completed", "refunded", ["approved by Ann: Paid twice."])


def test_a_fork_and_a_sub_agent_are_rows_where_they_began(store, session):
    session.add(user("one"))
    session.fork("other")
    tick()
    session.child("helper").add(user("help"))
    tick()
    session.add(user("two"))
    assert [entry.session or entry.text for entry in rows_of(store, session)] == [
        *("one", "test/helper", "other", "two")
    ]
    assert [(entry.session, entry.there) for entry in rows_of(store, store.session("other"))][-1] == (
        "test",
        2,
    )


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


def test_an_event_of_an_unforeseen_kind_shows_its_fields_and_handles_without_digests():
    data = {"path": "a.txt", "status": "passed", "digest": b"\xff", "files": [{"handle": "cf_aaaaaaaaaaaaa"}]}
    event = Event(position=2, kind="file_weighed", at=datetime.now(UTC), data=data)
    entry = worded(event)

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
