import asyncio
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import counterfoil
from counterfoil.ledger import records as stored_records
from counterfoil.transcripts.sync import follow, join_log
from counterfoil.workspace.exclusions import mark_of
from tests.support import logs
from tests.support.cli import COUNTERFOIL, cli, on_terminal
from tests.support.crashes import FAULTS, crashes
from tests.support.history import write_logs
from tests.support.logs import (
    Opencode,
    all_about,
    append,
    claude,
    claude_reply,
    claude_user,
    codex,
    codex_item,
    command,
    dated,
    function_call,
    function_output,
    gemini,
    gemini_call,
    gemini_header,
    gemini_reply,
    messages_of,
    outcome,
    said,
    saved,
    script,
    script_output,
    statuses,
    text,
    tokens,
    use,
)
from tests.support.played import Codex as PlayedCodex
from tests.support.upkeep import code_of, contents, names

NO_RESULT = "[Counterfoil] The log holds no result for this call."
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
KEPT = {"anchorUuid": "the summary", "headUuid": "kept"}
CLAUDE_CODE = dated(
    [
        {"type": "summary", "leafUuid": "x"},
        claude("call-started", toolUseId="a", name="Bash", input={}),
        claude_user("Go.", cwd="/work/app", gitBranch="main"),
        claude_reply("m1", THINKING),
        claude_reply("m1", text("\n\n")),
        claude_reply("m1", use("a")),
        claude_user([outcome("a", "one")]),
        claude_user([outcome("b", "Exit code 1", is_error=True)]),
        claude_reply("m1", use("b")),
        claude_user("Part.", isSidechain=True, uuid="side"),
        claude_reply("k1", text("Did it."), isSidechain=True, parentUuid="side"),
        claude_reply("m2", use("lost"), uuid="kept"),
        claude("system", subtype="compact_boundary", compactMetadata={"preservedSegment": KEPT}),
        claude_user("So far: one.", isCompactSummary=True),
        claude_reply("m3", use("late"), gitBranch="fix"),
        claude_reply("m4", text("Done.")),
        claude_user([outcome("late", "at last")]),
        claude_reply("m5", use("open")),
    ]
)
CODEX = dated(
    [
        codex("session_meta", id="s-1", cwd="/work/app", git={"branch": "main"}),
        codex("turn_context", model="gpt"),
        codex_item(said("user", "Go.")),
        codex_item({"type": "reasoning", "summary": [], "encrypted_content": "x"}),
        script("a"),
        codex_item(function_call("b")),
        command("exec-1", "make", 1, "no"),
        command("b", "ls", 2, "the host's copy"),
        script_output("a", "Script completed"),
        codex_item(function_output("b", "what it was told")),
        tokens(100, 100),
        tokens(100, 100),
        codex_item(function_call("slow")),
        tokens(300, 200),
        codex_item(function_output("slow", "Process running with session ID 1\nOutput:\n")),
        command("slow", "make test", 1),
        tokens(600, 300),
        codex("compacted", message="So far: no."),
        script("open"),
    ]
)
GEMINI = dated(
    [
        gemini_header(),
        gemini("u1", "user", [{"text": "Go."}]),
        {"$set": {"lastUpdated": "now"}},
        gemini_reply("m1"),
        gemini_reply("m1", "", gemini_call("a", "scheduled")),
        gemini_reply("m1", "", gemini_call("a", "success", output="one")),
        gemini("r1", "user", gemini_call("a", "success", output="one")["result"]),
        gemini("s", "user", [{"text": "<state_snapshot>So far: one.</state_snapshot>"}]),
        gemini("ok", "gemini", [{"text": "Got it. Thanks for the additional context!"}]),
        gemini("again", "user", [{"text": "Go."}]),
        {"$patch": {"removeIds": ["u1"]}},
        gemini("m2", "gemini", "Next.", tokens=None),
        gemini_reply("m2", "Next.", gemini_call("open", "scheduled")),
    ]
)
GROWING = {
    "claude-code": (CLAUDE_CODE, {"a": "completed", "b": "failed", "lost": "unknown", "late": "completed"}),
    "codex": (CODEX, {"a": "completed", "b": "failed", "exec-1": "failed", "slow": "failed"}),
    "gemini": (GEMINI, {"a": "completed"}),
}


