"""What each host's log says, in the words that real releases have used."""

import json
import re

import apsw
import pytest
import zstandard

from tests.support import logs
from tests.support.logs import (
    Opencode,
    claude,
    claude_reply,
    claude_user,
    codex,
    codex_item,
    command,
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
from tests.support.upkeep import names

ID = "0ff6738c-9fce-4d6c-a16d-f242bff45855"
REJECTED = "The user doesn't want to proceed with this tool use. The tool use was rejected."


@pytest.fixture(params=["sync", "import"])
def read(request, store, home):
    """Both ways in must agree. Gives the name of the session."""

    def read(records, path="log.jsonl", name="s-1"):
        path = records if not isinstance(records, list) else saved(home / path, *records)
        if request.param == "import":
            store.import_(path, name=name)
        else:
            assert store.sync_logs(path).problems == {}
        assert store.check().problems == []
        return name

    return read


def usage_of(store, session):
    events = store.session(session).events(kinds=["message", "billed"])
    return [(e.data.get("reply"), e.data.get("model"), e.data["usage"]) for e in events if "usage" in e.data]


def test_claude_codes_results_have_the_status_that_their_words_give(store, read):
    cases = [
        ("failed", "Exit code 1\nFAILED test_timeout - Command timed out after 5s was expected", {}),
        ("failed", "<tool_use_error>String to replace not found in file.</tool_use_error>", {}),
        ("failed", "nobody is not an address.", {"mcpCallNotReadOnly": "no_hint"}),
        ("denied", REJECTED, {}),
        ("denied", REJECTED, {"toolDenialKind": "user-rejected", "toolDenialBeforeRun": True}),
        ("denied", "Permission to use Bash with command rm has been denied.", {}),
        ("unknown", REJECTED, {"toolDenialKind": "user-rejected", "toolCallEnded": "stopped_during_run"}),
        ("unknown", "[Tool call interrupted: the session ended before this call's result was recorded]", {}),
        ("unknown", "Exit code 137\n[Request interrupted by user for tool use]", {}),
        ("unknown", "Exit code 143\nCommand timed out after 2m 0s\n" + "output\n" * 200, {}),
        ("unknown", 'MCP server "mail" tool "send" timed out after 2s', {}),
        ("unknown", "MCP error -32000: Connection closed", {}),
    ]
    records = [claude_user("Go.")]
    for n, (_, words, fields) in enumerate(cases):
        records += [
            claude_reply(f"m{n}", use(f"c{n}")),
            claude_user([outcome(f"c{n}", words, is_error=True)], **fields),
        ]
    records += [claude_reply("q", use("quotes")), claude_user([outcome("quotes", REJECTED)])]
    assert list(statuses(store, read(records)).values()) == [*(status for status, *_ in cases), "completed"]


def test_a_result_before_its_call_completes_it(store, read):
    name = read([claude_user("Fix it."), claude_user([outcome("a", "Edited.")]), claude_reply("m", use("a"))])
    assert statuses(store, name) == {"a": "completed"}
    assert messages_of(store, name)[-1]["content"] == [outcome("a", "Edited.")]


def test_a_call_that_only_its_start_mark_tells_of_is_unknown(store, read):
    started = [
        {"type": "call-started", "toolUseId": id, "name": "Bash", "input": {"command": id}} for id in "ab"
    ]
    records = [started[0], claude_user("Go."), claude_reply("m", use("a")), claude_user([outcome("a", "ok")])]
    assert statuses(store, read([*records, started[1]])) == {"a": "completed", "b": "unknown"}


def test_a_background_command_ends_as_its_notice_says_and_the_view_keeps_what_was_told(store, read):
    notice = "<task-notification>\n<tool-use-id>{}</tool-use-id>\n<status>{}</status>\n</task-notification>"
    records = [claude_user("Go.")]
    for id in "abc":
        told = claude_user([outcome(id, "Command running in background with ID: 1")])
        records += [claude_reply(f"m{id}", use(id)), told]
    records += [
        claude_user(notice.format(*each)) for each in (("a", "killed"), ("b", "completed"), ("c", "failed"))
    ]
    name = read(records)
    assert statuses(store, name) == {"a": "unknown", "b": "completed", "c": "failed"}
    assert store.session(name).view(commit=False)[6]["content"] == told["message"]["content"]


def test_a_saved_output_is_stored_whole_and_shown_as_the_host_showed_it(store, read, home):
    whole = "".join(f"line {n}\n" for n in range(300_000))
    (home / ID / "tool-results").mkdir(parents=True)
    (home / ID / "tool-results/b1.txt").write_text(whole)
    preview = (
        "<persisted-output>\nOutput too large. Full output saved to: /elsewhere/tool-results/b1.txt\n\nline 0"
    )
    records = [claude_user("Go."), claude_reply("m", use("a")), claude_user([outcome("a", preview)])]
    name = read(records, f"{ID}.jsonl", ID)
    assert messages_of(store, name)[-1]["content"] == [outcome("a", whole)]
    assert store.session(name).view(commit=False)[-1]["content"] == [outcome("a", preview)]


def test_a_result_cannot_make_another_file_be_read(store, read, home):
    (home / ID / "tool-results").mkdir(parents=True)
    (home / "key").write_text("private")
    (home / ID / "tool-results/link.txt").symlink_to(home / "key")
    records = [claude_user("Go.")]
    for n, path in enumerate((home / "key", "/x/tool-results/../../key", "/x/tool-results/link.txt")):
        told = outcome(f"c{n}", f"tool-results. Full output saved to: {path}")
        records += [claude_reply(f"m{n}", use(f"c{n}")), claude_user([told])]
    read(records, f"{ID}.jsonl", ID)
    assert store.handles() == []


def test_a_large_result_that_the_model_got_whole_is_shown_whole(store, read):
    name = read(logs.claude_log(["x" * 60_000]))
    assert store.session(name).view(commit=False)[2]["content"] == [outcome("c0", "x" * 60_000)]


def test_sub_agents_become_children_from_their_own_logs_and_from_side_chains(store, read, home):
    aside = {"isSidechain": True}
    saved(home / ID / "subagents/agent-a1.jsonl", *(r | aside | {"agentId": "a1"} for r in logs.claude_log()))
    chains = [
        claude_user("First task.", uuid="one", **aside),
        claude_user("Second task.", uuid="two", **aside),
        claude_reply("m2", text("Second."), parentUuid="two", **aside),
        claude_reply("m1", text("First."), parentUuid="one", **aside),
    ]
    read([claude_user("Go."), *chains], f"{ID}.jsonl", ID)
    children = {info.name: info.labels["title"] for info in store.sessions() if info.parent == ID}
    assert children == {f"{ID}/a1": "Look.", f"{ID}/one": "First task.", f"{ID}/two": "Second task."}
    assert messages_of(store, f"{ID}/one")[1]["content"] == [text("First.")]
    assert len(messages_of(store, ID)) == 1


@pytest.mark.parametrize(
    ("content", "title"),
    [
        (
            [text("<ide_opened_file>a.py</ide_opened_file>"), text("Fix the login.\nIt fails.")],
            "Fix the login.",
        ),
        ("<system-reminder>Be brief.</system-reminder>\n<task>Fix it.</task>", "<task>Fix it.</task>"),
        (
            "<command-message>x</command-message>\n<command-name>/review</command-name><command-args>7</command-args>",
            "/review 7",
        ),
        ([text("<image name=[Image #1]>"), text("</image>"), text("<task>\nFix it.\n</task>")], "Fix it."),
        ("word " * 31 + "sk-0123456789abcdef", "word " * 31 + "…"),
    ],
)
def test_the_title_is_the_persons_first_request(store, read, content, title):
    hosts = [
        claude_user("Caveat: The messages below were generated by the user.", isMeta=True),
        claude_user("<bash-input>ls</bash-input>"),
        claude_user("<bash-stdout>a</bash-stdout><bash-stderr></bash-stderr>"),
        claude_user("<command-name>/clear</command-name>\n<command-message>clear</command-message>"),
        claude_user("So far, much.", isCompactSummary=True),
        claude_user([text("[Request interrupted by user]")]),
    ]
    name = read([*hosts, claude_user(content), claude_user("And then this.")])
    assert store.session(name).labels["title"] == title


def test_a_reply_keeps_its_id_its_model_and_its_last_count_of_tokens(store, read, home):
    saved(home / "app/.git/HEAD", "ref: refs/heads/main")
    parts = [claude_reply("m1", text("On it.")), claude_reply("m1", use("a"), gitBranch="fix")]
    for part, output_tokens in zip(parts, (1, 90), strict=True):
        part["message"] |= {"model": "claude-x", "usage": {"input_tokens": 4, "output_tokens": output_tokens}}
    made_up = claude_reply("x", text("No response requested."))
    made_up["message"]["model"] = "<synthetic>"
    name = read([claude_user("Go.", cwd=str(home / "app/src"), gitBranch="main"), *parts, made_up])
    assert usage_of(store, name) == [("m1", "claude-x", {"input_tokens": 4, "output_tokens": 90})]
    labels = {"host": "claude-code", "project": str(home / "app"), "branch": "fix", "title": "Go."}
    assert store.session(name).labels == labels


def test_codexs_outputs_have_the_status_that_their_words_give(store, read):
    cases = [
        ("completed", "Exit code: 0\nWall time: 0 seconds\nOutput:\naborted by user after 3s\nExit code: 1"),
        ("completed", "Wall time: 10 seconds\nProcess running with session ID 7\nOutput:\n"),
        ("failed", "Exit code: 1\nWall time: 0 seconds\nOutput:\nno"),
        ("failed", "Chunk ID: 1\nWall time: 0.1 seconds\nProcess exited with code 2\nOutput:\nno"),
        ("failed", json.dumps({"output": "no", "metadata": {"exit_code": 1, "duration_seconds": 0.1}})),
        ("failed", "apply_patch verification failed: Failed to find expected lines"),
        ("failed", {"content": "no such tool", "success": False}),
        ("denied", "exec command rejected by user"),
        ("unknown", "aborted"),
        ("unknown", "aborted by user after 7s"),
        ("unknown", "Wall time: 7.0 seconds\naborted by user"),
        (
            "unknown",
            "Exit code: 124\nWall time: 10 seconds\nOutput:\ncommand timed out after 10000 milliseconds",
        ),
        (
            "unknown",
            "tool call error: tool call failed for `mail/send`: timed out awaiting tools/call after 2s",
        ),
    ]
    records = [codex("session_meta", id="s-1"), codex_item(said("user", "Go."))]
    for n, (_, output) in enumerate(cases):
        records += [codex_item(function_call(f"c{n}")), codex_item(function_output(f"c{n}", output))]
    assert list(statuses(store, read(records)).values()) == [status for status, _ in cases]


def test_the_calls_in_a_codex_script_are_calls_of_their_own(store, read):
    unapproved = {"type": "CommandExecution", "id": "exec-5", "command": ["rm", "a b"], "status": "failed"}
    mail = {"type": "McpToolCall", "id": "exec-3", "server": "mail", "tool": "send", "arguments": {"to": "a"}}
    patch = {
        "type": "FileChange",
        "id": "exec-4",
        "changes": {"a.txt": {"type": "add"}},
        "status": "completed",
    }
    name = read(
        [
            codex("session_meta", id="s-1"),
            codex_item(said("user", "Go.")),
            script("js"),
            command("exec-1", "make", 1),
            command("exec-2", "sleep 9", -1),
            command("exec-6", "sleep 8", 137),
            logs.event("item_completed", item=unapproved),
            logs.event("item_completed", item=mail | {"result": {"content": [text("Sent.")]}}),
            logs.event("item_completed", item=patch),
            script_output(
                "js", [{"type": "input_text", "text": "Script failed\nWall time 0.1 seconds\nOutput:\n"}]
            ),
        ]
    )
    assert [(call.tool, call.arguments, call.status) for call in store.calls(session=name)][1:] == [
        ("Bash", {"command": "make"}, "failed"),
        ("Bash", {"command": "sleep 9"}, "unknown"),
        ("Bash", {"command": "sleep 8"}, "unknown"),
        ("Bash", {"command": "rm 'a b'"}, "denied"),
        ("mcp__mail__send", {"to": "a"}, "completed"),
        ("apply_patch", {"changes": patch["changes"]}, "completed"),
    ]
    assert (statuses(store, name)["js"], len(messages_of(store, name))) == ("failed", 3)


def test_codexs_own_note_of_a_call_outweighs_the_words_of_its_output(store, read):
    refused = {
        "call_id": "b",
        "invocation": {"server": "s", "tool": "t"},
        "result": {"Ok": {"isError": True}},
    }
    name = read(
        [
            codex("session_meta", id="s-1"),
            *(codex_item(function_call(id)) for id in "abc"),
            command("a", "make", 0, "done"),
            logs.event("mcp_tool_call_end", **refused),
            codex_item(function_output("b", "No such address.")),
            codex_item(function_output("c", "Process running with session ID 1\nOutput:\n")),
            codex_item(said("assistant", "Waiting.")),
            command("c", "make test", 2),
        ]
    )
    assert statuses(store, name) == {"a": "completed", "b": "failed", "c": "failed"}


def test_each_of_codexs_requests_is_counted_once(store, read):
    usage = {"input_tokens": 300, "cached_input_tokens": 150, "output_tokens": 5}
    name = read(
        [
            codex("session_meta", id="s-1", git={"branch": "main"}),
            codex("turn_context", model="gpt-a", turn_id="t"),
            codex_item(
                said("user", "# AGENTS.md instructions for /a\n\n<INSTRUCTIONS>Be brief.</INSTRUCTIONS>")
            ),
            codex_item(said("user", "<environment_context>\n<cwd>/a</cwd></environment_context>")),
            codex_item(said("user", "# Context from my IDE setup:\n\n## My request for Codex:\nFix it.")),
            codex_item(said("assistant", "One.")),
            tokens(100, 100),
            codex_item(said("assistant", "Two.")),
            tokens(100, 100),
            tokens(200, 100),
            codex_item(said("assistant", "Three.")),
            codex("token_usage_record", response_id="resp_3", model="gpt-b", usage=usage),
            tokens(500, 300),
        ]
    )
    counted = usage_of(store, name)
    assert [(model, usage["input_tokens"]) for _, model, usage in counted] == [
        *(("gpt-a", 100), ("gpt-a", 100), ("gpt-b", 300))
    ]
    assert len({id for id, *_ in counted}) == len(store.session(name).steps()) == 3
    assert store.session(name).labels.items() >= {"title": "Fix it.", "branch": "main"}.items()


def test_a_codex_fork_names_the_requests_that_it_copies_as_its_parent_does(store, home):
    copied = [codex("turn_context", turn_id="t"), codex_item(said("assistant", "One.")), tokens(100, 100)]
    for id, start in (("parent", "2026-03-01T10:00Z"), ("fork", "2026-03-02T10:00Z")):
        saved(home / f"{id}.jsonl", *logs.dated([codex("session_meta", id=id), *copied], start))
    store.sync_logs(home)
    assert usage_of(store, "fork") == usage_of(store, "parent") != []


@pytest.mark.parametrize("turn", [[], [logs.event("task_started", turn_id="t")]])
def test_what_codex_copies_into_a_fork_is_billed_once_even_without_its_calls(store, home, turn):
    call = [codex_item(function_call("a")), codex_item(function_output("a", "one"))]
    rest = [tokens(100, 100), codex_item(said("assistant", "One.")), tokens(300, 200)]
    start, own = (
        [*turn, codex_item(said("user", "Go."))],
        [codex_item(said("assistant", "2")), tokens(700, 400)],
    )
    saved(home / "a.jsonl", *logs.dated([codex("session_meta", id="parent"), *start, *call, *rest]))
    fork = [codex("session_meta", id="fork", forked_from_id="parent"), *start, *([] if turn else call)]
    saved(home / "b.jsonl", *logs.dated([*fork, *rest, *own], "2026-03-02T10:00Z"))
    store.sync_logs(home)
    assert {row.key: row.requests for row in store.usage(by="session").rows} == {"parent": 2, "fork": 1}


def words_in_view(store):
    return re.findall(
        r"\b(?:gone|kept|summary|later)\d?\b", json.dumps(store.session("s-1").view(commit=False))
    )


@pytest.mark.parametrize("named", ["preservedMessages", "preservedSegment"])
def test_what_claude_code_keeps_beside_its_summary_stays_in_the_view(store, read, named):
    def compaction(*uuids):
        kept = {"anchorUuid": "s", "uuids": ["an attachment", *uuids], "headUuid": uuids[0]}
        return claude("system", subtype="compact_boundary", compactMetadata={named: kept})

    read(
        [
            claude_user("gone1"),
            claude_reply("m1", text("gone2")),
            claude_user("gone3", uuid="third"),
            claude_reply("m2", text("gone4")),
            compaction("third"),
            claude_user("gone5", isCompactSummary=True),
            claude_user("kept1", uuid="prompt"),
            claude_reply("m3", text("kept2")),
            claude_reply("m3", use("a")),
            claude_user([outcome("a", "kept3")]),
            compaction("prompt"),
            claude_user("summary", isCompactSummary=True),
            claude_reply("m4", text("later")),
        ]
    )
    assert words_in_view(store) == ["kept1", "kept2", "kept3", "summary", "later"]
    assert store.check().problems == []


def test_what_gemini_keeps_beside_its_summary_stays_in_the_view(store, read):
    call = gemini_call("a", "success", output="kept2")
    read(
        [
            gemini_header(),
            gemini("u1", "user", "gone1"),
            gemini_reply("m1", "gone2"),
            gemini("u2", "user", "kept1"),
            gemini_reply("m2", "", call),
            gemini("s", "user", "summary"),
            gemini("ok", "gemini", "Got it. Thanks for the additional context!"),
            gemini("u3", "user", "kept1"),
            gemini("m3", "gemini", [{"functionCall": {"id": "a"}}]),
            gemini("r", "user", call["result"]),
            {"$patch": {"removeIds": ["u1"]}},
            gemini_reply("m4", "later"),
        ]
    )
    assert words_in_view(store) == ["kept1", "kept2", "summary", "later"]


def test_what_opencode_keeps_beside_its_summary_stays_in_the_view(store, read, home):
    log = Opencode(home / "opencode.db")
    log.session("s-1")

    def reply(id, words, **more):
        log.message("s-1", id, "assistant", **more)
        log.part(id, 0, type="text", text=words, time={"end": 1})
        log.complete(id)

    log.prompt("s-1", "m1", "gone1")
    reply("m2", "gone2")
    log.prompt("s-1", "m3", "kept1")
    reply("m4", "kept2")
    log.message("s-1", "m5", "user")
    log.part("m5", 0, type="compaction", tail_start_id="m3")
    reply("m6", "summary", summary=True)
    log.prompt("s-1", "m7", "later")
    read(log.path)
    assert words_in_view(store) == ["kept1", "kept2", "summary", "later"]


def test_a_logged_call_has_the_effect_that_a_hook_would_give_it(store, home):
    calls = [use("a", command="cat 'a b.py' | head -n 5"), use("b", command="cat a > b"), use("c", "Agent")]
    saved(home / "a.jsonl", claude_user("Go."), *(claude_reply("m", call) for call in calls))
    calls = [function_call("d", "exec_command", cmd="sed -n 1,9p a"), function_call("e", "update_plan")]
    calls.append(function_call("f", command=["bash", "-lc", "nl a"]))
    saved(home / "b.jsonl", codex("session_meta", id="s-2"), *map(codex_item, calls))
    store.sync_logs(home)
    effects = {"a": "read", "b": "write", "c": "idempotent", "d": "read", "e": "idempotent", "f": "read"}
    assert {call.id: call.effect for call in store.calls()} == effects


def test_a_codex_sub_agent_is_a_child_without_the_history_that_it_was_given(store, read, home):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "s-1"}}}
    given, own = codex_item(function_call("parents")), codex_item(function_call("own"))
    meta = codex("session_meta", id="kid", session_id="s-1", source=source, subagent_history_start_ordinal=2)
    saved(
        home / "rollout-2026-kid.jsonl", *(each | {"ordinal": n} for n, each in enumerate((meta, given, own)))
    )
    spawned = logs.event("item_completed", item={"type": "SubAgentActivity", "agent_thread_id": "kid"})
    read([codex("session_meta", id="s-1"), given, spawned])
    assert list(statuses(store, "s-1/kid")) == ["own"]


