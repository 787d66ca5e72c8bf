import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.sqlite, pytest.mark.postgresql]

claude_code = pytest.mark.parametrize("host", ["claude-code"], indirect=True)


def receipts(host):
    """Oldest first, each as its files' names and whether it is certain."""
    return [
        (sorted(Path(file["path"]).name for file in event["files"]), "uncertain" not in event)
        for event in host.events("tree_changed")
    ]


def test_a_command_and_an_edit_get_receipts_and_a_persons_change_between_them_does_not(host):
    (host.project / "a.txt").write_text("a")
    host.prompt()
    host.edit("b.txt", "b")
    (host.project / "person.txt").write_text("mine")
    host.run("rm a.txt")
    host.run("true")
    assert receipts(host) == [(["b.txt"], True), (["a.txt"], True)]


def test_what_changes_while_the_host_waits_for_permission_is_uncertain(host):
    use = host.shell("touch made")
    host.ask_for_permission()
    (host.project / "person.txt").write_text("mine")
    (host.project / "made").touch()
    host.finish(use)
    host.run("touch next")
    assert receipts(host) == [(["made", "person.txt"], False), (["next"], True)]


@claude_code
def test_a_denied_command_has_no_receipt_and_casts_no_doubt_on_the_next(host):
    use = host.shell("touch forbidden")
    (host.project / "person.txt").write_text("mine")
    host.log_result(
        use, "Permission to use Bash with command touch forbidden has been denied.", is_error=True
    )
    host.run("touch made")
    host.stop()
    assert receipts(host) == [(["made"], True)]
    assert "meanwhile" not in host.events("tree_changed")[0]


def test_a_command_that_was_cut_off_gets_an_uncertain_receipt_at_the_resume(host):
    host.shell("touch made; sleep 987")
    (host.project / "made").touch()
    host.resume()
    host.run("true")
    assert receipts(host) == [(["made"], False)]


@claude_code
def test_a_command_in_the_background_gets_an_uncertain_receipt(host):
    host.after(host.shell("touch made"), "", backgroundTaskId="b1")
    (host.project / "made").touch()
    host.stop()
    assert receipts(host) == [(["made"], False)]


@claude_code
def test_an_agent_that_moves_into_a_git_worktree_is_watched_there(host):
    (worktree := host.root / "feature").mkdir()
    (worktree / ".git").write_text(f"gitdir: {host.project}/.git/worktrees/feature\n")
    use = {
        "tool_name": "Bash",
        "tool_input": {"command": "touch made"},
        "tool_use_id": "a",
        "cwd": str(worktree),
    }
    host.hook("PreToolUse", **use)
    (worktree / "made").touch()
    host.hook("PostToolUse", **use, tool_response={"stdout": ""})
    assert receipts(host) == [(["made"], True)]


@claude_code
@pytest.mark.parametrize("leave", [Path.mkdir, Path.touch], ids=["directory", "file"])
def test_an_empty_git_above_a_project_does_not_bring_its_neighbours_into_the_store(host, leave):
    leave(host.root / ".git")
    host.run("touch made ../neighbour")
    assert receipts(host) == [(["made"], True)]
    assert host.store.session(host.conversation).labels["project"] == str(host.project)


@claude_code
def test_a_directory_in_a_home_that_is_a_repository_is_a_project_of_its_own(host, monkeypatch):
    monkeypatch.setenv("HOME", str(host.root))
    subprocess.run(["git", "init", "--quiet", host.root], check=True)
    (host.root / ".gitignore").write_text("*\n")
    host.run("mkdir src && touch src/made")
    assert receipts(host) == [(["made"], True)]
    assert host.store.session(host.conversation).labels["project"] == str(host.project)


def test_the_person_is_told_once_that_a_home_directory_is_not_watched_and_the_model_is_not(host, monkeypatch):
    monkeypatch.setenv("HOME", str(host.project))
    answers = []
    monkeypatch.setattr(host, "send", lambda payload, send=host.send: answers.append(send(payload)) or {})
    host.run("true")
    host.run("true")
    [answer] = filter(None, answers)
    [(name, text)] = answer.items()
    assert name in ("systemMessage", "notice")
    assert "not watched" in text