@pytest.fixture
def other(tmp_path):
    with counterfoil.open(tmp_path / "other") as store:
        yield store


@pytest.mark.sqlite
@pytest.mark.postgresql
@pytest.mark.parametrize("host", GROWING)
def test_syncing_at_every_line_gives_the_same_session_as_syncing_once(store, other, home, host):
    records, ended = GROWING[host]
    log = saved(home / "log.jsonl")
    for line in logs.lines(*records).splitlines(keepends=True):
        for piece in (line[:1], line[1:20], line[20:-1], "\n"):
            with log.open("a") as file:
                file.write(piece)
            report = store.sync_logs(log)
            assert (report.problems, report.omissions) == ({}, {})
    other.sync_logs(log)
    assert all_about(store) == all_about(other)
    assert statuses(store, "s-1") == ended | {"open": "unknown"}
    view, history = json.dumps(store.session("s-1").view(commit=False)), json.dumps(messages_of(store, "s-1"))
    assert ("So far" in view, view.count("Go."), history.count("Go.")) == (True, 0, 1)


def opencodes_changes(host):
    usage = {"input": 10, "output": 5, "cache": {"read": 0, "write": 0}}
    yield host.session("s-1")
    yield host.prompt("s-1", "m1", "Go.")
    yield host.message("s-1", "m2", "assistant")
    yield host.part("m2", 0, type="text", text="Look", time={"start": 1})
    yield host.part("m2", 0, type="text", text="Looking.", time={"start": 1, "end": 2})
    for status in ("pending", "running"):
        yield host.tool("m2", 1, "a", status, time={"start": 1_772_359_200_010})
    yield host.prompt("s-1", "m3", "Hurry.")
    yield host.tool(
        "m2", 1, "a", "completed", output="1", time={"start": 1_772_359_200_010, "end": 1_772_359_200_011}
    )
    yield host.part("m2", 2, type="step-finish", tokens=usage)
    yield host.complete("m2")
    yield host.message("s-1", "m4", "assistant")
    yield host.tool("m4", 0, "killed", "running")
    yield host.message("s-1", "m5", "assistant", summary=True)
    yield host.part("m5", 0, type="text", text="So far: 1.", time={"start": 1, "end": 2})
    yield host.complete("m5")


def test_syncing_at_every_change_of_opencodes_database_gives_the_same_session(store, other, home):
    host = Opencode(home / ".local/share/opencode/opencode.db")
    for _ in opencodes_changes(host):
        assert store.sync_logs().problems == {}
    other.sync_logs()
    assert all_about(store) == all_about(other)
    assert statuses(store, "s-1") == {"a": "completed", "killed": "unknown"}
    assert store.session("s-1").view(commit=False) == [{"role": "user", "content": "So far: 1."}]


def in_usual_places(home):
    saved(
        home / ".claude/projects/-work-app/one.jsonl", *(r | {"sessionId": "one"} for r in logs.claude_log())
    )
    rollout = [codex("session_meta", id="two"), *logs.codex_log()[1:]]
    saved(home / ".codex/sessions/2026/03/01/rollout-two.jsonl", *rollout)
    saved(home / ".gemini/tmp/app/chats/session-three.jsonl", gemini_header("three"), *GEMINI[1:])
    host = Opencode(home / ".local/share/opencode/opencode.db")
    list(opencodes_changes(host))
    host.db.close()


def files_in(directory):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*") if path.is_file()
    }


def test_every_hosts_logs_are_found_and_none_is_changed(store, home):
    in_usual_places(home)
    before, steps = files_in(home), []
    report = store.sync_logs(progress=lambda *step: steps.append(step))
    hosts = {info.name: info.labels["host"] for info in store.sessions()}
    assert hosts == {"one": "claude-code", "two": "codex", "three": "gemini", "s-1": "opencode"}
    assert (report.logs, report.calls, sorted(report.sessions)) == (4, len(store.calls()), sorted(hosts))
    assert (steps, steps[-1][0]) == (sorted(steps), steps[-1][1])
    stored = contents(store)
    assert (store.sync_logs().sessions, contents(store), files_in(home)) == ([], stored, before)