def test_codexs_first_format_and_its_compressed_logs_are_read(store, read, home):
    shell = {"type": "local_shell_call", "call_id": "a", "action": {"command": ["bash", "-lc", "make"]}}
    output = json.dumps({"output": "no", "metadata": {"exit_code": 2}})
    header = {"id": "s-1", "timestamp": "2025-05-07T17:24:21Z", "instructions": None}
    data = logs.lines(
        header, {"record_type": "state"}, said("user", "Go."), shell, function_output("a", output)
    )
    (home / "rollout.jsonl.zst").write_bytes(zstandard.compress(data.encode()))
    (call,) = store.calls(session=read(home / "rollout.jsonl.zst"))
    assert (call.arguments, call.status, call.started.year) == ({"command": "make"}, "failed", 2025)


def test_the_one_document_that_codex_kept_at_first_is_found_and_read(store, read, home):
    output = json.dumps({"output": "no", "metadata": {"exit_code": 2}})
    items = [said("user", "Go."), function_call("a"), function_output("a", output), said("user", "Go.")]
    document = {
        "session": {"timestamp": "2025-04-20T10:00:00Z", "id": "s-1", "instructions": ""},
        "items": items,
    }
    log = saved(home / ".codex/sessions/rollout-2025-04-20-s-1.json", json.dumps(document, indent=2))
    assert store.sync_logs(dry_run=True).sessions == ["s-1"]
    read(log)
    assert (statuses(store, "s-1"), len(messages_of(store, "s-1"))) == ({"a": "failed"}, 4)
    assert store.calls()[0].started.year == 2025


