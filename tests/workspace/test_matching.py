import codecs
import json
import os

import pytest

from counterfoil.values import SCRUB_MARK
from tests.support.files import change, edit, fill, refusal, rewrite_keeping_times, tree

UTF16 = codecs.BOM_UTF16_LE


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"red\r\nblue\r\n", "red\nblue", "red\ngreen\nblue", b"red\r\ngreen\r\nblue\r\n"),
        (b"red\r\nblue\r\n", "red\r\nblue", "red\r\ngreen\r\nblue", b"red\r\ngreen\r\nblue\r\n"),
        (b"red\nblue\n", "red\r\nblue", "red\r\ngreen", b"red\ngreen\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nB\nc\n", b"a\r\nB\nc\r\nd\n"),
        (b"a\rb\r", "a\n", "a\nz\n", b"a\rz\rb\r"),
        (b"n=1\n# caf\xe9\n", "n=1", "n=2", b"n=2\n# caf\xe9\n"),
        (b"# caf\xe9\n", "café", "thé", b"# th\xe9\n"),
        ("n=1 # 日本語\n".encode("shift_jis"), "n=1", "n=2", "n=2 # 日本語\n".encode("shift_jis")),
        (b"p\nq", "p", "P", b"P\nq"),
        (b"\xef\xbb\xbfold\n", "old", "new", b"\xef\xbb\xbfnew\n"),
        (UTF16 + "é\r\nb".encode("utf-16-le"), "é\n", "😀\n\n", UTF16 + "😀\r\n\r\nb".encode("utf-16-le")),
        (b"\xfe\xff\x00a\x00\n", "a", "bc", b"\xfe\xff\x00b\x00c\x00\n"),
        (b"cost = 1\n", "1", r"$& \1 \g<0>", b"cost = $& \\1 \\g<0>\n"),
        (b"a.b\naxb\n", "a.b", "", b"\naxb\n"),
    ],
)
def test_an_edit_changes_only_the_bytes_asked_for(workspace, given, root, before, old, new, after):
    given({"f": before})
    workspace.edit([change("f", old, new)])
    assert tree(root) == {"f": after}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"\xef\xbb\xbfold\n", b"\xef\xbb\xbfnew\n"),
        (b"old\r\n", b"new\r\n"),
        (UTF16 + "old\n".encode("utf-16-le"), UTF16 + "new\n".encode("utf-16-le")),
    ],
)
def test_overwriting_keeps_the_mark_the_encoding_and_the_line_endings(workspace, given, root, before, after):
    given({"f": before})
    workspace.write("f", "new\n")
    assert tree(root) == {"f": after}


def test_the_mode_stays_and_a_link_stays_a_link(workspace, root):
    fill(root, {"run.sh": "one"})
    (root / "run.sh").chmod(0o755)
    (root / "link").symlink_to("run.sh")
    workspace.read("link")
    workspace.edit([change("link", "one", "two")])
    assert tree(root) == {"run.sh": b"two", "link": "run.sh"}
    assert (root / "run.sh").stat().st_mode & 0o777 == 0o755


def test_a_file_with_a_second_hard_link_is_refused_with_the_reason(workspace, given, root):
    given({"a": "one"})
    os.link(root / "a", root / "b")
    reply = edit(workspace, change("a", "one", "two"))
    assert (reply.code, "hard link" in reply.text) == ("hard_link", True)
    assert tree(root) == {"a": b"one", "b": b"one"}


