"""`doctor` says of each host whether it works, and how to mend it."""

import json
import os
import time

import pytest

from tests.hosts.setup.user import HOSTS, wait_until


def test_it_follows_a_host_from_installed_to_working(user):
    assert user.doctor(status=1)["state"] == "not_installed"
    for program in ("gemini", "codex"):
        (user.bin / program).touch(0o755)
    before = user.files()
    assert user.doctor(status=1)["problems"] == ["Run `counterfoil setup gemini`."]
    assert (user.files(), user.store.exists()) == (before, False)

    user.run("setup", "gemini")
    assert "no hook has fired yet" in user.run("doctor", status=1).out
    user.call("make")
    assert "has not started the server" in user.doctor(status=1)["problems"][0]
    user.list_tools()
    assert "working: set up, and its hooks last fired just now" in user.run("doctor").out
    user.run("doctor", "codex", status=1)
    assert "records into" in user.run("doctor", "--store", "elsewhere", status=1).out

    user.run("setup", "gemini")
    assert user.doctor(status=0)["resident"]["pid"] == user.ours.resident_pid()


@pytest.mark.parametrize(
    ("host", "name", "change", "cure"),
    [
        ("claude-code", ".claude/settings.json", {"disableAllHooks": True}, '"disableAllHooks" is set'),
        ("claude-code", ".claude/settings.json", {"hooks": {}}, "Run `counterfoil setup claude-code`"),
        ("claude-code", ".claude.json", {"mcpServers": {}}, "Run `counterfoil setup claude-code`"),
        ("claude-code", "../project/.mcp.json", {"mcpServers": {"counterfoil": {"command": "x"}}}, "hides"),
        ("gemini", ".gemini/settings.json", {"hooksConfig": {"enabled": False}}, "is false in"),
        ("gemini", ".gemini/settings.json", {"hooksConfig": {"disabled": ["counterfoil"]}}, "/hooks enable"),
        ("gemini", ".gemini/settings.json", "}", "not valid JSON"),
        ("codex", ".codex/config.toml", "", "not trusted yet"),
        ("codex", ".codex/config.toml", "enabled = false", "disables"),
        ("codex", ".codex/config.toml", "[features]\nhooks = false", "under [features]"),
        (
            "opencode",
            ".config/opencode/plugins/counterfoil.js",
            "// older",
            "Run `counterfoil setup opencode`",
        ),
    ],
)
def test_it_names_what_in_the_settings_keeps_hooks_from_running(user, host, name, change, cure):
    user.run("setup", *HOSTS)
    text = (user.home / name).read_text() if (user.home / name).exists() else "{}"
    user.write(name, text + change if isinstance(change, str) else json.dumps(json.loads(text) | change))
    assert cure in " ".join(user.doctor(host, status=1)["problems"])


def test_its_advice_for_a_project_never_sets_up_more_than_that_project(user, tmp_path):
    user.run("setup", "gemini", "--project")
    user.ours.launcher.unlink()
    assert "`counterfoil setup gemini --project`" in user.doctor(status=1)["launcher"]["problem"]
    outside = user.run("doctor", "gemini", "--json", cwd=tmp_path, status=1).json
    assert f"set up only for {user.project}" in outside["hosts"][0]["problems"][0]


def test_it_says_how_much_room_undo_takes(user):
    (user.project / "data").write_bytes(os.urandom(1024 * 1024))
    user.run("setup", "gemini")
    user.call("make")
    wait_until(lambda: user.doctor(status=1)["stores"][0]["watched"] == [str(user.project)])
    assert "For undo it holds 1.0 MiB, of 1 project." in user.run("doctor", status=1).out


def test_a_gap_is_told_after_it_is_over_and_in_the_end_forgotten(user):
    user.run("setup", "gemini")
    user.list_tools()
    user.call("make")
    user.ours.note_gap("gemini", "disk_full")
    assert user.doctor(status=1)["state"] == "broken"

    gap = user.ours.status / "gemini.gap.disk_full"
    os.utime(gap, (0, time.time() - 3 * 3600))
    assert "Missed 1 event, the last 3 h ago: the store's disk was full." in user.run("doctor").out
    os.utime(gap, (0, 0))
    assert user.doctor(status=0)["gaps"] == []