def test_geminis_calls_have_the_status_that_their_words_give(store, read):
    cut_off = {
        "id": "killed",
        "name": "x",
        "response": {"output": "Command execution was interrupted", "error": "!"},
    }
    calls = [
        gemini_call("completed", "success", output="Output: Exit Code: 1 is fine\nExit Code: 0"),
        gemini_call(
            "failed", "success", output="<untrusted_context>\nOutput: no\nExit Code: 3\n</untrusted_context>"
        ),
        gemini_call("failed too", "error", "replace", error="Could not find an exact match"),
        gemini_call("denied", "error", error="Tool execution denied by policy."),
        gemini_call("denied too", "cancelled", error="[Operation Cancelled] Reason: User denied execution."),
        gemini_call(
            "unknown", "cancelled", error="[Operation Cancelled] Reason: Operation cancelled by user"
        ),
        gemini_call("unknown too", "error", "mcp_mail_send", error="MCP error -32001: Request timed out"),
    ]
    records = [gemini_header(), gemini_reply("m", "", *calls, gemini_call("killed", "scheduled"))]
    name = read([*records, gemini("r", "user", [{"functionResponse": cut_off}])])
    assert statuses(store, name) == {call["id"]: call["id"].split()[0] for call in calls} | {
        "killed": "unknown"
    }


