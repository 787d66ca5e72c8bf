"""`counterfoil setup`, as its user sees it."""

import json
import os
import re
import shutil
import stat
import tomllib

import pytest

from counterfoil.hosts.resident.setups import Setups
from counterfoil.hosts.setup import settings
from counterfoil.system import files
from tests.hosts.setup.user import HOSTS, User

THEIRS = {
    ".claude/settings.json": '{\r\n\t"permissions": {"deny": ["Bash(rm *)"]}\r\n}',
    ".claude.json": '{"numStartups":3,"mcpServers":{}}',
    ".codex/config.toml": '\ufeffmodel = "m" # mine',
    ".gemini/settings.json": '{\n    // mine\n    "ui": {"theme": "dark"}\n}\n',
}
USERS_FILES = {*THEIRS, ".codex/hooks.json", ".config/opencode/plugins/counterfoil.js"}


def changed(report, under):
    paths = [
        file["path"] for host in report["hosts"] for file in host["files"] if file["action"] != "unchanged"
    ]
    return {os.path.relpath(path, under) for path in paths}


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("scope", [[], ["--project"]], ids=["user", "project"])
@pytest.mark.parametrize("theirs", [{}, THEIRS], ids=["new", "used"])
def test_twice_is_the_same_as_once_and_remove_leaves_all_as_it_was(user, theirs, scope):
    for name, text in theirs.items():
        user.write(name, text).chmod(0o640)
    before = user.files()

    user.run("setup", *HOSTS, *scope)
    once = user.files()
    assert changed(user.run("setup", *scope, "--json").json, user.home) == set()
    assert user.files() == once != before
    assert all(once[path][1] == mode for path, (_, mode) in before.items())

    assert "stays in ~/.local/state/counterfoil" in user.run("setup", "--remove", *scope).out
    assert user.files() == before
    assert "Nothing is set up" in user.run("setup", "--remove", *scope).out


def test_it_finds_the_hosts_that_are_installed(user):
    assert "no_host" in user.run("setup", status=1).err
    assert not any(user.home.iterdir())

    (user.bin / "codex").touch(0o755)
    (user.home / ".gemini").mkdir()
    assert [host["host"] for host in user.run("setup", "--json").json["hosts"]] == ["codex", "gemini"]
    assert "Claude Code (not found on this machine)" in user.run("setup", "claude").out
    assert "there are claude-code, codex" in user.run("setup", "cursor", status=2).err


def test_it_says_what_it_changed_what_is_stored_and_what_is_left_to_approve(user):
    told = words(user.run("setup", *HOSTS).out)
    for name in USERS_FILES:
        assert f"created ~/{name}" in told
    for fact in (
        "whole result",
        "~/.local/state/counterfoil",
        "Until you delete it",
        "30 days",
        "with a shell can run",
    ):
        assert fact in told
    for step in ("mcp__counterfoil", "trust the new hooks", '"trust": true'):
        assert step in told


def test_it_writes_no_trust_approval_or_permission(user):
    user.run("setup", *HOSTS)
    user.run("setup", *HOSTS, "--project")
    written = [
        path for path in user.files() if path.suffix in (".json", ".toml") and path != user.ours.setups
    ]
    assert len(written) == 10
    for path in written:
        text = path.read_text().replace('"PermissionRequest": [', "")  # an event, which is only listened to
        assert not re.search("trust|approv|permission|allow|enabled", text, re.IGNORECASE)


