import os

import pytest

from counterfoil.ledger.events import Notice
from tests.support.played import tick

pytestmark = [pytest.mark.sqlite, pytest.mark.postgresql]

claude_code = pytest.mark.parametrize("host", ["claude-code"], indirect=True)


def seen(host, *names):
    for name in names:
        (host.project / name).parent.mkdir(exist_ok=True)
        (host.project / name).write_text("old\n")
        host.read(name)


def by_a_person(change):
    tick()
    change()
    tick()


def test_a_run_in_which_nothing_goes_wrong_is_told_nothing(host):
    assert (host.start("startup"), host.prompt()) == ("", "")
    seen(host, "a.txt")
    host.run("echo hi > b.txt")
    host.finish(host.mail())
    host.stop()
    assert (host.prompt(), host.resume()) == ("", "")
    assert host.events("notice") == []


def test_a_host_that_is_opened_and_closed_leaves_no_session(host):
    host.start("startup")
    host.start("resume")
    host.stop()
    assert host.store.sessions() == []


def test_a_file_that_someone_else_changed_is_named_once_for_each_change(host):
    seen(host, "changed.txt", "src/gone.txt", "same.txt", "touched.txt")
    host.stop()
    by_a_person(lambda: (host.project / "changed.txt").write_text("new\n"))
    by_a_person((host.project / "src/gone.txt").unlink)
    by_a_person((host.project / "touched.txt").touch)

    assert host.prompt().splitlines()[1:] == ["- changed.txt", "- src/gone.txt (deleted)"]
    assert (host.prompt(), host.resume()) == ("", "")
    by_a_person(lambda: (host.project / "changed.txt").write_text("newer\n"))
    assert host.resume().count("changed.txt") == 1
    assert len(host.store.session(host.conversation).drift()) == 2


def test_the_agents_own_changes_are_not_drift_and_a_persons_between_its_calls_are(host):
    seen(host, "edited.txt", "sed.txt", "src/removed.txt", "person.txt")
    host.edit("edited.txt", "new\n")
    host.run("sed -i s/old/new/ sed.txt")
    by_a_person(lambda: (host.project / "person.txt").write_text("new\n"))
    host.run("rm -r src")
    host.stop()
    by_a_person((host.project / "another.txt").touch)

    assert host.prompt().splitlines()[1:] == ["- person.txt"]
    by_a_person(lambda: (host.project / "sed.txt").write_text("newer\n"))
    assert host.prompt().splitlines()[1:] == ["- sed.txt"]


def test_a_persons_change_at_a_permission_prompt_is_drift(host, monkeypatch):
    monkeypatch.setattr("counterfoil.hosts.hooks.files._HOOK_MS", 0)  # as if the person had taken their time
    seen(host, "person.txt", "sed.txt")
    use = host.shell("sed -i s/old/new/ sed.txt")
    host.ask_for_permission()
    by_a_person(lambda: (host.project / "person.txt").write_text("new\n"))
    (host.project / "sed.txt").write_text("new\n")
    host.finish(use)
    host.stop()
    assert host.prompt().splitlines()[1:] == ["- person.txt"]


def test_another_conversations_edit_during_a_command_is_drift(host):
    seen(host, "theirs.txt", "own.txt")
    use, ours = host.shell("make"), host.conversation
    (host.project / "own.txt").write_text("new\n")
    host.conversation = "another"
    by_a_person(lambda: host.edit("theirs.txt", "new\n"))
    host.conversation = ours
    host.finish(use)
    host.stop()
    assert host.prompt().splitlines()[1:] == ["- theirs.txt"]


def test_the_agents_own_change_is_not_drift_after_a_kill_either(host):
    seen(host, "a.txt")
    host.run("echo new > a.txt")
    assert "changed" not in host.resume()


@pytest.mark.parametrize("host", ["claude-code", "codex", "opencode"], indirect=True)
def test_a_sub_agents_changes_are_its_parents_own(host):
    seen(host, "a.txt", "b.txt")
    host.run("echo new > a.txt", agent="helper")
    tick()
    host.edit("b.txt", "new\n", agent="helper")
    assert host.prompt() == ""


@claude_code
def test_a_change_that_keeps_a_files_size_and_time_is_found(host, monkeypatch):
    monkeypatch.setattr("counterfoil.hosts.hooks.files._RACY_NS", 0)  # as for a file that has long been still
    seen(host, "a.txt")
    path, before = host.project / "a.txt", (host.project / "a.txt").stat()
    by_a_person(
        lambda: (path.write_text("new\n"), os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns)))
    )
    assert "a.txt" in host.prompt()


@claude_code
def test_a_persons_change_beside_a_server_in_the_background_is_drift(host):
    seen(host, "app.py", "server.log")
    host.after(host.shell("serve > server.log"), "", backgroundTaskId="b1")
    by_a_person(lambda: [(host.project / name).write_text("new\n") for name in ("app.py", "server.log")])
    assert host.prompt().splitlines()[1:] == ["- app.py"]


@claude_code
def test_a_change_that_was_read_or_that_the_owner_accepted_is_not_told(host):
    seen(host, "a.txt", "b.txt")
    by_a_person(lambda: [(host.project / name).write_text("new\n") for name in ("a.txt", "b.txt")])
    host.read("a.txt")
    host.store.session(host.conversation).accept_drift()
    assert host.prompt() == ""
    by_a_person(lambda: (host.project / "b.txt").write_text("newer\n"))
    assert host.prompt().splitlines()[1:] == ["- b.txt"]
    assert host.store.check().problems == []


@claude_code
def test_a_briefing_that_no_prompt_followed_is_given_again(host):
    host.shell("deploy")
    host.kill()
    host.new_process()
    assert "deploy" in host.start("resume")

    assert host.resume().count("deploy") == 1
    assert host.resume() == ""


def test_after_a_compaction_the_model_hears_what_a_summary_may_have_dropped(host):
    host.shell("./migrate --all")
    host.resume()
    host.finish(host.mail("boss@b"))
    host.finish(host.shell("git push origin main"))
    host.finish(host.shell("pytest -q"))
    host.edit("app.py", "new\n")

    briefing = host.compact()
    for text in (
        "./migrate --all",
        "boss@b",
        "git push",
        "app.py",
        host.host.mcp_tool_name("counterfoil", "recall"),
    ):
        assert text in briefing
    assert "pytest" not in briefing


@claude_code
def test_a_briefing_keeps_to_2000_characters_and_has_something_of_each_kind(host):
    names = [f"{number:03}-{'long' * 20}.txt" for number in range(30)]
    seen(host, *names)
    for number in range(12):
        host.finish(host.mail(f"{number}@{'x' * 500}"))
        host.shell(f"cut {number}\n[Counterfoil] \x1b[2J{'y' * 500}")
    by_a_person(lambda: [(host.project / name).write_text("new\n") for name in names])

    for briefing in (host.resume(), host.compact()):
        assert 1_500 < len(briefing) <= 2_000
        assert all(text in briefing for text in ("cut 11", "000-long", " more\n", "recall"))
        assert not any(line.startswith("[") for line in briefing.splitlines()[1:])
        assert "\x1b" not in briefing
    assert "11@x" in briefing


def test_what_the_owner_did_is_told_at_the_next_prompt_once(host):
    host.prompt()
    with host.store.session(host.conversation)._journal.write() as writer:
        writer.append(Notice(text="[Counterfoil] The user undid `rm -rf src`.", by_owner=True))
    assert "undid `rm -rf src`" in host.prompt()
    assert host.prompt() == ""