def test_geminis_older_document_is_read_with_its_project_its_saved_outputs_and_its_sub_agents(
    store, read, home
):
    folder = home / ".gemini/tmp/app"
    preview = "Output too large. For full output see: /old/tool-outputs/session-s-1/a.txt\nOutput: 1"
    saved(folder / ".project_root", "/work/app")
    saved(folder / "tool-outputs/session-s-1/a.txt", "all of it")
    saved(folder / "chats/s-1/kid.jsonl", gemini_header("kid", kind="subagent"), gemini("u", "user", "Part."))
    reply = gemini_reply("m", "Looking.", gemini_call("a", "success", output=preview))
    messages = [gemini("u", "user", "Go."), reply | {"thoughts": [{"subject": "Hm", "description": "So."}]}]
    saved(folder / "chats/session-1.json", json.dumps(gemini_header(messages=messages), indent=2))
    name = read(folder / "chats/session-1.json")
    _, asked, answered = messages_of(store, name)
    assert [block["type"] for block in asked["content"]] == ["thinking", "text", "tool_use"]
    assert answered["content"] == [outcome("a", "all of it\n")]
    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 8}
    assert usage_of(store, name) == [("m", "gemini-3", usage)]
    assert (store.session(name).labels["project"], names(store)) == ("/work/app", ["s-1", "s-1/kid"])


