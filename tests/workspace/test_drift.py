import hashlib
import os
import pickle
import shutil
from pathlib import Path

import pytest

import counterfoil
from counterfoil import DriftError, Mount, Policy
from tests.support.chat import asks, says, user
from tests.support.cli import cli
from tests.support.files import change, edit, fill, kinds, refusal, rewrite_keeping_times, tree

ALL_THREE = {"/repo/a": "modified", "/repo/b": "modified", "/repo/c": "deleted"}


@pytest.fixture
def drifted(session, given, root):
    session.add(user("Go."))
    given({"a": "one\n", "b": "two\n", "c": "three\n", "touched": "four\n"})
    rewrite_keeping_times(root / "a", b"ONE\n")
    (root / "b").write_text("")
    (root / "c").unlink()
    os.utime(root / "touched", (0, 0))


def test_drift_lists_every_change_with_fingerprints_and_a_diff_and_writes_nothing(store, drifted):
    session = store.session("test")
    position = session.position
    a, _, c = session.drift()
    assert kinds(session.drift()) == ALL_THREE
    assert [a.recorded, a.live] == [hashlib.sha256(data).hexdigest() for data in (b"one\n", b"ONE\n")]
    assert (a.diff, c.live) == ("--- /repo/a\n+++ /repo/a\n@@ -1,1 +1,1 @@\n-one\n+ONE", None)
    session.view(commit=False)
    assert session.position == position


def test_strict_refuses_every_use_until_all_is_accepted(store, drifted):
    session = store.session("test", on_drift="strict")
    workspace = session.workspace()
    for use in (
        session.view,
        lambda: session.call("t", pytest.fail),
        lambda: workspace.read("a"),
        session.view,
    ):
        with pytest.raises(DriftError) as caught:
            use()
        assert kinds(pickle.loads(pickle.dumps(caught.value)).changes) == ALL_THREE
    assert workspace.call("read_file", {"path": "a"}).code == "drift"
    assert workspace.call("check_drift").required_reads == ["a", "b"]
    assert kinds(session.accept_drift(["a", "/repo/c"])) == {"/repo/a": "modified", "/repo/c": "deleted"}
    assert refusal(session.view) == "drift"
    session.accept_drift()
    assert (session.view(), session.drift()) == ([user("Go.")], [])
    assert edit(workspace, change("a", "ONE", "1")).code == "file_changed"  # accepting is not reading


def test_warn_appends_one_notice_and_another_only_for_news(store, drifted, root):
    [_, notice] = store.session("test").view()
    assert all(f"{path} ({kind})" in notice["content"] for path, kind in ALL_THREE.items())
    assert len(store.session("test").view()) == 2
    store.session("test").workspace().read("a")
    assert kinds(store.session("test").drift()) == {"/repo/b": "modified", "/repo/c": "deleted"}
    fill(root, {"touched": "now changed"})
    assert "/repo/touched" in store.session("test").view()[-1]["content"]


def test_a_notice_follows_the_results_of_an_open_round(store, session, drifted):
    session.add(asks(("1", "tool", {})))
    resumed = store.session("test")
    resumed.run_pending({"tool": lambda: "ran"})
    assert [message["role"] for message in resumed.view()] == ["user", "assistant", "tool", "user"]
    resumed.add(says("Done."))
    assert len(resumed.view()) == 5


def test_off_checks_nothing(store, drifted):
    assert store.session("test", on_drift="off").view() == [user("Go.")]
    assert refusal(store.session, "test", on_drift="loud") == "bad_policy"


def test_an_accepted_file_is_still_watched(session, drifted, root):
    session.accept_drift()
    fill(root, {"a": "again"})
    assert kinds(session.drift()) == {"/repo/a": "modified"}


def test_what_stands_in_a_files_place_decides_the_kind(session, given, root):
    given(dict.fromkeys(["d/f", "directory", "pipe", "linked", "escapes", "huge", "twin"], "x"))
    shutil.rmtree(root / "d")
    for name in ("directory", "pipe", "linked", "escapes"):
        (root / name).unlink()
    fill(root, {"d": "now a file", "directory/f": "x", "../secret": "theirs"})
    os.mkfifo(root / "pipe")
    (root / "linked").symlink_to("twin")
    (root / "escapes").symlink_to("../secret")
    os.truncate(root / "huge", 2**40)
    deleted = dict.fromkeys(["/repo/d/f", "/repo/directory", "/repo/pipe", "/repo/escapes"], "deleted")
    assert kinds(session.drift()) == deleted | {"/repo/huge": "modified"}
    assert "theirs" not in str(session.drift())


def test_a_root_that_is_gone_is_an_error_which_warn_tells_the_model(store, drifted, root):
    moved = root.rename(root.with_name("moved"))
    assert refusal(store.session("test").drift) == refusal(store.session("test", on_drift="strict").view)
    assert "could not be checked" in store.session("test").view()[-1]["content"]
    session = store.session("test")
    session.workspace({"/repo": moved})
    assert kinds(session.drift()) == ALL_THREE


def test_the_command_lists_changes_until_they_are_accepted(location, drifted):
    assert "-one\n+ONE" in cli("drift", "test", "--diff", store=location, status=1).out
    report = cli("drift", "test", "--accept", "/repo/a", "--json", store=location, status=1).json
    assert [each["path"] for each in report["accepted"] + report["changes"]] == list(ALL_THREE)
    assert (
        cli("drift", "test", "--accept", store=location).out == "Accepted 2 changes.\nNo drift in 3 files.\n"
    )


