"""Large and awkward results, from the call that returns them to the recall that reads them."""

import json
import time

import pytest

import counterfoil
from counterfoil import CounterfoilError, Policy
from tests.support.chat import asks, assert_valid, result, results_in
from tests.support.crashes import in_child
from tests.support.recall import numbered_log, page

LOG = numbered_log(20_000, line_13007="the MARKER is here")
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}


def pages(session, handle, **options):
    replies = [session.recall(handle, **options)]
    while offset := replies[-1].next_offset:
        replies.append(session.recall(handle, **options, offset=offset))
    return replies


def refusal(function, *arguments):
    with pytest.raises(CounterfoilError) as caught:
        function(*arguments)
    return caught.value


def test_a_marker_deep_in_a_log_is_found_without_running_the_tool_again(session):
    runs = []
    session.add(asks(("a", "read_log", {})))
    (read,) = session.run_pending({"read_log": lambda: runs.append(1) or LOG})
    session.add(asks(("b", "recall", {"handle": read.handle, "search": "marker"})))
    session.run_pending({})

    stub, found = results_in(session.view())
    assert len(stub) <= 4_000
    assert "MARKER" not in stub
    assert f"\n13007:{LOG.index('MARKER')}: the MARKER is here\n" in found
    assert runs == [1]


@pytest.mark.parametrize("returned", [json.dumps, list], ids=["as text", "as a value"])
def test_objects_on_one_line_can_be_queried_and_their_pages_join_up(session, returned):
    objects = [{"id": n, "name": f"item {n}"} for n in range(5_000)]
    handle = session.call("list", lambda: returned(objects)).handle

    assert json.loads(page(session.recall(handle, query="[4321]"))) == objects[4321]
    assert "".join(map(page, pages(session, handle))) == json.dumps(objects)


@pytest.mark.parametrize("tool", ["recall", "mcp__files__recall", "files.recall", "counterfoil_recall"])
def test_a_recalled_page_is_not_put_behind_another_stub_and_every_page_advances(store, tool):
    session = store.session("tight", policy=Policy(inline_chars=1_000))
    handle = session.call("read_log", lambda: LOG).handle
    offset, seen = 0, []
    while offset is not None:
        reply = session.recall(handle, offset=offset)
        passed = session.call(tool, lambda offset, reply=reply: reply, {"offset": offset}, effect="read")
        assert (passed.handle, passed.text) == (None, reply)
        assert reply.next_offset is None or reply.next_offset > offset
        seen.append(page(passed.text))
        offset = reply.next_offset
    assert "".join(seen) == LOG


def test_a_result_is_there_ninety_days_and_one_restart_later(location, monkeypatch):
    def long_ago():
        then_ns = time.time_ns() - 90 * 86_400 * 10**9
        monkeypatch.setattr(time, "time_ns", lambda: then_ns)
        monkeypatch.setattr(time, "time", lambda: then_ns / 1e9)
        with counterfoil.open(location) as store:
            store.session("old").call("read_log", lambda: LOG)

    assert in_child(long_ago) == 0
    with counterfoil.open(location) as store:
        (outcome,) = store.session("old").events(kinds=["outcome"])
        assert "://" in location or time.time() - outcome.at.timestamp() > 89 * 86_400
        assert "13007:" in store.session("new").recall(outcome.data["output"]["handle"], search="MARKER")


def test_a_deleted_handle_and_a_mistyped_one_get_different_messages(store, session):
    handle = session.call("read_log", lambda: LOG).handle
    store.artifacts.delete(handle)
    deleted, mistyped = refusal(session.recall, handle), refusal(session.recall, f"{handle[:-1]}0")

    assert (deleted.code, mistyped.code) == ("deleted", "not_found")
    assert "deleted" in deleted.message
    assert "deleted" not in mistyped.message


def test_own_handles_only_makes_another_sessions_handle_look_as_if_it_never_existed(store):
    theirs = store.session("theirs").call("read_log", lambda: LOG).handle
    session = store.session("mine", policy=Policy(own_handles_only=True))
    mine = session.call("read_log", lambda: LOG).handle
    never = f"{theirs[:-1]}0"

    assert "13007:" in session.recall(mine, search="MARKER")
    assert refusal(session.recall, theirs).message == refusal(session.recall, never).message.replace(
        never, theirs
    )


@pytest.mark.parametrize("shift", range(4))
def test_an_emoji_across_the_previews_edge_is_whole_or_absent(store, session, shift):
    text = "x" * shift + "😀" * 30_000
    read = session.call("read", lambda: text)

    assert "😀" in read.text
    assert "\ufffd" not in read.text
    assert store.artifacts.read(read.handle) == text.encode()


@pytest.mark.parametrize("padding", ["", "x" * 30_000], ids=["inline", "stubbed"])
@pytest.mark.parametrize("odd", ["left\x00right", "half \ud83d pair", {"mean": float("nan")}], ids=ascii)
def test_odd_values_are_stored_whole_and_sent_as_valid_unicode_and_strict_json(session, odd, padding):
    value = odd + padding if isinstance(odd, str) else {**odd, "padding": padding}
    session.add(asks(("a", "read", {})))
    session.call("read", lambda: value, {}, id="a")

    assert repr(session.call("read", pytest.fail, {}, id="a").value) == repr(value)
    assert_valid(view := session.view())
    if isinstance(odd, dict) and not padding:
        json.loads(results_in(view)[0], parse_constant=pytest.fail)


def test_search_sees_past_a_nul(session):
    handle = session.call("read", lambda: f"{LOG}left\x00right").handle
    assert f"\n20001:{len(LOG) + 5}: " in session.recall(handle, search="right")


def test_a_large_failure_is_still_a_failure_behind_its_stub(session):
    def build():
        raise RuntimeError(LOG)

    failed = session.call("build", build)
    assert failed.status == "failed"
    assert len(failed.text) <= 4_000
    assert "13007:" in session.recall(failed.handle, search="MARKER")


def test_an_image_beside_a_large_text_survives_the_shortening(session):
    session.add(asks(("a", "screenshot", {})), result("a", [{"type": "text", "text": LOG}, IMAGE]))
    ((text, image),) = results_in(session.view())

    assert text["text"].startswith("[Stored as cf_")
    assert image == IMAGE


def test_a_results_artifact_knows_where_it_came_from(store, session):
    with session.begin("read_log", server="logs") as attempt:
        info = store.artifacts.info(attempt.complete(LOG).handle)
    assert (info.tool, info.server, info.session, info.kind) == ("read_log", "logs", "test", "result")
    assert (info.size, info.lines, info.content_type) == (len(LOG), 20_000, "text/plain")
