import fcntl
import os
import signal

import pytest

import counterfoil
from counterfoil import Limits
from tests.support.crashes import exit_status, forked
from tests.support.files import change, edit, fill, refusal, tree
from tests.support.mcp import eventually

FIX = change("f", "bad", "good")


def checking(session, root, **options):
    workspace = session.workspace({"/repo": fill(root, {"f": "bad"})}, **options)
    workspace.read("f")
    return workspace


def is_free(lock):
    with lock.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_a_check_runs_on_the_result_once_and_its_output_is_an_artifact(store, session, root):
    workspace = checking(session, root, checks={"tests": "cat f; echo ran >> ../runs"})
    first, again = (edit(workspace, FIX, verify="tests") for _ in range(2))
    assert (first.status, again.status, again.replayed) == ("completed", "completed", True)
    assert first.data["verification"] == again.data["verification"]
    assert store.artifacts.read(first.data["verification"]["handle"]) == b"good"
    assert (root.parent / "runs").read_text() == "ran\n"


def test_a_failed_check_points_to_verify_edit_which_edits_nothing(session, root):
    workspace = checking(session, root, checks={"tests": "seq 5000; test -e ../fixed"})
    reply = edit(workspace, FIX, verify="tests")
    assert (reply.status, reply.code, reply.is_error) == ("completed_with_issues", "check_failed", False)
    assert reply.next_action == {"tool": "verify_edit", "arguments": {"receipt": reply.receipt}}
    assert "5000" in reply.text and "do not send it again" in reply.text and len(reply.text) < 2_500
    (root.parent / "fixed").touch()
    (root / "f").write_text("a person's")
    assert workspace.call(**reply.next_action).data["verification"]["status"] == "passed"
    assert tree(root) == {"f": b"a person's"}
    assert [run.status for run in session.receipts()[0].checks] == ["passed"]


def test_a_model_runs_no_command_of_its_own_unless_the_owner_allows_it(session, root):
    workspace = checking(session, root, checks={"tests": "true"})
    assert edit(workspace, FIX, verify="touch ran").status == "denied"
    receipt = edit(workspace, FIX).receipt
    assert refusal(workspace.verify, receipt, "touch ran") == "unknown_check"
    assert tree(root) == {"f": b"good"}
    session.workspace(allow_commands=True).verify(receipt, "touch ran")
    assert "ran" in tree(root)


def test_another_sessions_receipt_cannot_be_verified_or_undone(store, session, root):
    receipt = edit(checking(session, root), FIX).receipt
    other = store.session("other").workspace({"/repo": root}, checks={"tests": "true"})
    assert refusal(other.verify, receipt) == refusal(other.undo, receipt) == "not_found"


def test_a_check_is_not_shown_the_stores_password(session, root, store, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_STORE", "postgresql://me:made-up@127.0.0.1/db")
    reply = edit(checking(session, root, checks={"env": "env"}), FIX, verify="env")
    assert b"PATH=" in (output := store.artifacts.read(reply.data["handle"])) and b"made-up@" not in output


def test_a_check_that_times_out_has_its_process_group_ended(location, root):
    lock = "exec 9>../lock; flock 9; (sleep 600) & wait"
    with counterfoil.open(location, limits=Limits(check_seconds=0.5)) as store:
        reply = edit(checking(store.session("s"), root, checks={"slow": lock}), FIX, verify="slow")
    assert (reply.status, reply.code) == ("completed_with_issues", "check_timed_out")
    eventually(lambda: is_free(root.parent / "lock"))


def test_a_kill_during_the_check_keeps_the_edit_and_leaves_no_process(tmp_path, root):
    checks = {"slow": "exec 9>../lock; flock 9; touch ../up; (sleep 600) & wait"}

    def work():
        session = counterfoil.open(tmp_path / "store").session("s")
        edit(checking(session, root, checks=checks), FIX, verify="slow")

    worker = forked(work)
    eventually((root.parent / "up").exists)
    os.kill(worker, signal.SIGKILL)
    exit_status(worker)
    eventually(lambda: is_free(root.parent / "lock"))
    with counterfoil.open(tmp_path / "store") as store:
        reply = edit(store.session("s").workspace(checks=checks), FIX, verify="slow")
    assert (reply.code, reply.replayed, reply.next_action["tool"]) == (
        "check_interrupted",
        True,
        "verify_edit",
    )


@pytest.mark.parametrize("checks", [{"tests": ""}, {"tests": ["pytest"]}])
def test_a_check_that_could_not_run_is_refused_at_once(session, root, checks):
    assert refusal(session.workspace, {"/repo": root}, checks=checks) == "bad_check"
    assert refusal(session.workspace, {"/repo": {}}, checks={"tests": "true"}) == "bad_check"