def test_a_tools_policy_gives_fingerprints_to_the_files_that_it_names(store, root, monkeypatch):
    monkeypatch.chdir(fill(root, dict.fromkeys(["a", "b", "failed", "d/own", "raced"], "old")))
    tools = {"cat": {"effect": "read", "reads": "paths"}, "rm": {"writes": "path"}}
    session = store.session("s", policy=Policy(tools=tools))
    session.call("cat", lambda paths: "", {"paths": ["a", str(root / "b"), "d/own", "absent", "d", 7]})
    session.call("cat", lambda paths: 1 / 0, {"paths": "failed"})
    session.call("cat", lambda paths: (root / paths).write_text("meanwhile"), {"paths": "raced"})
    session.call("rm", lambda path: shutil.rmtree(path), {"path": "d"})
    fill(root, {"a": "new", "failed": "new"})
    (root / "b").unlink()
    expected = {f"{root}/a": "modified", f"{root}/b": "deleted", f"{root}/raced": "modified"}
    assert kinds(store.session("s").drift()) == expected


@pytest.mark.sqlite
def test_a_declared_read_inside_a_mount_has_the_mounts_path_and_the_store_is_not_looked_at(
    store, root, location
):
    session = store.session("s", policy=Policy(tools={"cat": {"reads": "path"}}))
    session.workspace({"/repo": fill(root, dict.fromkeys("abc", "old"))})
    for path in ("a", "/repo/b", str(root / "c"), *map(str, Path(location).iterdir())):
        session.call("cat", lambda path: "", {"path": path})
    fill(root, dict.fromkeys("abc", "new"))
    assert list(kinds(session.drift())) == ["/repo/a", "/repo/b", "/repo/c"]


def test_a_restore_is_strict_until_it_has_passed_and_trusts_no_location(session, drifted, root, tmp_path):
    session.snapshot(tmp_path / "snapshot")
    with counterfoil.open(tmp_path / "elsewhere") as store:
        with pytest.warns(match="/repo"):
            blind = store.restore(tmp_path / "snapshot")
        assert (blind.drift(), blind.view(), refusal(blind.workspace)) == ([], [user("Go.")], "bad_mount")
        store.session("test").workspace({"/repo": root})
        assert refusal(store.session("test").view) == "drift"
        store.session("test").accept_drift()
        store.session("test").view()
        fill(root, {"a": "later"})
        assert "/repo/a" in store.session("test").view()[-1]["content"]


def test_a_restore_runs_no_command_and_checks_no_mount_that_it_was_not_given(session, root, tmp_path):
    mounts = {"/repo": root, "/repo/nested": {}, "/logs": Mount({}, live=True)}
    workspace = session.workspace(mounts, allow_commands=True)
    workspace.write("nested/f", "x")
    receipt = workspace.write("f", "x", verify="echo >> ran").receipt
    session.snapshot(tmp_path / "snapshot")
    with counterfoil.open(tmp_path / "elsewhere") as store:
        with pytest.warns(match="/logs.*/repo/nested"):
            restored = store.restore(tmp_path / "snapshot", mounts={"/repo": root})
        assert restored.drift() == []
        assert refusal(restored.workspace(allow_commands=True).verify, receipt) == "no_check"
    assert tree(root) == {"f": b"x", "ran": b"\n"}


def test_a_mount_that_is_given_after_the_first_use_is_checked_then(store, session):
    files = {"f": b"old"}
    session.workspace({"/m": files}).read("f")
    files["f"] = b"new"
    resumed = store.session("test", on_drift="strict")
    resumed.view()
    assert refusal(resumed.workspace({"/m": files}).list) == "drift"


def test_the_same_change_is_told_again_once_the_session_has_dealt_with_it(store, workspace, root):
    for told in (1, 2):
        workspace.call("read_file", {"path": "f"})
        workspace.write("f", "mine", key=str(told))
        fill(root, {"f": "theirs"})
        assert len(store.session("test").view()) == told


@pytest.mark.parametrize(("link", "path", "rest"), [("now", "now/f", ""), ("f", "f", "/f")])
def test_a_link_that_now_leads_elsewhere_is_drift(session, workspace, root, link, path, rest):
    def point(version):
        (root / link).unlink(missing_ok=True)
        (root / link).symlink_to(version + rest)

    fill(root, {"v1/f": "one\n", "v2/f": "two\n"})
    point("v1")
    workspace.read(path)
    workspace.write(path, "own\n")
    assert session.drift() == []
    fill(root, {"v1/f": "theirs\n"})
    assert kinds(session.drift()) == {"/repo/v1/f": "modified"}
    workspace.read(path)
    point("v2")
    [moved] = session.drift()
    assert moved.path == f"/repo/{path}" and moved.diff.endswith("-theirs\n+two")
    workspace.read(path)
    assert session.drift() == []
    point("v3")
    assert kinds(session.drift()) == {f"/repo/{path}": "deleted"}
    workspace.delete(link)
    assert session.drift() == []


def test_a_link_that_a_copy_has_replaced_is_watched_as_a_file(session, workspace, root):
    (fill(root, {"real": "x"}) / "f").symlink_to("real")
    workspace.read("f")
    (root / "f").unlink()
    fill(root, {"f": "x"})
    assert session.drift() == []
    (root / "f").unlink()
    assert kinds(session.accept_drift()) == {"/repo/f": "deleted"}
    assert session.drift() == []