@pytest.mark.parametrize(
    ("text", "old", "told"),
    [
        ("all:\n\tcc main.c\n", "all:\n    cc main.c", "1 tab where `old` has 4 spaces"),
        ("all:\n\tcc main.c\n", "    cc main.c", "1 tab where `old` has 4 spaces"),
        ("say(“hi”)\n", 'say("hi")', "U+201C LEFT DOUBLE QUOTATION MARK"),
        ("cafe\u0301 = 1\n", "caf\xe9 = 1", "U+0301 COMBINING ACUTE ACCENT where `old` has U+00E9"),
        ("x = 1\ntimeout = 30\n", "timeout = 60", "timeout = 30"),
        ("x = 1  \ny\n", "x = 1\n", "2 spaces where `old` has the end of the line"),
        ("x = 1\n", "nothing of the kind", "Nothing in the file is like it"),
    ],
)
def test_a_miss_shows_the_nearest_text_and_how_it_differs(workspace, given, root, text, old, told):
    given({"f": text})
    reply = edit(workspace, change("f", old, "other"))
    assert (reply.status, reply.code) == ("conflict", "no_match")
    assert told in reply.text
    assert tree(root) == {"f": text.encode()}


def test_an_ambiguous_match_lists_its_places_and_all_or_line_chooses(workspace, given, root):
    given({"f": "x\nx\nx\n"})
    reply = edit(workspace, change("f", "x", "y"))
    assert reply.code == "ambiguous_match"
    assert all(f"line {n}" in reply.text for n in (1, 2, 3))
    workspace.edit([change("f", "x", "y", line=2)])
    assert tree(root) == {"f": b"x\ny\nx\n"}
    workspace.edit([change("f", "x", "z", all=True)])
    assert tree(root) == {"f": b"z\ny\nz\n"}


def test_lines_count_as_the_file_was_before_the_call(workspace, given, root):
    given({"f": "x\nx\nx\n"})
    workspace.edit([change("f", "x", "a\nb", line=1), change("f", "x", "c", line=3)])
    assert tree(root) == {"f": b"a\nb\nx\nc\n"}


def test_an_empty_old_is_invalid_and_overlapping_matches_are_ambiguous(workspace, given):
    given({"f": "aaa"})
    assert edit(workspace, change("f", "", "b")).status == "invalid_input"
    assert edit(workspace, change("f", "aa", "b")).code == "ambiguous_match"


def test_one_miss_among_many_edits_changes_no_file(workspace, given, root):
    given({"a": "one", "b": "two"})
    reply = edit(workspace, change("a", "one", "1"), change("b", "three", "3"))
    assert "b, edit 2" in reply.text
    assert tree(root) == {"a": b"one", "b": b"two"}


def test_the_reply_holds_a_short_diff(workspace, given):
    given({"f": "".join(f"line {n}\n" for n in range(1, 5_001))})
    assert "@@ line 7 @@\n-line 7\n+seven" in edit(workspace, change("f", "line 7\n", "seven\n")).text
    assert len(edit(workspace, change("f", "line", "row", all=True)).text) < 2_500
    assert len(workspace.write("f", "other\n" * 5_000).text) < 2_500


def test_content_decides_whether_a_file_changed(workspace, given, root):
    given({"touched": "limit=1", "changed": "limit=1", "grown": "limit=1"})
    os.utime(root / "touched", (0, 0))
    rewrite_keeping_times(root / "changed", b"limit=7")
    (root / "grown").write_text("limit=100")
    assert edit(workspace, change("touched", "limit=1", "limit=2")).status == "completed"
    assert edit(workspace, change("changed", "limit=", "cap=")).code == "file_changed"
    assert edit(workspace, change("grown", "limit=1", "limit=2")).outcome == {
        "status": "conflict",
        "code": "file_changed",
        "retryable": False,
        "next_action": {"tool": "read_file", "arguments": {"path": "grown"}},
        "required_reads": ["grown"],
        "data": {"applied": False},
    }
    assert (root / "grown").read_text() == "limit=100"


def test_a_binary_file_is_refused_for_text_edits_and_can_be_moved(workspace, given, root):
    given({"f.bin": b"one\x00\xff"})
    assert edit(workspace, change("f.bin", "one", "two")).code == "binary_file"
    assert refusal(workspace.write, "f.bin", "text") == "binary_file"
    workspace.move("f.bin", "g.bin")
    assert tree(root) == {"g.bin": b"one\x00\xff"}


