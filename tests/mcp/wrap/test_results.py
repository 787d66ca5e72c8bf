"""Large results leave the context, and can be read back."""

import base64
import json
import re

from tests.support.cli import cli
from tests.support.mcp import outcome, text_of

LOG = "".join(f"line {n}: {'the marker' if n == 13_007 else 'routine'}\n" for n in range(1, 20_001))
OBJECTS = json.dumps([{"id": n, "name": f"object {n} é"} for n in range(5_000)], ensure_ascii=False)
IMAGE = {"type": "image", "mimeType": "image/png", "data": "QUJD" * 20_000}


def text(content, **more):
    return {"type": "text", "text": content, **more}


def handle_of(result):
    handle = outcome(result)["data"]["handle"]
    assert handle in text_of(result)
    return handle


def recall(wrap, handle, **options):
    return wrap.answered_here("recall", {"handle": handle, **options})


def test_search_finds_a_marker_without_running_the_tool_again(gateway, store):
    wrap = gateway("--server", "logs", "--session", "run")
    stub = wrap.run("look", result=LOG)
    assert len(text_of(stub)) <= 4_000
    assert outcome(stub)["status"] == "completed"
    assert "line 13007: the marker" in text_of(recall(wrap, handle_of(stub), search="marker"))
    info = store.artifacts.info(handle_of(stub))
    assert (info.tool, info.server, info.session, info.size) == ("look", "logs", "run", len(LOG))


def test_a_query_picks_one_object_and_pages_join_up_to_the_original(gateway):
    wrap = gateway()
    handle = handle_of(wrap.run("look", result=OBJECTS))
    picked = text_of(recall(wrap, handle, query="[4321]")).partition("\n")[2]
    assert json.loads(picked) == {"id": 4321, "name": "object 4321 é"}

    pages, step = [], {"tool": "recall", "arguments": {"handle": handle}}
    while step:
        page = wrap.answered_here(step["tool"], step["arguments"])
        assert len(text_of(page)) <= 20_000
        pages.append(text_of(page).partition("\n")[2])
        step = outcome(page)["next_action"]
        assert step is None or step["arguments"]["offset"] == outcome(page)["data"]["next_offset"]
    assert "".join(pages) == OBJECTS


def test_a_recalled_page_under_a_prefixed_name_is_not_stored_behind_another_stub(gateway):
    inner = gateway()
    page = recall(inner, handle_of(inner.run("look", result=LOG)))
    outer = gateway("--inline-chars", "5000", tools=[{"name": "logs__recall"}])
    assert outer.run("logs__recall", result=page) == page
    assert text_of(outer.run("logs__recall", result=text_of(page))) == text_of(page)
    assert len(text_of(outer.run("logs__recall", result=LOG))) <= 4_000


def test_a_deleted_handle_a_mistyped_one_and_a_bad_regex_get_different_answers(gateway, store):
    wrap = gateway()
    handle = handle_of(wrap.run("look", result=LOG))
    answers = [recall(wrap, handle, regex="("), recall(wrap, "nonsense"), recall(wrap, handle + "x")]
    store.artifacts.delete(handle)
    answers.append(recall(wrap, handle))
    assert all(answer["isError"] for answer in answers)
    assert [outcome(answer)["status"] for answer in answers] == ["invalid_input"] * 2 + ["not_found"] * 2
    assert len({outcome(answer)["code"] for answer in answers}) == 4


def test_a_handle_works_in_another_session_unless_recall_is_limited_to_its_own(gateway):
    handle = handle_of(gateway().run("look", result=LOG))
    assert outcome(recall(gateway(), handle))["status"] == "completed"
    limited = gateway("--own-handles-only")
    assert outcome(recall(limited, handle))["status"] == "not_found"
    assert outcome(recall(limited, handle_of(limited.run("look", result=LOG))))["status"] == "completed"


def test_emoji_nul_and_lone_surrogates_are_stored_whole_and_sent_as_valid_unicode(gateway, store):
    wrap = gateway()
    odd = "😀" * 30_000 + "left\x00right \ud83d"
    handle = handle_of(wrap.run("look", result=odd))
    assert store.artifacts.read(handle) == odd.encode("utf-8", "surrogatepass")
    assert "1 match" in text_of(recall(wrap, handle, search="right"))
    assert text_of(wrap.run("look", result="half \ud83d")) == "half \ufffd"


def test_nan_is_stored_whole_and_sent_as_strict_json(gateway, store):
    wrap = gateway()
    key = {"counterfoil/key": "k"}
    small = {"content": [], "structuredContent": {"mean": float("nan")}}
    assert wrap.run("look", meta=key, result=small)["structuredContent"] == {"mean": "NaN"}
    assert wrap.answered_here("look", meta=key)["structuredContent"] == {"mean": "NaN"}

    large = wrap.run("look", result={"content": [], "structuredContent": {"means": [float("nan")] * 9_000}})
    assert store.artifacts.read(handle_of(large)).count(b"NaN") == 9_000