@pytest.mark.parametrize("removing", [[], ["--remove"]], ids=["setup", "remove"])
def test_a_dry_run_reports_what_the_real_one_does_and_changes_nothing(user, removing):
    if removing:
        user.run("setup", *HOSTS)
    before, had_store = user.files(), user.store.exists()
    assert "would " in user.run("setup", *HOSTS, *removing, "--dry-run").out
    planned = user.run("setup", *HOSTS, *removing, "--dry-run", "--json").json
    assert (user.files(), user.store.exists()) == (before, had_store)
    assert user.run("setup", *HOSTS, *removing, "--json").json == planned | {"dry_run": False}
    assert changed(planned, user.home) == USERS_FILES


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (".claude/settings.json", '{\n "a": 1,\n}', "not valid JSON at line"),
        (".claude/settings.json", '{"a": 1} /* open', "not valid JSON at line 1"),
        (".claude/settings.json", "{}".encode("utf-16"), "UTF-16"),
        (".claude/settings.json", "[]", "its content is not an object"),
        (".claude/settings.json", '{"hooks": null}', '"hooks" is not an object'),
        (".claude/settings.json", '{"hooks": {"Stop": {}}}', '"hooks.Stop" is not a list'),
        (".claude/settings.json", "[" * 100_000, "recursion"),
        (".claude/settings.json/inside", "", "Is a directory"),
        (".claude.json", '{"mcpServers": {"counterfoil": {"command": "mine"}}}', "a server of your own"),
        (".codex/config.toml", "\nmodel = \n", "not valid TOML (Invalid value (at line 2"),
        (".codex/config.toml", "mcp_servers = {}", "must be made of tables"),
        (".codex/config.toml", '[mcp_servers.counterfoil]\ncommand = "mine"', "a server of your own"),
        (".config/opencode/plugins/counterfoil.js", "// mine", "did not write it"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_edited_is_named_and_its_host_left_alone(user, name, content, cause):
    user.write(name, content)
    before = user.files()
    report = user.run("setup", *HOSTS, "--json", status=1).json
    [failed] = [host for host in report["hosts"] if host["error"]]

    assert name.removesuffix("/inside") in failed["error"]["message"]
    assert cause in failed["error"]["message"]
    assert failed["files"] == []
    assert len(Setups.load(user.ours).setups) == 3
    assert cause in words(user.run("setup", failed["host"], status=1).out)
    user.run("setup", "--remove")
    assert user.files() == before


@pytest.mark.parametrize(
    ("host", "name", "start", "cure"),
    [
        ("claude-code", ".claude/settings.json", "// mine\n", "has comments"),
        ("claude-code", ".claude/settings.json", "\ufeff", None),
        ("codex", ".codex/hooks.json", "// mine\n", "has comments"),
        ("codex", ".codex/hooks.json", "\ufeff", "byte-order mark"),
        ("gemini", ".gemini/settings.json", "// mine\n", None),
        ("gemini", ".gemini/settings.json", "\ufeff", "byte-order mark"),
    ],
)
def test_it_warns_of_a_file_that_its_own_host_does_not_load(user, host, name, start, cure):
    path = user.write(name, start + "{}")
    told = user.run("setup", host).out
    assert path.read_text().startswith(start)
    for text in map(words, (told, user.run("doctor", status=1).out)):
        assert cure in text if cure else "does not load" not in text


def test_a_file_that_was_broken_since_is_left_alone_until_it_is_mended(user):
    user.run("setup", "claude-code")
    path = user.home / ".claude/settings.json"
    good = path.read_text()
    path.write_text(good + "oops")
    assert "~/.claude/settings.json was left alone" in user.run("setup", "--remove", status=1).out
    path.write_text(good)
    user.run("setup", "--remove")
    assert user.files() == {}


def test_links_into_a_dotfiles_repository_stay_links(user):
    real = user.write("dotfiles/claude.json", '{"model": "m"}\n')
    (user.home / "dotfiles/codex").mkdir()
    (user.home / ".claude").mkdir()
    (user.home / ".claude/settings.json").symlink_to("../dotfiles/claude.json")
    (user.home / ".claude.json").symlink_to("dotfiles/not/yet.json")
    (user.home / ".codex").symlink_to("dotfiles/codex")
    before = user.files()

    user.run("setup")
    assert (user.home / ".claude/settings.json").is_symlink()
    assert "hooks" in json.loads(real.read_text())
    assert (
        "counterfoil" in tomllib.loads((user.home / "dotfiles/codex/config.toml").read_text())["mcp_servers"]
    )
    user.run("setup", "--remove")
    assert user.files() == before


def test_the_entries_are_the_same_in_every_home_and_for_every_store(user, tmp_path):
    other = User(tmp_path / "other", home="another's home")
    user.run("setup", *HOSTS)
    other.run("setup", *HOSTS, "--store", tmp_path / "elsewhere")
    for name in USERS_FILES:
        assert (other.home / name).read_bytes() == (user.home / name).read_bytes()


def test_entries_that_came_with_dotfiles_can_be_removed_where_setup_never_ran(user):
    user.write(".gemini/settings.json", THEIRS[".gemini/settings.json"])
    before = user.files()
    user.run("setup", "gemini")
    shutil.rmtree(user.ours.path)
    user.run("setup", "--remove")
    assert user.files() == before


def test_the_hosts_own_variables_say_where_their_settings_are(user):
    before, plain = user.files(), user.env
    names = {"CLAUDE_CONFIG_DIR": "a", "CODEX_HOME": "b", "GEMINI_CLI_HOME": "c", "XDG_CONFIG_HOME": "d"}
    user.env = plain | {variable: str(user.home / name) for variable, name in names.items()}
    assert changed(user.run("setup", *HOSTS, "--json").json, user.home) == {
        *("a/.claude.json", "a/settings.json", "b/config.toml", "b/hooks.json"),
        *("c/.gemini/settings.json", "d/opencode/plugins/counterfoil.js"),
    }
    user.env = plain
    user.run("setup", *HOSTS)
    user.run("setup", "--remove")
    assert user.files() == before


def test_a_projects_setup_touches_only_its_own_files_and_outlives_the_users(user):
    report = user.run("setup", *HOSTS, "--project", "--json").json
    assert changed(report, user.project) == {
        *(".mcp.json", ".claude/settings.local.json", ".codex/config.toml", ".codex/hooks.json"),
        *(".gemini/settings.json", ".opencode/plugins/counterfoil.js"),
    }
    user.run("setup", "codex")
    assert f"codex for {user.project}" in user.run("setup", "--remove").out
    assert user.ours.launcher.exists()
    assert "home directory" in user.run("setup", "codex", "--project", cwd=user.home, status=1).err


def test_a_project_that_is_gone_does_not_keep_the_launcher_for_ever(user):
    user.run("setup", "codex", "--project")
    shutil.rmtree(user.project)
    user.run("setup", "--remove", cwd=user.home)
    assert user.files() == {}


def test_a_choice_stays_until_it_is_changed(user, tmp_path):
    (secret := tmp_path / "secret").mkdir()
    choices = ("--store", "../store", "--exclude", "../secret", "--recall", "project")
    user.run("setup", "codex", *choices, "--set-limit", "busy_seconds=1")
    again = user.run("setup", "codex", "gemini", "--json").json
    assert [(host["store"], host["recall"]) for host in again["hosts"]] == [
        (str(tmp_path / "store"), "project"),
        (str(tmp_path / "store"), "session"),
    ]
    assert (again["excluded"], again["limits"]) == ([str(secret)], {"busy_seconds": 1})
    assert f"counterfoil show . --store {tmp_path / 'store'}" in user.run("setup").out
    assert "is excluded" in user.run("setup", "--project", cwd=secret, status=1).err

    user.run("setup", "--remove", "--exclude", secret)
    last = user.run("setup", "codex", "--recall", "session", "--json").json
    assert (last["excluded"], last["hosts"][0]["recall"]) == ([], "session")
    assert "is not excluded" in user.run("setup", "--remove", "--exclude", secret, status=1).err
    assert "is none" in user.run("setup", "--exclude", "mistyped", status=2).err


def test_a_choice_never_sets_up_more_than_was(user, tmp_path):
    (secret := tmp_path / "secret").mkdir()
    for program in ("claude", "codex"):
        (user.bin / program).touch(0o755)
    user.run("setup", "codex", "--project")
    assert f"Excluded: {secret}" in user.run("setup", "--exclude", secret).out
    assert "add --project" in user.run("setup", "--recall", "project", status=1).err
    user.run("setup", "--project", "--recall", "project")
    setups = Setups.load(user.ours)
    assert [(each.host, each.scope, each.recall) for each in setups.setups] == [
        ("codex", "project", "project")
    ]
    assert setups.excludes(secret)

    user.run("setup", "codex")
    assert [host["host"] for host in user.run("setup", "--exclude", secret, "--json").json["hosts"]] == [
        "codex"
    ]


def test_an_exclusion_outlives_the_hooks_since_sync_keeps_to_it_too(user):
    user.run("setup", "codex", "--exclude", user.project)
    assert "Still excluded" in user.run("setup", "--remove").out
    assert Setups.load(user.ours).excludes(user.project)
    user.run("setup", "--remove", "--exclude", user.project)
    assert user.files() == {}


def test_a_store_that_cannot_work_is_refused_before_anything_changes(user):
    (user.project / "file").touch()
    before = user.files()
    user.run("setup", "codex", "--store", "file", status=1)
    assert "hunter2" not in user.run("setup", "codex", "--store", "host=db password=hunter2", status=1).err
    assert user.files() == before


@pytest.mark.postgresql
def test_a_password_goes_only_into_a_private_file_of_ours(user, location):
    url = f"{location}{'&' if '?' in location else '?'}sslpassword=hunter2"
    told = [user.run("setup", *HOSTS, "--store", url, *how).out for how in (["--dry-run"], [], ["--json"])]
    user.call("make")
    told += [user.run("doctor", *how, status=1).out for how in ([], ["--json"])]

    assert user.recorded(location) == ["make"]
    assert "hunter2" not in "".join(told)
    assert [path for path, (data, _) in user.files().items() if data and b"hunter2" in data] == [
        user.ours.setups
    ]
    assert stat.S_IMODE(user.ours.setups.stat().st_mode) == 0o600


def test_a_store_beside_the_launcher_is_not_removed_with_it(user):
    user.run("setup", "codex", "--store", user.ours.path)
    user.run("setup", "--remove")
    user.run("check", "--store", user.ours.path)
    assert (user.ours.path / "counterfoil.db").exists()


class Cut(BaseException):
    pass


@pytest.mark.parametrize("removing", [[], ["--remove"]], ids=["setup", "remove"])
def test_cut_off_at_any_write_each_file_is_whole_and_remove_restores_all(user, monkeypatch, removing):
    for name, text in THEIRS.items():
        user.write(name, text)
    before, rename = user.files(), files.rename
    user.run("setup", *HOSTS)
    after = user.files()
    user.run("setup", "--remove")

    def cut_at(*arguments):
        if not left:
            raise Cut
        rename(*arguments), left.pop()

    for writes in range(100):
        if removing:
            user.run("setup", *HOSTS)
        left = [None] * writes
        with monkeypatch.context() as patch:
            patch.setattr(files, "rename", cut_at)
            try:
                user.run("setup", *HOSTS, *removing)
                break
            except Cut:
                now = user.files()
        for path in (user.home / name for name in USERS_FILES):
            assert now.get(path) in (before.get(path), after[path])
        user.run("setup", "--remove")
        assert user.files() == before
    assert 5 < writes < 99


def test_what_a_running_host_writes_meanwhile_is_kept(user, monkeypatch):
    state, apply = user.write(".claude.json", '{"numStartups": 1}'), settings.apply

    def after_the_host(edit, **how):
        monkeypatch.setattr(settings, "apply", apply)
        state.write_text('{"numStartups": 2}')
        return apply(edit, **how)

    monkeypatch.setattr(settings, "apply", after_the_host)
    user.run("setup", "claude-code")
    assert {
        name: value if name == "numStartups" else list(value)
        for name, value in json.loads(state.read_text()).items()
    } == {"numStartups": 2, "mcpServers": ["counterfoil"]}


def test_removal_says_when_it_moves_a_hook_that_codex_trusts_by_its_place(user):
    user.run("setup", "codex")
    path = user.home / ".codex/hooks.json"
    hooks = json.loads(path.read_text())
    hooks["hooks"]["Stop"].append({"hooks": [{"type": "command", "command": "mine"}]})
    path.write_text(json.dumps(hooks))
    assert "trust them again" in user.run("setup", "--remove").out