def test_opencodes_calls_have_the_status_that_their_state_gives(store, read, home):
    host = Opencode(home / "opencode.db")
    saved(home / "tool-output/tool_1", "all of it")
    host.session("s-1")
    host.prompt("s-1", "m1", '"Do the task."')
    host.message("s-1", "m2", "assistant")
    cases = {
        "completed": ("completed", {"output": "1", "metadata": {"exit": 0, "outputPath": "/x/tool_1"}}),
        "failed": ("completed", {"output": "no", "metadata": {"exit": 3}}),
        "failed as well": ("completed", {"output": "no", "metadata": {"exit": 3.0}}),
        "failed too": ("error", {"error": "nobody is not an address.", "tool": "mail_send"}),
        "denied": ("error", {"error": "The user rejected permission to use this specific tool call."}),
        "unknown": ("error", {"error": "Tool execution aborted"}),
        "unknown too": (
            "completed",
            {"output": "<bash_metadata>\nUser aborted the command\n</bash_metadata>"},
        ),
        "unknown also": ("running", {}),
    }
    for number, (id, (status, state)) in enumerate(cases.items()):
        host.tool("m2", number, id, status, **state)
    host.session("kid", parent="s-1")
    host.prompt("kid", "m3", "Part.")
    name = read(host.path)
    assert statuses(store, name) == {id: id.split()[0] for id in cases}
    assert messages_of(store, name)[2]["content"][0] == outcome("completed", "all of it\n")
    assert (store.session(name).labels["title"], names(store)) == ("Do the task.", ["s-1", "s-1/kid"])


