"""`sessions`, `show`, `cat` and `check`."""

import re
import subprocess
from itertools import pairwise

import apsw
import pytest

import counterfoil
from tests.support.chat import asks, says, user
from tests.support.cli import COUNTERFOIL, cli, on_terminal
from tests.support.recall import numbered_log
from tests.support.unknown import cut_off

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\r\x08\u202e\ud83d"


def test_sessions_lists_the_latest_first_with_the_calls_that_wait(store, location):
    store.session("quiet")
    cut_off(store.session("stuck"))

    listed = cli("sessions", "--json", store=location).json
    assert [(session["name"], session["unknown"]) for session in listed] == [("stuck", 1), ("quiet", 0)]
    header, row = cli("sessions", "QUI", store=location).out.splitlines()
    assert dict(zip(header.split("\t"), row.split("\t"), strict=True))["session"] == "quiet"


def test_show_gives_each_message_and_each_call_with_its_outcome_and_changes_nothing(session, location):
    session.add(user("Read the log."), asks(("a", "read_log", {"path": "app.log"})))
    (read,) = session.run_pending({"read_log": lambda path: numbered_log(20_000)})
    session.add(says("It went well."))
    unknown = cut_off(session, to="ann")
    position = session.position

    shown = cli("show", "test", store=location).out
    assert re.search(r"user\n +Read the log\.\n", shown)
    assert re.search(rf"read_log  completed, .*408,894 characters, {read.handle}\n +path=\"app.log\"", shown)
    assert f"counterfoil resolve {unknown.key}" in shown
    assert "step 20000" not in shown
    assert "step 20000" in cli("show", "test", "--full", store=location).out

    assert cli("show", "test", "--view", "--json", store=location).json == session.view(commit=False)
    document = cli("show", "test", "--json", store=location).json
    assert [event["position"] for event in document["events"]] == list(range(1, position + 1))
    assert [call["status"] for call in document["calls"]] == ["completed", "unknown"]
    assert session.position == position


@pytest.mark.parametrize(
    "command", ["show test --full", "show test --view", "show test --json", "resolve", "resolve b"]
)
def test_no_stored_text_reaches_a_terminal_as_an_escape(session, location, command):
    session.add({"role": "user", "content": ESCAPES}, asks(("a", ESCAPES, {ESCAPES: ESCAPES})))
    session.run_pending({session.pending()[0].tool: lambda **_: ESCAPES})
    session.add(says(ESCAPES))
    cut_off(session, ESCAPES, "b", **{ESCAPES: ESCAPES})

    _, received = on_terminal(*command.split(), store=location, env={"NO_COLOR": "1", "TERM": "dumb"})
    assert "title" in received
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", received.replace("\r\n", "\n"))


def test_cat_gives_the_bytes_or_answers_as_recall_does(store, location):
    data = b"\xff\x00\x1b[1m\r\n" * 50_000 + b"the end"
    handle = store.artifacts.put(data).handle
    assert cli("cat", handle, store=location).stdout == data
    assert "\n50001:400004: the end\n" in cli("cat", handle, "--search", "END", store=location).out


def test_cat_into_a_pipe_that_closes_says_nothing(store, location):
    command = [*COUNTERFOIL, "cat", store.artifacts.put("line\n" * 500_000).handle, "--store", location]
    done = subprocess.run(["sh", "-c", '"$@" | head -n 1', "sh", *command], capture_output=True)
    assert (done.stdout, done.stderr) == (b"line\n", b"")


@pytest.mark.parametrize(
    ("command", "code"),
    [("show nobody", "not_found"), ("cat cf_aaaaaaaaaaaaa", "not_found"), ("cat /etc", "bad_handle")],
)
def test_what_is_not_there_is_refused_with_a_code(store, location, command, code):
    ran = cli(*command.split(), store=location, status=1)
    assert (ran.out, ran.err.split()[-1]) == ("", f"[{code}]")
    assert store.sessions() == []


def test_check_names_what_is_damaged(tmp_path):
    with counterfoil.open(tmp_path) as store:
        handle = store.session("run").call("read_log", lambda: numbered_log(20_000)).handle
    assert cli("check", store=tmp_path).out.endswith("all sound.\n")

    database = apsw.Connection(str(tmp_path / "counterfoil.db"))
    database.execute("UPDATE chunks SET data = zeroblob(9) WHERE first_byte > 0")
    database.execute("UPDATE events SET payload = zeroblob(9) WHERE position = 2")
    database.close()
    event, artifact = cli("check", "--json", store=tmp_path, status=1).json["problems"]
    assert "'run': event 2" in event
    assert handle in artifact
    assert "[damaged]" in cli("show", "run", store=tmp_path, status=1).err


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_check_shows_how_far_it_has_come_even_within_one_artifact(store, location):
    store.session("run").call("read_log", lambda: numbered_log(40_000))
    told = []
    store.check(progress=lambda done, total: told.append(done / total))
    assert told == sorted(told)
    assert max(b - a for a, b in pairwise([0, *told])) < 0.25
    assert told[-1] == 1
    assert "100%" in on_terminal("check", store=location)[1]


def test_check_does_not_pass_a_mistyped_store(tmp_path):
    assert cli("check", "--json", store=tmp_path / "typo", status=1).json["error"]["code"] == "no_store"
    assert not (tmp_path / "typo").exists()

    counterfoil.open(tmp_path / "inside").close()
    assert "[no_store]" in cli("check", store=tmp_path, status=1).err
    assert [path.name for path in tmp_path.iterdir()] == ["inside"]


def test_check_finds_and_rebuilds_a_damaged_index_of_any_tenant(tmp_path):
    with counterfoil.open(tmp_path, tenant="acme") as store:
        store.session("run").call("send", lambda: "sent")
    database = apsw.Connection(str(tmp_path / "counterfoil.db"))
    database.execute("DELETE FROM calls")
    database.close()

    assert re.match("tenant 'acme': .*--reindex", cli("check", store=tmp_path, status=1).out)
    cli("check", "--tenant", "default", store=tmp_path)
    assert cli("check", "--reindex", store=tmp_path).out.endswith("all sound.\n")


@pytest.mark.postgresql
def test_the_commands_read_a_store_in_postgresql(location):
    with counterfoil.open(location) as store:
        handle = store.session("run").call("read_log", lambda: numbered_log(20_000)).handle
    assert handle in cli("show", "run", store=location).out
    assert cli("cat", handle, store=location).out == numbered_log(20_000)
    assert cli("check", "--json", store=location).json["ok"]
