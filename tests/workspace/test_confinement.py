import os
import sys
import tracemalloc

import pytest

import counterfoil
from counterfoil import Mount
from tests.support.crashes import in_child
from tests.support.files import change, edit, fill, refusal, tree

MIB = 1024 * 1024


def uses_of(path):
    return [
        ("read_file", {"path": path}),
        ("write_file", {"path": path, "content": "mine"}),
        ("edit_files", {"edits": [change(path, "theirs", "mine")]}),
        ("move_file", {"source": path, "destination": "taken"}),
        ("move_file", {"source": "own", "destination": path}),
        ("delete_file", {"path": path}),
        ("list_files", {"path": path}),
    ]


@pytest.mark.parametrize(
    "path", ["../root2/f", "{outside}/f", "a/../../root2/f", "up/f", "up/new/f", "/repo2/f"]
)
def test_no_path_leaves_the_root(workspace, given, root, path):
    outside = fill(root.with_name("root2"), {"f": "theirs"})
    given({"own": "own"})
    (root / "up").symlink_to(outside)
    for tool, arguments in uses_of(path.format(outside=outside)):
        reply = workspace.call(tool, arguments)
        assert (reply.status, reply.code) == ("denied", "outside_root"), tool
    assert tree(outside) == {"f": b"theirs"}


def test_a_link_to_the_outside_is_not_followed_whether_or_not_its_target_exists(workspace, root):
    outside = fill(root.with_name("outside"), {"f": "theirs"})
    for name in ("f", "dangling"):
        (root / name).symlink_to(outside / name)
        assert refusal(workspace.read, name) == refusal(workspace.write, name, "mine") == "outside_root"
        workspace.delete(name)
    (root / "loop").symlink_to("loop")
    assert refusal(workspace.read, "loop") == "bad_link"
    assert tree(outside) == {"f": b"theirs"}


@pytest.mark.parametrize("swapped", ["d", "d/f"])
def test_a_link_swapped_in_at_any_moment_of_a_call_leads_nowhere(tmp_path, swapped):
    def attempt(at):
        home = tmp_path.resolve() / str(at)
        root, outside = fill(home / "root", {"d/f": "same"}), fill(home / "outside", {"d/f": "same"})
        workspace = counterfoil.open(home / "store").session("s").workspace({"/repo": root})
        workspace.read("d/f")
        steps = []

        def swap(event, _):
            if event in ("open", "os.rename", "os.link") and len(steps) <= at:
                steps.append(event)
                if len(steps) > at:
                    (root / swapped).rename(home / "away")
                    (root / swapped).symlink_to(outside / swapped)

        sys.addaudithook(swap)
        edit(workspace, change("d/f", "same", "edited"))
        was_swapped = len(steps) > at
        steps += [None] * (at + 1)
        assert tree(outside) == {"d/f": b"same"}
        os._exit(0 if was_swapped else 3)

    at = 0
    while (status := in_child(lambda at=at: attempt(at))) == 0:
        at += 1
    assert status == 3 and at > 10


def test_the_store_under_a_root_looks_as_if_it_were_not_there(root):
    fill(root, {"own": "own"})
    with counterfoil.open(root / "store", artifacts=root / "bodies") as store:
        workspace = store.session("s").workspace({"/repo": root})
        workspace.read("own")
        stored = [path for top in ("store", "bodies") for path in (root / top).rglob("*") if path.is_file()]
        (root / "link").symlink_to(stored[0])
        os.link(stored[0], root / "hard")
        for path in ["store", "store/new", "link", "hard", *(str(path.relative_to(root)) for path in stored)]:
            assert workspace.call("read_file", {"path": path}).code == "not_found", path
            for tool, arguments in uses_of(path) if path != "link" else ():
                assert workspace.call(tool, arguments).is_error, (tool, path)
        assert workspace.list() == ["hard", "link", "own"]
        assert refusal(store.session("s").workspace, {"/repo": root / "store"}) == "bad_mount"
        (root / "hard").unlink()
        assert store.check().problems == []


def test_read_only_offers_and_allows_no_change(session, root):
    fill(root, {"own": "theirs", "vendor/f": "theirs"})
    workspace = session.workspace({"/repo": root}, read_only=True)
    assert [tool["name"] for tool in workspace.tools("mcp")] == ["read_file", "list_files", "check_drift"]
    assert {workspace.call(*use).code for use in uses_of("own")[1:-1]} == {"read_only"}
    nested = session.workspace({"/repo": root, "/repo/vendor": Mount(root / "vendor", read_only=True)})
    (root / "link").symlink_to("vendor/f")
    assert refusal(nested.write, "vendor/g", "") == refusal(nested.write, "link", "") == "read_only"


