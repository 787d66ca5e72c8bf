"""`calls`, `sessions`, and the short ways to name a session."""

import os
import time

import pytest

from tests.support.cli import cli, on_terminal


def done(**arguments):
    return "done"


def test_calls_are_listed_newest_first_and_narrowed(store, location):
    ann, bob = (store.session(name, labels={"user": name}) for name in ("ann", "bob"))
    ann.call("refund", done, {"order": 7, "why": "a=b"})
    bob.call("refund", done, {"order": 8})
    bob.begin("mail", {"to": "\x1b[2Jbob"}).release()

    def listed(*flags):
        return [
            (call["session"], call["tool"]) for call in cli("calls", "--json", *flags, store=location).json
        ]

    assert sorted(listed("--since", "1h")) == [("ann", "refund"), ("bob", "mail"), ("bob", "refund")]
    assert listed("--limit", "1") == listed("--status", "unknown") == [("bob", "mail")]
    assert listed("--where", "order=7", "--where", "why=a=b") == [("ann", "refund")]
    assert listed("--tool", "refund", "--label", "user=bob") == [("bob", "refund")]
    assert listed("--since", "2999-01-01") == []
    assert "\x1b[2J" not in on_terminal("calls", store=location)[1]


def test_calls_of_several_sessions_are_listed_by_time(store, location):
    first, second = store.session("first"), store.session("second")
    for session in (first, second, first, second):
        session.call("wait", lambda: time.sleep(0.002))
    assert [call["session"] for call in cli("calls", "--json", store=location).json] == [
        "second",
        "first",
    ] * 2


def test_a_terminal_gets_a_screenful_and_hears_of_the_rest(session, location):
    for n in range(51):
        session.call("look", done, {"n": n}, effect="read")
    shown = on_terminal("calls", store=location)[1]
    assert (shown.count(" look "), "--limit" in shown) == (50, True)
    assert cli("calls", store=location).out.count("\tlook\t") == 51


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--since", "30"], "neither an age"),
        (["--where", "order"], "ARG=VALUE"),
        (["--label", "a=1", "--label", "a=2"], "two values"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_explained(store, location, flags, cause):
    assert cause in cli("calls", *flags, store=location, status=2).err


def test_sessions_show_their_host_project_and_title(store, location):
    store.session("1f3a", labels={"host": "codex", "project": "/repo", "title": "Mend the login"})
    store.session("plain")
    header, row = cli("sessions", "LOGIN", "--label", "host=codex", store=location).out.splitlines()
    assert header.endswith("host\tproject\ttitle")
    assert row.startswith("1f3a\t") and row.endswith("codex\t/repo\tMend the login")


def test_a_dot_is_the_projects_latest_session_and_never_a_child(store, location, tmp_path):
    (inside := tmp_path / "repo/src").mkdir(parents=True)
    (tmp_path / "repo/.git").mkdir()
    (tmp_path / "repo/.git/HEAD").write_text("ref: refs/heads/main\n")
    assert "No session has been recorded" in cli("show", ".", store=location, cwd=inside, status=1).err
    here = {"project": str(inside.parent.resolve())}
    store.session("earlier", labels=here)
    store.session("latest", labels=here).child("helper").call("look", done)
    store.session("elsewhere", labels={"project": "/other"})
    assert cli("show", ".", "--json", store=location, cwd=inside).json["name"] == "latest"
    store.session(".")
    assert cli("show", ".", "--json", store=location, cwd=inside).json["name"] == "."


def test_a_unique_prefix_names_a_session_but_deletes_none(store, location):
    store.session("1f3a").child("helper")
    store.session("1f9b")
    assert cli("show", "1f3", "--json", store=location).json["name"] == "1f3a"
    assert cli("show", "1f3a/h", "--json", store=location).json["name"] == "1f3a/helper"
    assert "ambiguous_session" in cli("show", "1f", store=location, status=1).err
    assert "not_found" in cli("delete", "1f3", store=location, status=1).err


def test_commands_look_in_the_store_that_setup_chose(store, location, tmp_path):
    store.session("recorded")
    (home := tmp_path / "home").mkdir()
    env = {"HOME": str(home), "COUNTERFOIL_STORE": "", "PATH": os.defpath}
    cli("setup", "claude-code", "--store", location, env=env, cwd=home)
    assert [info["name"] for info in cli("sessions", "--json", env=env, cwd=home).json] == ["recorded"]
    cli("setup", "codex", "--store", tmp_path / "another", env=env, cwd=home)
    assert "different stores" in cli("sessions", env=env, cwd=home, status=1).err
