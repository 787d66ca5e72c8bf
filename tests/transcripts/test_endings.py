from counterfoil.transcripts import places
from counterfoil.transcripts.endings import recent_calls, script_ending
from counterfoil.transcripts.log import moment_of
from tests.support import logs
from tests.support.logs import (
    Opencode,
    append,
    claude_reply,
    claude_user,
    codex,
    command,
    dated,
    gemini_call,
    gemini_header,
    gemini_reply,
    outcome,
    saved,
    script,
    script_output,
    use,
)


def endings(host, log, conversation, ids, **options):
    calls = recent_calls(host, log, conversation, ids, **options)
    return {call.id: call.ending for call in calls if call.ending and call.id in ids}


def test_calls_are_found_however_far_back_and_open_ones_have_no_ending(home):
    early = [claude_reply("m", use("early")), claude_user([outcome("early", "Exit code 3", is_error=True)])]
    log = saved(
        home / "log.jsonl", *early, *logs.claude_log(["x" * 100_000] * 12), claude_reply("z", use("open"))
    )
    log.write_text(log.read_text() + '{"type": "us')
    found = endings("claude-code", log, "s-1", ["early", "c11", "open", "absent"])
    assert {id: (each.status, each.exit_code) for id, each in found.items()} == {
        "early": ("failed", 3),
        "c11": ("completed", None),
    }
    assert "early" not in [call.id for call in recent_calls("claude-code", log, "s-1")]
    assert endings("claude-code", log, "s-1", ["early"], since_ms=moment_of(early[0]) + 1) == {}
    assert endings("claude-code", home / "missing.jsonl", "s-1", ["early"]) == {}


def test_a_scripts_call_is_delivered_only_if_the_script_ends_well(home):
    records = dated(
        [
            *(script("a"), command("exec-1", "ls", 0), script_output("a", "Script completed")),
            *(script("b"), command("exec-2", "ls", 0), script_output("b", "Script failed\nOutput:\nBoom")),
            *(script("c"), command("exec-3", "ls", 0)),
        ]
    )
    log, ids = saved(home / "log.jsonl", *records), ["exec-1", "exec-2", "exec-3"]
    found = endings("codex", log, "s-1", ids)
    assert [(found[id].is_delivered, found[id].directory) for id in ids] == [
        (d, "/a b") for d in (True, False, None)
    ]
    during = [script_ending(log, moment_of(records[at])) for at in (1, 4, 7)]
    assert [each and each.status for each in during] == ["completed", "failed", None]
    append(log, logs.codex_item(logs.said("user", "Go on.")))
    assert endings("codex", log, "s-1", ids)["exec-3"].is_delivered is False


def test_a_sub_agents_log_and_a_log_that_a_hook_misnames_are_found(home):
    done = gemini_reply("m", "", gemini_call("a", "success", output="one"))
    saved(home / "chats/session-1-01234567.jsonl", gemini_header("0123456789"), done)
    assert list(endings("gemini", home / "chats/session-1-1-01234567.jsonl", "0123456789", ["a"])) == ["a"]
    saved(home / "s-1/subagents/agent-k.jsonl", *(each | {"isSidechain": True} for each in logs.claude_log()))
    assert list(endings("claude-code", home / "s-1.jsonl", "s-1", ["c0"], agent="k")) == ["c0"]


def test_opencodes_open_and_ended_calls_are_told_apart(home):
    host = Opencode(home / "opencode.db")
    host.message("s-1", "m", "assistant")
    host.tool("m", 0, "a", "error", error="Tool execution aborted")
    host.tool("m", 1, "b", "running")
    calls = recent_calls("opencode", host.path, "s-1")
    assert [(call.id, call.ending and call.ending.is_interrupted) for call in calls] == [
        ("a", True),
        ("b", None),
    ]


def test_a_conversations_log_is_found_by_its_id_and_by_its_directory(home):
    folder = home / ".codex/sessions/2026/03/01"
    log = saved(folder / "rollout-1-here.jsonl", codex("session_meta", id="here", cwd=str(home)))
    saved(folder / "rollout-2-there.jsonl", codex("session_meta", id="there", cwd="/work"))
    assert (places.log_of("codex", "here"), places.log_of("codex", "*")) == (log, None)
    assert list(places.newest_with_agents("codex", home)) == [("here", None, log)]
