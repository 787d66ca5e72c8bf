import subprocess

import pytest

import counterfoil
from tests.support.files import change, edit, fill, refusal, tree


def test_changing_a_file_needs_a_read_and_the_permit_outlives_a_restart(location, workspace, root):
    fill(root, {"a": "one", "b": "one"})
    reply = edit(workspace, change("a", "one", "two"), change("b", "one", "two"))
    assert (reply.status, reply.required_reads) == ("needs_read", ["a", "b"])
    assert refusal(workspace.write, "a", "two") == "needs_read"
    assert refusal(workspace.move, "a", "c") == refusal(workspace.delete, "a") == "needs_read"
    workspace.read("a")
    workspace.write("own", "one")
    with counterfoil.open(location) as store:
        assert (
            edit(store.session("other").workspace({"/repo": root}), change("a", "one", "2")).code
            == "needs_read"
        )
        store.session("test").workspace().edit([change("a", "one", "two"), change("own", "one", "two")])
    assert tree(root) == {"a": b"two", "b": b"one", "own": b"two"}


def test_every_spelling_of_a_path_is_one_file(workspace, given, root, tmp_path):
    given({"src/a": "0"})
    (tmp_path / "alias").symlink_to(root)
    spellings = ["./src//a", "/repo/src/a", "src/../src/a", root / "src/a", tmp_path / "alias/src/a"]
    for number, path in enumerate(spellings):
        workspace.edit([change(path, str(number), str(number + 1))])
    assert tree(root) == {"src/a": b"5"}


@pytest.mark.parametrize("text", ["".join(f"line {n} 😀\n" for n in range(9_000)), "😀x" * 40_000 + "\nend"])
def test_pages_are_bounded_and_join_up_to_the_file(workspace, root, text):
    fill(root, {"big": text})
    pages, arguments = [], {"path": "big"}
    while arguments:
        reply = workspace.call("read_file", arguments)
        assert len(reply.text) <= 20_000
        pages.append(reply.text.partition("\n")[2])
        arguments = reply.next_action and reply.next_action["arguments"]
    assert len(pages) > 3
    assert "".join(pages) == text


def test_reading_any_page_permits_an_edit_anywhere(workspace, root):
    fill(root, {"big": "".join(f"line {n}\n" for n in range(1, 9_001))})
    for lines, shown in (("2-3", "line 2\nline 3\n"), ("-1", "line 9000\n"), ([5, 5], "line 5\n")):
        assert workspace.call("read_file", {"path": "big", "lines": lines}).text.partition("\n")[2] == shown
    assert edit(workspace, change("big", "line 4500\n", "")).status == "completed"
    for lines in ("9500-", "ten"):
        assert workspace.call("read_file", {"path": "big", "lines": lines}).status == "invalid_input"


def test_what_is_not_a_text_file_is_named_as_what_it_is(workspace, root):
    fill(root, {"empty": "", "d/image": b"\x89PNG\x00"})
    replies = {
        path: workspace.call("read_file", {"path": path})
        for path in ("empty", "d/image", "d", "no", "empty/x")
    }
    assert "0 lines" in replies["empty"].text and "binary" in replies["d/image"].text
    assert [reply.code for reply in replies.values()] == [
        None,
        None,
        "is_directory",
        "not_found",
        "not_found",
    ]


def test_listing_leaves_out_what_git_does(workspace, root):
    names = "a.log keep.log top src/top src/a.py src/b.tmp build/x src/build #x out/keep.log"
    names += " docs/a/b.md docs/c.md"
    fill(root, dict.fromkeys(names.split(), ""))
    rules = "# a comment\r\n*.log\r\n!keep.log\r\n/top\r\nbuild/\r\ndocs/**/b.md\r\n\\#x\r\nout\r\n"
    fill(root, {".gitignore": "\ufeff" + rules, "src/.gitignore": "*.tmp \n"})
    git = ["git", "-C", root, "-c", "core.excludesFile="]
    subprocess.run([*git, "init", "--quiet"], check=True)
    listed = subprocess.run(
        [*git, "ls-files", "--others", "--exclude-standard"], capture_output=True, text=True
    )
    assert workspace.list() == listed.stdout.split()
    assert workspace.list("src") == [name for name in listed.stdout.split() if name.startswith("src/")]
    assert workspace.list(glob="*.{py,md}") == ["docs/c.md", "src/a.py"]
    assert workspace.list("build") == ["build/x"]  # since it was asked for by name


def test_a_listing_is_bounded_and_says_so(workspace, root):
    fill(root, {f"d/{n:04}": "" for n in range(1_500)} | {"top\nname": ""})
    (root / "d/loop").symlink_to(root)
    reply = workspace.call("list_files")
    assert len(reply.text) <= 20_000 and reply.data["more"] and "Narrow" in reply.text
    assert "'top\\nname'" in reply.text
    assert len(workspace.list()) == 1_502


LONG = "".join(f"value_{n} = {n}\n" for n in range(3_000))


def replace_whole(workspace, path, content="short\n"):
    return workspace.call("write_file", {"path": path, "content": content})


def test_replacing_a_file_needs_all_of_it_read_in_any_order_and_over_restarts(location, workspace, root):
    fill(root, {"big": LONG})
    for lines in ("1-100", "2000-", "50-500"):
        workspace.call("read_file", {"path": "big", "lines": lines})
    with counterfoil.open(location) as store:
        workspace = store.session("test").workspace()
        for _ in range(2):
            reply = replace_whole(workspace, "big")
            assert (reply.status, tree(root)) == ("needs_read", {"big": LONG.encode()})
            workspace.call("read_file", reply.next_action["arguments"])
        assert replace_whole(workspace, "big").status == "completed"


def test_no_edit_move_or_undo_turns_a_page_into_the_whole_file(workspace, root):
    fill(root, {"big": LONG})
    workspace.call("read_file", {"path": "big"})
    workspace.edit([change("big", "value_0 = 0", "value_0 = 9")])
    workspace.append("big", "more\n")
    workspace.move("big", "moved")
    workspace.undo(workspace.delete("moved").receipt)
    assert replace_whole(workspace, "moved").code == "needs_read"
    workspace.read("moved")
    workspace.edit([change("moved", "more", "less")])
    assert replace_whole(workspace, "moved").status == "completed"


@pytest.mark.parametrize("text", ["one\r\ntwo\r\n", LONG], ids=["whole", "paged"])
def test_a_pages_header_is_not_saved_as_text(workspace, given, root, text):
    given({"f": text})
    page = workspace.call("read_file", {"path": "f"}).text
    for path, content in (("f", page), ("copy", page), ("f", f"first\n{page}")):
        assert replace_whole(workspace, path, content).code == "copied_header"
    assert tree(root) == {"f": text.encode()}
    assert replace_whole(workspace, "about.md", f"A page looks like this:\n{page}").status == "completed"
