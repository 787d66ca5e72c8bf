import counterfoil
from tests.support.cli import cli
from tests.support.files import change, edit, fill, kinds, refusal, tree


def test_undoing_a_session_touches_only_its_own_files(store, root, location):
    fill(root, {"a.txt": "a", "b.txt": "b"})
    for name in "ab":
        workspace = store.session(name).workspace({"/repo": root})
        workspace.read(f"{name}.txt")
        workspace.edit([change(f"{name}.txt", name, "edited")])
    fill(root, {"c.txt": "c"})
    assert "Restored a.txt" in cli("undo", "a", store=location).out
    assert tree(root) == {"a.txt": b"a", "b.txt": b"edited", "c.txt": b"c"}
    assert kinds(store.session("a").drift()) == {"/repo/a.txt": "modified"}
    assert [receipt["undone"] for receipt in cli("undo", "a", "--list", "--json", store=location).json] == [
        False,
        True,
    ]


def test_a_whole_session_is_undone_after_a_restart_with_modes_links_and_directories(
    location, workspace, given, root
):
    given({"edited": "1", "run.sh": "2", "moved": "3", "d/e/f": "4"})
    (root / "run.sh").chmod(0o750)
    (root / "link").symlink_to("edited")
    before = tree(root)
    workspace.edit([change("edited", "1", "one")])
    workspace.write("edited", "uno")
    workspace.delete("run.sh")
    workspace.delete("link")
    workspace.move("moved", "x/y/z")
    workspace.move("d", "other")
    workspace.write("new/deep/file", b"\x00")
    with counterfoil.open(location) as store:
        assert len(store.session("test").workspace().undo().data["undone"]) == 7
    assert tree(root) == before
    assert (root / "run.sh").stat().st_mode & 0o777 == 0o750


def test_undo_refuses_to_overwrite_later_work_and_then_changes_nothing(workspace, given, root, location):
    given({"a": "1", "b": "1"})
    first = workspace.edit([change("a", "1", "2"), change("b", "1", "2")]).receipt
    second = workspace.edit([change("b", "2", "3")]).receipt
    assert refusal(workspace.undo, first) == "changed_after_edit"
    workspace.undo(second)
    (root / "a").write_text("a person's")
    assert (
        cli("undo", "test", first, "--json", store=location, status=1).json["error"]["code"]
        == "changed_after_edit"
    )
    workspace.read("a")
    workspace.write("a", "on top of it")
    assert refusal(workspace.undo) == "changed_after_edit"
    assert tree(root) == {"a": b"on top of it", "b": b"2"}


def test_an_undo_replays_and_can_be_undone_and_the_edit_can_be_made_again(workspace, given, root):
    given({"f": "1"})
    receipt = edit(workspace, change("f", "1", "2")).receipt
    undo, again = (workspace.call("undo_edit", {"receipt": receipt}) for _ in range(2))
    assert (again.replayed, again.receipt, tree(root)) == (True, undo.receipt, {"f": b"1"})
    workspace.undo(undo.receipt)
    assert tree(root) == {"f": b"2"}
    workspace.call("undo_edit", {"receipt": "all"})
    assert not edit(workspace, change("f", "1", "2")).replayed


def test_undo_never_writes_a_scrub_mark_and_fingerprints_outlast_a_scrub(
    store, session, workspace, given, root
):
    given({"env": "KEY=made-up-secret\n", "kept": "also made-up-secret\n"})
    receipt = workspace.edit([change("env", "made-up-secret", "$KEY")]).receipt
    store.scrub("made-up-secret")
    assert refusal(workspace.undo, receipt) == "content_unavailable"
    assert session.drift() == []
    workspace.undo(workspace.edit([change("kept", "also", "still")]).receipt)
    assert tree(root) == {"env": b"KEY=$KEY\n", "kept": b"also made-up-secret\n"}


def test_receipts_hold_the_contents_before_and_after(store, session, workspace, given):
    given({"f": "1"})
    ids = [workspace.write("f", text).receipt for text in "23"]
    newest, oldest = session.receipts()
    assert [oldest.id, newest.id] == ids
    assert session.receipts(before=newest.position, limit=5) == [oldest]
    [file] = oldest.files
    assert [store.artifacts.read(handle) for handle in (file.before_handle, file.after_handle)] == [
        b"1",
        b"2",
    ]


def test_undo_never_puts_a_file_on_another_mount_than_its_own(store, session, root):
    workspace = session.workspace({"/repo": root, "/repo/memory": {"f": b"x"}})
    workspace.read("memory/f")
    workspace.delete("memory/f")
    assert refusal(store.session("test").workspace) == "bad_mount"
    assert refusal(store.session("test").workspace({"/repo": root}).undo) == "not_mounted"
    assert tree(root) == {}


def test_a_file_that_became_a_directory_is_brought_back_one_receipt_at_a_time(workspace, given, root):
    given({"config": "x"})
    receipts = [workspace.delete("config").receipt, workspace.write("config/base", "x").receipt]
    assert "one receipt at a time" in workspace.call("undo_edit", {"receipt": "all"}).text
    for receipt in reversed(receipts):
        workspace.undo(receipt)
    assert tree(root) == {"config": b"x"}


def test_a_write_that_changed_nothing_does_not_stand_in_the_way(workspace, given, root):
    given({"same": "a", "other": "a"})
    idle = workspace.write("same", "a")
    workspace.write("other", "b")
    (root / "same").write_text("a person's")
    workspace.undo()
    assert workspace.undo(idle.receipt).replayed
    workspace.undo(workspace.write("other", "a").receipt)
    assert tree(root) == {"same": b"a person's", "other": b"a"}