def test_an_error_flag_an_image_and_unknown_fields_survive_the_shortening(gateway):
    wrap = gateway()
    content = [text("A caption."), text(LOG, annotations={"priority": 1}), IMAGE]
    stub = wrap.run("send", result={"content": content, "isError": True, "_meta": {"m": 1}, "new": 2})
    caption, shortened, image = stub["content"]
    assert (caption, shortened["annotations"], image) == (content[0], {"priority": 1}, IMAGE)
    assert len(shortened["text"]) <= 4_000
    assert (stub["isError"], stub["_meta"]["m"], stub["new"]) == (True, 1, 2)
    assert outcome(stub)["status"] == "failed"


def test_a_large_image_alone_passes_unchanged_and_is_replayed(gateway):
    wrap = gateway()
    key, result = {"counterfoil/key": "k"}, {"content": [IMAGE | {"data": "QUJD" * 200_000}]}
    assert wrap.run("look", meta=key, result=result) == result
    assert result["content"][0] in wrap.answered_here("look", meta=key)["content"]


def test_many_small_blocks_count_together_and_none_is_lost(gateway, store):
    wrap = gateway()
    content = [text(f"row {n}") for n in range(5_000)]
    content += [{"type": "resource_link", "uri": f"file:///{n}", "name": str(n)} for n in range(1_000)]
    content.append({"type": "resource", "resource": {"uri": "file:///notes", "text": "the notes"}})
    stub = wrap.run("look", result={"content": content})
    assert len(json.dumps(stub)) < 6_000
    stored = store.artifacts.read(handle_of(stub)).decode()
    assert stored.startswith("row 0\nrow 1\n")
    assert all(part in stored for part in ("row 4999", "file:///999", "file:///notes", "the notes"))


def test_a_large_embedded_resource_is_shortened_in_place(gateway, store):
    wrap = gateway()
    block = {"type": "resource", "resource": {"uri": "file:///log", "text": LOG}}
    stub = wrap.run("look", result={"content": [block]})
    assert stub["content"][0]["resource"]["uri"] == "file:///log"
    assert len(json.dumps(stub)) < 6_000
    assert store.artifacts.read(handle_of(stub)) == LOG.encode()


def test_large_structured_content_is_shortened_and_its_handle_is_in_the_text_too(gateway, store):
    wrap = gateway()
    structured = {"rows": json.loads(OBJECTS)}
    stub = wrap.run("look", result={"content": [text("5,000 rows")], "structuredContent": structured})
    assert len(json.dumps(stub)) < 12_000
    assert stub["content"][0] == text("5,000 rows")
    assert handle_of(stub) in json.dumps(stub["structuredContent"])
    assert json.loads(store.artifacts.read(handle_of(stub))) == structured


def test_large_text_and_different_structured_content_are_both_kept(gateway, store):
    wrap = gateway()
    structured = {"rows": json.loads(OBJECTS)}
    stub = wrap.run("look", result={"content": [text(LOG)], "structuredContent": structured})
    assert len(json.dumps(stub, ensure_ascii=False)) < 12_000
    assert store.artifacts.read(handle_of(stub)) == LOG.encode()
    other = re.search(r"cf_\w+", json.dumps(stub["structuredContent"]))[0]
    assert other in text_of(stub)
    assert json.loads(store.artifacts.read(other)) == structured


def test_a_reply_stays_small_when_its_preview_is_all_escapes(gateway):
    wrap = gateway()
    noisy = '"\\\x01\n' * 50_000
    request = wrap.start("look")
    wrap.server.reply(request, {"content": [text(noisy)], "structuredContent": {"content": noisy}})
    assert len(wrap.client.line().decode()) < 12_000


def test_the_inline_size_is_in_characters_and_can_be_set_for_each_tool(gateway):
    wrap = gateway("--inline-chars", "5000", "--inline-chars", "look=30000")
    assert outcome(wrap.run("send", result="é" * 5_000)) is None
    assert handle_of(wrap.run("send", result="é" * 5_001))
    assert outcome(wrap.run("look", result="x" * 30_000)) is None


def test_show_prints_what_the_model_saw(gateway, location):
    wrap = gateway("--session", "run")
    wrap.run("send", {"to": "ann"}, result="Sent to Ann.")
    assert "Sent to Ann." in cli("show", "run", store=location).out


def test_a_search_with_no_handle_looks_through_small_and_large_results_of_its_session(gateway):
    gateway().run("look", result="a marker in another session")
    wrap = gateway()
    wrap.run("send", result="The small marker.")
    handle = handle_of(wrap.run("look", result=LOG))
    for _ in range(2):
        found = text_of(wrap.answered_here("recall", {"search": "marker"}))
        assert [found.count(each) for each in ("small marker", "13007: the marker", "another")] == [1, 1, 0]
        assert handle in found


def test_a_stored_picture_is_recalled_as_one(gateway, store):
    picture = b"\x89PNG\r\n\x1a\n" + bytes(100)
    block = recall(gateway(), store.artifacts.put(picture).handle)["content"][-1]
    assert (block["mimeType"], base64.b64decode(block["data"])) == ("image/png", picture)