def test_the_hosts_own_variables_say_where_their_logs_are(store, home, tmp_path, monkeypatch):
    in_usual_places(moved := tmp_path / "moved")
    places = {"CLAUDE_CONFIG_DIR": ".claude", "CODEX_HOME": ".codex", "GEMINI_CLI_HOME": ""}
    for variable, place in (places | {"XDG_DATA_HOME": ".local/share"}).items():
        monkeypatch.setenv(variable, str(moved / place))
    assert len(store.sync_logs().sessions) == 4


def test_a_dry_run_counts_what_a_sync_brings_in_and_stores_nothing(store, home):
    in_usual_places(home)
    before, expected = contents(store), store.sync_logs(dry_run=True)
    assert contents(store) == before
    assert store.sync_logs() == expected


def test_since_leaves_older_logs_for_later_by_their_files_times_and_their_own(store, home):
    now = datetime.now(UTC).isoformat()
    for name, start in (("new", now), ("old file", now), ("old lines", "2025-01-01T00:00Z")):
        saved(home / f"{name}.jsonl", *dated([claude_user("Go.", sessionId=name)], start))
    os.utime(home / "old file.jsonl", (0, 0))
    assert store.sync_logs(home, since=timedelta(days=7)).sessions == ["new"]
    assert store.sync_logs(home).sessions == ["old file", "old lines"]


def test_a_session_has_the_logs_own_times(store, home):
    store.sync_logs(saved(home / "log.jsonl", *dated(logs.claude_log(), "2026-03-01T10:00:00Z")))
    (info,), (call,) = store.sessions(), store.calls()
    times = (info.created, call.started, call.ended, info.updated)
    assert [f"{each:%F %T}" for each in times] == [f"2026-03-01 10:00:0{second}" for second in (0, 2, 3, 4)]


def test_each_bad_file_is_named_every_time_and_the_rest_go_on(store, home):
    saved(home / "a-pi.jsonl", {"type": "message", "id": "1", "message": {"role": "user", "content": "Hi."}})
    saved(home / "b-qwen.jsonl", {"type": "user", "sessionId": "q", "message": {"parts": [{"text": "Hi."}]}})
    (home / "c-noise.jsonl").write_bytes(bytes(range(256)))
    (home / "opencode.db").write_bytes(b"SQLite format 3\0" + bytes(200))
    with (home / "d-huge.jsonl").open("wb") as file:
        file.truncate(8 * 2**30)
    bad = {str(path) for path in [*home.iterdir(), home / "missing"]}
    saved(home / "empty.jsonl")
    saved(home / "titles.jsonl", {"type": "summary", "leafUuid": "x"})
    saved(home / "z.jsonl", *logs.claude_log())
    for _ in range(2):
        problems = store.sync_logs(home, home / "missing").problems
        assert set(problems) == bad
        assert all(path in problem for path, problem in problems.items())
    assert names(store) == ["s-1"]