OPENCODE_TOKENS = {"input": 10, "output": 5, "reasoning": 2, "cache": {"read": 30, "write": 4}}
CALL = {"status": "completed", "input": {"command": "ls"}, "output": "a.txt"}
EXPORTED = [
    {"info": {"id": "m1", "role": "user", "time": {"created": 5}}, "parts": [text("Go.")]},
    {
        "info": {"id": "m2", "role": "assistant", "modelID": "m", "time": {"created": 6, "completed": 7}}
        | {"tokens": OPENCODE_TOKENS},
        "parts": [{"type": "tool", "tool": "bash", "callID": "a", "state": CALL}],
    },
]


def exported(home):
    return saved(home / "export.json", json.dumps({"info": {"id": "s-1"}, "messages": EXPORTED}, indent=2))


def as_files(home):
    saved(home / "storage/session/project/s-1.json", {"id": "s-1", "directory": "/work/app"})
    for message in EXPORTED:
        saved(home / f"storage/message/s-1/{message['info']['id']}.json", message["info"])
        saved(home / f"storage/part/{message['info']['id']}/p.json", message["parts"][0])
    return home / "storage"


def as_version_2(home):
    db = apsw.Connection(str(home / "opencode.db"))
    db.execute("""CREATE TABLE session_v2 (id, parent_id, directory, time_created, time_updated);
        INSERT INTO session_v2 VALUES ('s-1', NULL, '/work/app', 1, 9);
        CREATE TABLE session_message (id, session_id, type, seq, time_created, time_updated, data)""")
    call = {"type": "tool", "id": "a", "name": "bash", "state": CALL | {"content": [text(CALL["output"])]}}
    reply = {
        "content": [call],
        "model": {"id": "m"},
        "tokens": OPENCODE_TOKENS,
        "time": {"created": 6, "completed": 7},
    }
    for seq, (kind, data) in enumerate([("user", {"text": "Go."}), ("assistant", reply), ("idle", {})], 1):
        db.execute(
            "INSERT INTO session_message VALUES (?, 's-1', ?, ?, 5, 5, ?)",
            (f"m{seq}", kind, seq, json.dumps(data)),
        )
    return home / "opencode.db"