@pytest.mark.parametrize(("before", "new"), [(b"x caf\xe9", "日本"), (b"x", "\ud83d")])
def test_text_that_the_encoding_cannot_hold_is_refused(workspace, given, root, before, new):
    given({"f": before})
    assert edit(workspace, change("f", "x", new)).code == "unencodable"
    assert tree(root) == {"f": before}


def test_a_copied_stub_or_scrub_mark_is_refused_and_look_alikes_pass(session, workspace, given):
    stub = session.call("dump", lambda: "row\n" * 20_000).text
    given({"f": "x", "about.md": f"A scrub leaves {SCRUB_MARK} here."})
    assert edit(workspace, change("f", "x", stub)).code == "copied_stub"
    assert refusal(workspace.write, "g", stub.splitlines()[0]) == "copied_stub"
    for content in (f"key = {SCRUB_MARK}", SCRUB_MARK.encode()):
        assert refusal(workspace.write, "f", content) == "copied_scrub_mark"
        assert refusal(workspace.append, "f", content) == "copied_scrub_mark"
    assert refusal(workspace.write, f"{SCRUB_MARK}.txt", "x") == "copied_scrub_mark"
    workspace.edit([change("f", "x", "[REDACTED] [Stored as cf_0123456789abc: made up]")])
    workspace.write("about.md", f"A scrub puts {SCRUB_MARK} there.")


def test_the_third_failed_match_says_stop_and_a_success_clears_the_count(store, workspace, given, root):
    given({"f": "x x", "g": "y"})
    first = edit(workspace, change("f", "absent", "z"))
    second = edit(workspace, change("f", "x", "z"))
    assert edit(workspace, change("g", "absent", "z")).data["attempt"] == 1
    third = edit(store.session("test").workspace(), change("f", "gone", "z"))
    assert [(r.status, r.data["attempt"], r.data["attempt_limit"]) for r in (first, second, third)] == [
        ("conflict", 1, 3),
        ("conflict", 2, 3),
        ("recovery_exhausted", 3, 3),
    ]
    assert "Do not guess" in second.text and "Do not guess" not in first.text
    assert third.next_action is None
    assert edit(workspace, change("f", "x x", "z")).status == "completed"  # with no new read
    assert edit(workspace, change("f", "absent", "z")).data["attempt"] == 1


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"edits": []},
        {"edits": "no"},
        {"edits": [7]},
        {"edits": [{"path": "f", "old": "x"}]},
        {"edits": [change("f", "x", "x")]},
        {"edits": [change("f", "x", None)]},
        {"edits": [change(None, "x", "y")]},
        {"edits": [change("f\x00", "x", "y")]},
        {"edits": [change("\ud800", "x", "y")]},
        {"edits": [change("f", "x", "y", line=-1)]},
        {"edits": [change("f", "x", "y", replace_all=True)]},
        {"edits": [change("f", "x", "y")], "key": ["k"]},
        '{"edits": [{"path": "f',
    ],
)
def test_bad_arguments_get_a_reply_and_change_nothing(workspace, given, root, arguments):
    given({"f": "x"})
    assert workspace.call("edit_files", arguments).status == "invalid_input"
    assert tree(root) == {"f": b"x"}


@pytest.mark.parametrize(
    "shape",
    [
        lambda one: one,
        json.dumps,
        lambda one: [json.dumps(one)],
        lambda one: json.dumps([json.dumps(one)]),
        *(lambda one, unset=unset: [one | {"line": unset, "all": ""}] for unset in (0, "0", "", None)),
    ],
)
def test_edits_apply_in_the_shapes_that_weaker_models_send(workspace, given, root, shape):
    given({"f": "x\na\n"})
    workspace.call("edit_files", {"edits": shape(change("f", "a", "b"))})
    assert tree(root) == {"f": b"x\nb\n"}