def test_a_damaged_line_is_reported_and_half_an_emoji_is_kept(store, home):
    first, last = json.dumps(claude_user("cut \ud83d")), json.dumps(claude_reply("m", text("Done.")))
    report = store.sync_logs(saved(home / "log.jsonl", first, last[:60], last[:60] + last))
    assert [omission.lines for omission in report.omissions[str(home / "log.jsonl")]] == [[2, 3]]
    assert [message["content"] for message in messages_of(store, "s-1")] == ["cut \ud83d", [text("Done.")]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_log_that_was_saved_again_or_moved_brings_only_what_is_new(store, other, home, encoding, newline):
    for id, (records, _) in GROWING.items():
        data = logs.lines(*records).replace("s-1", id)
        log = saved(home / f"{id}.jsonl", data.rpartition("\n{")[0])
        store.sync_logs(log)
        log.write_bytes(data.replace("\n", newline).encode(encoding))
        store.sync_logs(log)
        copy = saved(home / f"copy/{id}.jsonl", data)
        assert store.sync_logs(copy).sessions == []
        other.sync_logs(copy)
    assert all_about(store) == all_about(other)


def test_an_excluded_project_is_skipped_with_its_sub_agents_until_it_is_included(store, home):
    id = "0ff6738c-9fce-4d6c-a16d-f242bff45855"
    saved(home / f"logs/{id}.jsonl", claude_user("Secret.", cwd="/work/private/src"))
    saved(home / f"logs/{id}/subagents/agent-a.jsonl", claude_user("Part.", cwd="/tmp", isSidechain=True))
    saved(home / "logs/near.jsonl", claude_user("Open.", cwd="/work/private-not"))
    settings = saved(home / ".counterfoil/setups.json", {"excluded": ["/work/private"]})
    assert (store.sync_logs(home / "logs").excluded, names(store)) == (2, ["s-1"])
    settings.write_text("{")
    assert code_of(store.sync_logs, home / "logs") == "bad_setup"
    settings.unlink()
    assert store.sync_logs(home / "logs").sessions == [id, f"{id}/a"]


@pytest.mark.parametrize("why", ["paused", "excluded"])
def test_a_later_runs_hooks_bring_in_nothing_that_was_paused_or_excluded(store, home, why):
    log = saved(home / "log.jsonl", claude_user("Secret.", cwd="/work/private"))
    if why == "paused":
        saved(home / ".counterfoil/status/paused.s-1")
    else:
        saved(home / ".counterfoil/setups.json", {"excluded": ["/work/private"]})
    join_log(store._ledger, "claude-code", log, "s-1")
    assert (store.sync_logs(log).excluded, names(store)) == (1, [])
    shutil.rmtree(home / ".counterfoil")
    join_log(store._ledger, "claude-code", log, "s-1")
    assert names(store) == ["s-1"]


def test_a_conversation_that_the_hooks_saw_move_into_an_excluded_project_is_skipped(store, home):
    log = saved(home / "log.jsonl", claude_user("Go there.", cwd="/work"))
    saved(home / ".counterfoil/setups.json", {"excluded": ["/work/private"]})
    mark = saved(home / ".counterfoil/status" / mark_of("s-1"))
    assert (store.sync_logs(log).excluded, names(store)) == (1, [])
    mark.unlink()
    assert store.sync_logs(log).sessions == ["s-1"]


@pytest.mark.sqlite
@pytest.mark.postgresql
@pytest.mark.parametrize("host", GROWING)
def test_a_deleted_session_does_not_come_back(store, home, host):
    log = saved(home / "log.jsonl", *GROWING[host][0])
    store.sync_logs(log)
    store.delete("s-1")
    store.gc()
    store.check(reindex=True)
    log.touch()
    store.sync_logs(log, shutil.copy(log, home / "copy.jsonl"))
    assert names(store) == []


def test_new_lines_bring_back_nothing_that_was_deleted_or_scrubbed(store, home, location):
    secret = "sk-0123456789abcdef"
    log = saved(home / "log.jsonl", claude_user(f"Use {secret}."), claude_reply("m", use("a", key=secret)))
    store.sync_logs(log)
    assert any("new lines" in place for place in store.scrub(secret).beyond)
    append(log, claude_reply("m", use("b")), claude_user([outcome("a", "one")]))
    store.sync_logs(log)
    assert (statuses(store, "s-1"), secret in repr(all_about(store))) == (
        {"a": "completed", "b": "unknown"},
        False,
    )
    store.delete("s-1")
    append(log, claude_user([outcome("b", "two")]))
    assert (store.sync_logs(log).sessions, names(store)) == ([], [])
    append(log, claude_user("Again."))
    store.sync_logs(log)
    assert messages_of(store, "s-1") == [{"role": "user", "content": "Again."}]


def test_a_call_left_open_is_unknown_but_waits_for_nobody_and_holds_nothing_back(store, home, location):
    closed, last = (
        claude_reply("m1", use("a", command="deploy")),
        claude_reply("m2", use("b", command="deploy")),
    )
    store.sync_logs(saved(home / "log.jsonl", claude_user("Go."), closed, last))
    assert [(call.id, call.waits) for call in store.calls(status="unknown")] == [("a", False), ("b", False)]
    assert cli("resolve", "--json", store=location).json == []
    session = store.session("s-1")
    assert session.pending() == []
    assert session.call("Bash", lambda command: "done", {"command": "deploy"}).status == "completed"
    store.delete("s-1")
    assert store.calls() == []


def recorded(session, tool, arguments, **how):
    with session.begin(tool, arguments, **how) as attempt:
        attempt.run(lambda: "whole")
        attempt.deliver()


@pytest.mark.sqlite
@pytest.mark.postgresql
@pytest.mark.parametrize("format", ["anthropic", "openai-chat"])
@pytest.mark.parametrize("way", ["sync_logs", "import_"])
def test_a_session_that_wrap_recorded_is_joined_and_each_call_stays_one(store, home, way, format):
    session = store.session("s-1", format=format)
    recorded(session, "send", {"to": "a"}, id="mail", server="mail")
    log = saved(
        home / "log.jsonl",
        claude_user("Go."),
        claude_reply("m1", use("ls")),
        claude_reply("m1", use("mail", "mcp__mail__send", to="a")),
        claude_user([outcome("ls", "a.txt"), outcome("mail", "Sent.")]),
    )
    getattr(store, way)(log)
    recorded(session, "send", {"to": "b"}, id="more", server="mail")
    append(
        log,
        claude_reply("m2", use("more", "mcp__mail__send", to="b")),
        claude_user([outcome("more", "Too.")]),
    )
    getattr(store, way)(log)
    assert [(call.id, call.tool, call.status) for call in store.calls()] == [
        *(("mail", "send", "completed"), ("ls", "Bash", "completed"), ("more", "send", "completed"))
    ]
    told = json.dumps(session.view())
    assert [told.count(words) for words in ("Go.", "a.txt", "Sent.", "Too.")] == [1] * 4
    assert (names(store), len(session.steps()), store.check().problems) == (["s-1"], 2, [])


def test_calls_with_no_id_are_matched_by_their_arguments_each_once_even_from_a_sub_agent(store, home):
    session = store.session("s-1", format="anthropic")
    for to in ("a", "a", "kid"):
        recorded(session, "send", {"to": to}, server="mail")

    def sent(id, **arguments):
        return gemini_call(id, "success", "mcp_mail_send", arguments, output="Sent.")

    calls = [sent("1", to="a"), sent("2", to="a", wait_for_previous=True), sent("3", to="a")]
    log = saved(home / "chats/session-1.jsonl", gemini_header(), gemini_reply("m1", "", calls[0]))
    store.sync_logs(log)
    append(log, gemini_reply("m2", "", *calls[1:]))
    saved(
        home / "chats/s-1/k.jsonl",
        gemini_header("k", kind="subagent"),
        gemini_reply("m", "", sent("4", to="kid")),
    )
    store.sync_logs(log)
    assert [call.tool for call in store.calls()] == ["send", "send", "send", "mcp_mail_send"]
    assert "Sent." in json.dumps(store.session("s-1/k").view())


def test_a_script_is_no_call_where_hooks_have_recorded_the_calls_that_it_made(store, home):
    with PlayedCodex(store, home) as host:
        inner = host.shell("make")
        asked = [codex("session_meta", id=host.conversation), script("js"), command(inner.id, "make", 1)]
        saved(host.log, *asked, script_output("js", "Script completed"), script("killed"))
        host.kill()
        store.sync_logs(host.log)
    assert statuses(store, host.conversation) == {inner.id: "failed"}
    append(host.log, tokens(1, 1), codex_item(said("assistant", "Done.")))
    store.sync_logs(host.log)
    session = store.session(host.conversation)
    assert [item["output"] for item in session.view() if "output" in item] == ["Script completed", NO_RESULT]
    assert (session.fork("fork").view(), store.check().problems) == (session.view(), [])


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_the_calls_that_a_hosts_fork_copies_are_listed_once_and_outlive_its_parent(store, home):
    def turn(name):
        id = f"toolu_{name:_<24}"
        return [claude_reply(f"m{name}", use(id, "send", to=name)), claude_user([outcome(id, "Sent.")])]

    first, later = (
        [claude_user("Go."), *turn("a")],
        [claude("system", subtype="compact_boundary"), *turn("b")],
    )
    recorded(store.session("parent", format="anthropic"), "send", {"to": "a"}, id=f"toolu_{'a':_<24}")
    conversations = {"parent": first + later, "early fork": first + turn("c"), "late fork": later + turn("d")}
    for name, records in conversations.items():
        store.sync_logs(saved(home / f"{name}.jsonl", *(each | {"sessionId": name} for each in records)))
    assert [(call.arguments["to"], call.session) for call in store.calls()] == [
        *(("a", "parent"), ("b", "parent"), ("c", "early fork"), ("d", "late fork"))
    ]
    store.delete("parent")
    assert list(statuses(store, "late fork").values()) == ["completed"] * 2
    assert store.check().problems == []


def test_a_linked_directory_is_entered_unless_it_leads_in_a_circle(store, home):
    saved(home / "elsewhere/log.jsonl", *logs.claude_log())
    (projects := home / ".claude/projects").mkdir(parents=True)
    (projects / "app").symlink_to(home / "elsewhere")
    (home / "elsewhere/back").symlink_to(projects)
    report = store.sync_logs()
    assert (report.logs, report.sessions) == (1, ["s-1"])


def test_only_a_result_settles_a_call_whose_recorder_died(store, home, location):
    store.session("s-1", format="anthropic")
    script = "import counterfoil, os, sys\ns = counterfoil.open(sys.argv[1]).session('s-1')\n"
    script += "begun = [s.begin('send', {'to': id}, id=id) for id in 'abc']\nos._exit(0)"
    subprocess.run([COUNTERFOIL[0], "-c", script, location], check=True)
    told = [
        outcome("a", "Sent."),
        outcome("b", "It broke.", is_error=True),
        outcome("c", "User rejected", is_error=True),
    ]
    asked = [claude_reply("m", use(id, "send", to=id)) for id in "abc"]
    store.sync_logs(saved(home / "log.jsonl", claude_user("Go."), *asked, claude_user(told)))
    assert [(call.status, call.waits) for call in store.calls()] == [
        ("completed", False),
        *[("unknown", True)] * 2,
    ]


@pytest.mark.parametrize("came_by", ["import", "restore"])
def test_a_session_that_came_in_another_way_gains_only_the_later_lines(store, other, home, came_by):
    records = dated(logs.claude_log(["one", "two"]))
    log = saved(home / "s-1.jsonl", *records[:3])
    if came_by == "import":
        store.import_(log)
    else:
        other.sync_logs(log)
        other.session("s-1").snapshot(home / "snapshot")
        store.restore(home / "snapshot")
    append(log, *records[3:])
    store.sync_logs(log)
    assert statuses(store, "s-1") == {"c0": "completed", "c1": "completed"}
    assert [message["role"] for message in messages_of(store, "s-1")] == ["user", "assistant"] * 3


def test_a_strangers_session_of_the_same_name_is_left_alone(store, home):
    session = store.session("s-1", format="openai-responses")
    (problem,) = store.sync_logs(saved(home / "log.jsonl", *logs.claude_log())).problems.values()
    assert ("not this conversation's" in problem, session.position) == (True, 1)


def test_joining_a_turn_reads_as_little_of_a_long_session_as_of_a_short_one(store, home, monkeypatch):
    decoded, read, costs = [], [], []
    decode, take = stored_records.decode, follow.Reader.take
    monkeypatch.setattr(stored_records, "decode", lambda *row: decoded.append(1) or decode(*row))
    monkeypatch.setattr(follow.Reader, "take", lambda *given: read.append(1) or take(*given))
    for steps in (5, 500):
        log = saved(home / f"{steps}.jsonl", *logs.claude_log(["x"] * steps))
        join_log(store._ledger, "claude-code", log, str(steps))
        append(log, claude_user("More."), claude_reply("new", text("Done.")))
        del decoded[:], read[:]
        join_log(store._ledger, "claude-code", log, str(steps))
        costs.append((len(decoded), len(read)))
        assert len(messages_of(store, str(steps))) == 2 * steps + 4
    assert costs[0] == costs[1] == (costs[0][0], 2)


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_syncs_at_once_bring_each_line_in_once(store, other, home, location, monkeypatch):
    write_logs(home, 0.8)
    monkeypatch.setattr(follow, "_BATCH_ENTRIES", 10)
    with subprocess.Popen([*COUNTERFOIL, "sync", "--store", location], stdout=subprocess.DEVNULL) as process:
        with ThreadPoolExecutor(3) as threads:
            assert [report.problems for report in threads.map(lambda _: store.sync_logs(), range(3))] == [
                {}
            ] * 3
        assert process.wait() == 0
    monkeypatch.setattr(follow, "_BATCH_ENTRIES", 10_000)
    other.sync_logs()
    assert all_about(store) == all_about(other)


@pytest.mark.parametrize("fault", FAULTS)
def test_after_a_fault_at_any_point_the_next_sync_finishes_the_work(tmp_path, other, home, fault):
    preview = claude_user([outcome("open", "Full output saved to: /x/tool-results/a.txt")])
    log = saved(home / "log.jsonl", *CLAUDE_CODE, preview)
    saved(home / "log/tool-results/a.txt", "all of it")
    other.sync_logs(log)
    expected = all_about(other)

    def prepare(root):
        counterfoil.open(root / "store").close()

    def workload(root, note):
        follow._BATCH_ENTRIES = 5
        if not counterfoil.open(root / "store").sync_logs(log).problems:
            note("synced")

    for crash in crashes(tmp_path, workload, prepare=prepare, fault=fault):
        with counterfoil.open(crash.location) as store:
            report = store.sync_logs(log)
            assert not (crash.notes and report.sessions), "what was acknowledged was lost"
            assert all_about(store) == expected


def test_a_synced_session_can_be_shown_forked_moved_and_continued(store, other, home, location):
    for id, (records, _) in GROWING.items():
        store.sync_logs(saved(home / f"{id}.jsonl", logs.lines(*records).replace("s-1", id)))
        session = store.session(id)
        view = session.view()
        session.snapshot(home / "snapshot")
        assert other.restore(home / "snapshot").view() == session.fork(f"{id} fork").view() == view
        assert "Go." in session.recall(search="Go.")
    assert "make" in cli("show", "codex", store=location).out
    assert store.check().problems == other.check().problems == []


def test_only_the_owner_may_sync_and_an_event_loop_can(store, home, location):
    in_usual_places(home)
    assert (
        code_of(store.as_agent().sync_logs) == code_of(store.as_agent().sync_logs, dry_run=True) == "denied"
    )

    async def sync():
        async with await counterfoil.aio.open(location) as opened:
            return await opened.sync_logs()

    assert len(asyncio.run(sync()).sessions) == 4


def test_the_command_says_what_it_brought_in_and_what_it_could_not(home, tmp_path):
    store = tmp_path / "new"
    assert "have no logs in their usual places" in cli("sync", "--dry-run", store=store).out
    in_usual_places(home)
    assert cli("sync", "--dry-run", "--json", store=store).json["calls"] == 6
    assert not store.exists()
    bad = saved(home / ".claude/projects/p/\x1b[2J.jsonl", {"a": 1})
    ran = cli("sync", store=store, status=1)
    assert ran.out == "Brought in 15 messages and 6 calls, for 4 sessions.\n"
    assert ("[2J.jsonl is not a log" in ran.err, "\x1b" in ran.err, "with a shell" in ran.err) == (
        True,
        False,
        True,
    )
    bad.unlink()
    status, shown = on_terminal("sync", store=store)
    assert (status, "Syncing" in shown, "Nothing is new in 4 logs." in shown) == (0, True, True)