def test_a_pipe_is_refused_at_once(workspace, root):
    os.mkfifo(root / "pipe")
    assert refusal(workspace.read, "pipe") == refusal(workspace.write, "pipe", "x") == "not_a_file"


def test_a_file_at_the_limit_is_edited_and_one_byte_more_is_refused(workspace, given, root):
    given({"f": b"head\n" + b"x" * (32 * MIB - 5)})
    workspace.edit([change("f", "head", "HEAD")])
    assert edit(workspace, change("f", "HEAD", "HEAD!")).code == "too_large"
    assert (root / "f").stat().st_size == 32 * MIB


def test_what_is_far_over_the_limit_is_refused_before_it_takes_memory(workspace, given, root):
    given({"f": "x\n" * 10_000})
    with (root / "sparse").open("wb") as file:
        file.truncate(100 * 1024 * MIB)
    content = b"x" * 80 * MIB
    tracemalloc.start()
    try:
        assert refusal(workspace.read, "sparse") == refusal(workspace.delete, "sparse") == "too_large"
        assert refusal(workspace.write, "g", content) == "too_large"
        assert refusal(workspace.edit, [change("f", "x", "y\n" * 50_000, all=True)]) == "too_large"
        assert tracemalloc.get_traced_memory()[1] < 10 * MIB
    finally:
        tracemalloc.stop()


def test_a_call_takes_100_files_and_no_more(workspace, given, root):
    given({f"d/{n}": "a" for n in range(100)})
    workspace.edit([change(f"d/{n}", "a", "b") for n in range(100)])
    for count in (101, 50_000):
        assert refusal(workspace.edit, [change(f"d/{n}", "b", "c") for n in range(count)]) == "too_many_files"
    workspace.move("d", "e")
    workspace.write("e/one more", "b")
    assert refusal(workspace.move, "e", "d") == "too_many_files"
    assert set(tree(root).values()) == {b"b"}


@pytest.mark.parametrize("path", ["n" * 256, f"new/{'n' * 256}/f", f"new/{'é' * 128}", "new/", ".", ""])
def test_a_name_that_no_file_can_have_leaves_nothing_behind(session, workspace, root, path):
    assert workspace.call("write_file", {"path": path, "content": "x"}).status == "invalid_input"
    assert (tree(root), list(session.events(kinds=["edit_intent"]))) == ({}, [])


def test_an_option_of_the_wrong_kind_is_refused(workspace):
    assert (
        refusal(workspace.write, "f", "x", key=7)
        == refusal(workspace.write, "f", "x", verify=7)
        == "invalid_arguments"
    )
    assert refusal(workspace.list, glob=7) == refusal(workspace.tools, "other") == "invalid_arguments"


def test_a_tilde_is_the_home_directory_and_never_makes_one(workspace, root, monkeypatch):
    monkeypatch.setenv("HOME", str(root.parent))
    assert refusal(workspace.write, "~/notes", "x") == "outside_root"
    workspace.write("~/root/notes", "x")
    assert tree(root) == {"notes": b"x"}
    fill(root, {"~/odd": "y"})
    assert [workspace.read(path) for path in workspace.list()] == [b"y", b"x"]


@pytest.mark.parametrize("destination", ["d", "d/", "new/"])
def test_a_move_into_a_directory_is_told_the_whole_path(workspace, given, root, destination):
    given({"f": "x", "d/g": "y"})
    reply = workspace.call("move_file", {"source": "f", "destination": destination})
    assert (reply.code, tree(root)) == ("is_directory", {"f": b"x", "d/g": b"y"})
    workspace.call(**reply.next_action)
    assert tree(root) == {f"{destination.rstrip('/')}/f": b"x", "d/g": b"y"}


def test_a_directory_may_be_named_with_a_slash_and_the_wrong_kind_is_explained(workspace, given, root):
    given({"d/f": "x"})
    assert [workspace.move("d/", "e/").replayed for _ in range(2)] == [False, True]
    (root / "empty").mkdir()
    assert "no file to move" in workspace.call("move_file", {"source": "empty", "destination": "x"}).text
    assert "read_file" in workspace.call("list_files", {"path": "e/f"}).text
