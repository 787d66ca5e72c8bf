"""The resident process comes and goes by itself, and no failure of its own or the store's stops a call."""

import os
import shutil
import signal
import subprocess
from contextlib import closing

import apsw
import pytest

from counterfoil.system.processes import has_ended
from tests.hosts.setup.user import answer_of, wait_until


@pytest.fixture(autouse=True)
def _set_up(user):
    user.run("setup", "gemini")


def gaps(user):
    return {gap.code: gap.count for gap in user.ours.gaps("gemini")}


def test_hooks_that_come_at_once_start_one_process_and_are_all_recorded(user):
    commands = [f"make {number}" for number in range(8)]
    hooks = [user.start_hook(user.event("BeforeTool", each, session=each)) for each in commands]
    assert list(map(answer_of, hooks)) == [{}] * 8
    assert (sorted(user.recorded()), gaps(user)) == (commands, {})
    assert os.getsid(user.ours.resident_pid()) == user.ours.resident_pid()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_ended_between_a_calls_hooks_it_is_replaced_and_nothing_is_lost(user, ending):
    user.hook(user.event("BeforeTool", "make"))
    os.kill(pid := user.ours.resident_pid(), ending)
    wait_until(lambda: has_ended(pid))
    user.hook(user.event("AfterTool", "make"))
    [call] = user.run("calls", "--json").json
    assert (call["status"], gaps(user)) == ("completed", {})


def test_killed_while_it_works_the_call_runs_and_the_gap_is_told(user):
    user.run("setup", "--set-limit", "busy_seconds=100")
    user.call("first")
    fired = user.ours.last_seen("gemini.user.fired")
    with closing(apsw.Connection(str(user.store / "counterfoil.db"))) as rival:
        rival.execute("BEGIN IMMEDIATE")
        hook = user.start_hook(user.event("BeforeTool", "missed"))
        wait_until(lambda: user.ours.last_seen("gemini.user.fired") > fired)
        user.end_resident()
        assert answer_of(hook) == {}
    assert "the resident process was killed" in " ".join(user.run("doctor", status=1).out.split())
    user.call("next")
    assert (user.recorded(), gaps(user)) == (["first", "next"], {"killed": 1})


def test_one_that_hangs_delays_a_call_and_never_stops_it(user):
    user.call("first")
    os.kill(pid := user.ours.resident_pid(), signal.SIGSTOP)
    user.call("missed")
    assert f"kill -9 {pid}" in user.doctor(status=1)["resident"]["problem"]

    os.kill(pid, signal.SIGCONT)
    (user.ours.status / "gemini.gap.no_answer").unlink()
    user.call("next")
    assert user.recorded() == ["first", "next"]


def test_a_locked_store_lets_the_call_run(user):
    user.run("setup", "--set-limit", "busy_seconds=0.1")
    with closing(apsw.Connection(str(user.store / "counterfoil.db"))) as rival:
        rival.execute("BEGIN IMMEDIATE")
        user.call("missed")
        health = user.doctor(status=1)
    assert "locked" in health["stores"][0]["problem"]
    assert [gap["cause"] for gap in health["gaps"]] == ["the store was locked"]
    user.call("next")
    assert user.recorded() == ["next"]


def test_a_store_that_is_deleted_under_it_is_made_again(user):
    user.call("first")
    shutil.rmtree(user.store)
    assert "It is gone" in user.doctor(status=1)["stores"][0]["problem"]
    user.call("next")
    assert user.recorded() == ["next"]


def test_choices_that_cannot_be_read_record_nothing_since_they_may_exclude(user):
    user.ours.setups.write_text("{")
    user.call("make")
    assert (user.recorded(), gaps(user)) == ([], {"bad_setup": 2})
    assert "setups.json cannot be read" in user.run("doctor", status=1).err


def test_it_ends_once_its_host_has(user):
    command = '"$0" hook gemini; exit'
    event = b'{"hook_event_name": "SessionStart", "session_id": "one", "source": "startup"}'
    subprocess.run(
        ["/bin/sh", "-c", command, user.ours.launcher], input=event, env=user.env, cwd=user.project
    )
    pid = user.ours.resident_pid()
    assert pid
    wait_until(lambda: has_ended(pid))
    assert list(user.ours.run.glob("*.socket")) == []


def test_it_ends_when_it_is_removed_and_leaves_nothing(user):
    user.call("make")
    pid = user.ours.resident_pid()
    user.run("setup", "--remove")
    wait_until(lambda: has_ended(pid))
    assert user.files() == {}