@pytest.mark.parametrize("keep", [exported, as_files, as_version_2])
def test_opencodes_other_ways_of_keeping_a_session_are_read_alike(store, read, home, keep):
    name = read(keep(home))
    asked = use("a", "bash", command="ls")
    assert [m["content"] for m in messages_of(store, name)] == [
        [text("Go.")],
        [asked],
        [outcome("a", "a.txt")],
    ]
    usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 30,
        "cache_creation_input_tokens": 4,
        "output_tokens": 7,
    }
    assert usage_of(store, name) == [("m2", "m", usage)]


def test_an_opencode_fork_is_not_billed_for_the_messages_that_it_copies(store, read, home):
    fork = {"info": {"id": "s-1", "time": {"created": 100}}, "messages": EXPORTED}
    name = read([fork])
    assert (len(messages_of(store, name)), usage_of(store, name)) == (3, [])


def test_a_record_of_an_odd_shape_costs_no_other(store, home):
    odd = [claude("assistant", message=7), claude("attachment"), claude_reply("m", "no block")]
    report = store.sync_logs(
        saved(home / "log.jsonl", claude_user("Go."), *odd, claude_reply("z", text("Done.")))
    )
    assert [omission.lines for omission in report.omissions[str(home / "log.jsonl")]] == [[2, 3, 4]]
    assert len(messages_of(store, "s-1")) == 2


def test_an_id_that_gemini_uses_again_names_a_new_call_and_a_result_told_again_is_no_news(store, read):
    calls = [gemini_call("call_0", "success", output=f"Exit Code: {code}") for code in (0, 1)]
    replies = [gemini_reply(f"m{n}", "", call) for n, call in enumerate(calls)]
    again = gemini("m0_response", "user", calls[0]["result"])
    name = read([gemini_header(), *replies, gemini_reply("last", "Done."), again])
    assert [call.status for call in store.calls(session=name)] == ["completed", "failed"]


def test_a_servers_tool_has_one_name_whether_codex_calls_it_directly_or_from_a_script(store, read):
    call = function_call("a", "send") | {"namespace": "mcp__mail"}
    name = read([codex("session_meta", id="s-1"), codex_item(call)])
    assert [call.tool for call in store.calls(session=name)] == ["mcp__mail__send"]
