"""Which hooks are recorded and where, through the real launcher and resident process."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import counterfoil
from tests.hosts.setup.user import User, answer_of, wait_until


@pytest.fixture
def own_copy(tmp_path):
    """A user whose Counterfoil can be moved, and whose paths need every kind of quoting."""
    user = User(tmp_path, home="""it's "a" $home `x` é """ + "long" * 30)
    user.installed = tmp_path / """an "odd" one's $place"""
    shutil.copytree(Path(counterfoil.__file__).parent, user.installed / "counterfoil")
    user.env["PYTHONPATH"] = str(user.installed)
    user.run("setup", "gemini")
    del user.env["PYTHONPATH"]
    yield user
    user.end_resident()


def test_once_it_has_moved_calls_run_and_setup_mends_it_without_changing_a_hook(own_copy, tmp_path):
    user, settings = own_copy, (own_copy.home / ".gemini/settings.json").read_bytes()
    user.call("before the move")
    user.installed.rename(tmp_path / "moved")
    user.call("x" * 1_000_000)
    wait_until(lambda: not user.ours.resident_pid())
    health = user.doctor(status=1)
    assert "moved or uninstalled" in health["launcher"]["problem"]
    assert (health["state"], [(gap["code"], gap["events"]) for gap in health["gaps"]]) == (
        "broken",
        [("program_gone", 2)],
    )

    user.env["PYTHONPATH"] = str(tmp_path / "moved")
    assert user.run("setup", "--json").json["launcher"]["action"] == "changed"
    user.call("after the move")
    assert (user.home / ".gemini/settings.json").read_bytes() == settings
    assert user.recorded() == ["before the move", "after the move"]
    assert "Missed 2 events" in user.run("doctor", status=None).out


def test_an_upgrade_answers_the_very_next_hook(own_copy):
    user = own_copy
    user.call("old")
    assert "another copy" in user.doctor(status=1)["launcher"]["remark"]
    old = user.ours.resident_pid()
    with (user.installed / "counterfoil/__init__.py").open("a") as file:
        file.write("# newer\n")
    user.call("new")
    assert user.ours.resident_pid() not in (old, None)
    assert (user.recorded(), user.ours.gaps("gemini")) == (["old", "new"], [])


def test_an_installation_that_cannot_load_lets_calls_run_and_leaves_the_reason(own_copy):
    (own_copy.installed / "counterfoil/store.py").write_text("import a_lost_dependency")
    own_copy.call("make")
    assert [(gap.code, gap.count) for gap in own_copy.ours.gaps("gemini")] == [("not_started", 2)]
    assert "a_lost_dependency" in own_copy.ours.log.read_text()


def test_a_launcher_that_is_gone_is_a_pass(user):
    user.run("setup", "gemini")
    shutil.rmtree(user.ours.path)
    user.call("make")


def test_a_projects_files_and_python_variables_never_reach_our_processes(user):
    user.run("setup", "gemini")
    for name in ("counterfoil.py", "json.py", "fcntl.py"):
        (user.project / name).write_text("raise SystemExit(2)")
    user.call("make", env={"PYTHONPATH": str(user.project), "PYTHONHOME": "/nowhere", "API_KEY": "secret"})
    assert user.recorded() == ["make"]
    if sys.platform == "linux":
        assert b"API_KEY" not in Path(f"/proc/{user.ours.resident_pid()}/environ").read_bytes()


def test_the_store_of_setup_is_used_whatever_a_host_passes_on(user, tmp_path):
    user.env["XDG_STATE_HOME"] = str(tmp_path / "state")
    user.run("setup", "gemini")
    del user.env["XDG_STATE_HOME"]
    user.call("first", env={"COUNTERFOIL_STORE": str(tmp_path / "stray")})
    user.run("setup", "--store", tmp_path / "chosen")
    user.call("second")
    assert user.recorded(tmp_path / "state/counterfoil") == ["first"]
    assert user.recorded(tmp_path / "chosen") == ["second"]
    assert not (tmp_path / "stray").exists()


def test_counterfoil_off_pauses_it_and_is_no_gap(user):
    user.run("setup", "gemini")
    user.call("paused", env={"COUNTERFOIL_OFF": "1"})
    assert (user.ours.resident_pid(), user.ours.gaps("gemini")) == (None, [])
    user.call("on", env={"COUNTERFOIL_OFF": "0"})
    assert user.recorded() == ["on"]


def test_a_paused_run_marks_its_own_conversation_and_no_other(user):
    user.run("setup", "gemini")
    large = user.event("BeforeTool", "x" * 200_000, session="ses_A-1") | {"more": {"session_id": "nested"}}
    for event in (large, {"session_id": "../odd name"}, b""):
        assert user.hook(event, env={"COUNTERFOIL_OFF": "1"}) == {}
    assert [file.name for file in user.ours.status.glob("paused*")] == ["paused.ses_A-1"]
    user.run("setup", "--remove")
    assert [file.name for file in user.ours.status.iterdir()] == ["paused.ses_A-1"]


def test_an_excluded_project_is_never_recorded_nor_a_conversation_that_has_been_there(user, tmp_path):
    (secret := tmp_path / "secret/deep").mkdir(parents=True)
    (beside := tmp_path / "secretary").mkdir()
    (tmp_path / "link").symlink_to(secret)
    user.run("setup", "gemini", "--exclude", secret.parent)
    user.call("inside", cwd=secret)
    user.call("through a link", cwd=tmp_path / "link", session="two")
    user.call("resumed elsewhere")
    user.call("beside", cwd=beside, session="three")
    assert user.recorded() == ["beside"]
    assert "is excluded" in user.run("doctor", cwd=secret, status=None).out


def test_a_projects_setup_records_there_alone_into_its_own_store(user, tmp_path):
    (below := user.project / "src").mkdir()
    user.run("setup", "gemini", "--project", "--store", tmp_path / "own")
    settings = user.project / ".gemini/settings.json"
    user.call("below", cwd=below, settings=settings)
    user.call("in a clone of it", cwd=tmp_path, settings=settings, session="two")
    assert user.recorded(tmp_path / "own") == ["below"]


def test_user_and_project_setups_together_record_each_call_once(user):
    user.run("setup", "gemini")
    user.run("setup", "gemini", "--project")
    both = (user.home / ".gemini/settings.json", user.project / ".gemini/settings.json")
    for _ in range(2):
        for name in ("BeforeTool", "AfterTool"):
            hooks = [user.start_hook(user.event(name, "make"), settings=settings) for settings in both]
            assert list(map(answer_of, hooks)) == [{}, {}]
    assert user.recorded() == ["make", "make"]

    user.run("setup", "--remove")
    user.call("test", settings=both[1])
    assert user.recorded() == ["make", "make", "test"]


@pytest.mark.parametrize(
    "event", [b"", b"{", b"[]", b"\xff\0\0", json.dumps({"hook_event_name": 7}).encode()]
)
def test_an_event_that_makes_no_sense_lets_the_call_run_and_harms_no_other(user, event):
    user.run("setup", "gemini")
    assert user.hook(event) == {}
    pid = user.ours.resident_pid()
    user.call("make")
    assert (user.recorded(), user.ours.resident_pid()) == (["make"], pid)
    assert user.ours.run.stat().st_mode & 0o077 == 0
