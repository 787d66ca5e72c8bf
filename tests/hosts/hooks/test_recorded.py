"""The hooks' inputs from runs of the real hosts, with long texts shortened, and Codex's log between them."""

import json
from pathlib import Path

import pytest

from tests.support.played import PLAYED, tick

pytestmark = [pytest.mark.sqlite, pytest.mark.postgresql]

NUMBERS = "".join(f"{number}\n" for number in range(1, 40_001))


def replay(host, recording):
    """Return the answers that are not empty."""
    (host.project / "a.txt").write_text("one\ntwo\n")
    answers = []
    text = (Path(__file__).parent / "recorded" / f"{recording}.jsonl").read_text()
    for line in text.replace("@ROOT", str(host.root)).splitlines():
        row = json.loads(line)
        if "log" in row:
            tick()
            host.write_log(row["log"])
            continue
        payload = row["hook"]
        host.conversation = payload.get("parent_id") or payload["session_id"]
        if host.name == "codex":
            payload["transcript_path"] = str(host.log)
        if payload.get("source") == "resume":
            host.kill()
            host.new_process()
        for saved in _saved_files(line):
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_text(NUMBERS)
        answers.append(host.send(payload))
    return list(filter(None, answers))


def _saved_files(line):
    words = line.replace('"', " ").replace("\\n", " ").split()
    return [Path(word.rstrip(".")) for word in words if "/tool-results/" in word or "/tool-output/" in word]


def statuses_by(host, *names):
    return [
        (next((call.arguments[name] for name in names if name in call.arguments), call.tool), call.status)
        for call in host.store.calls()
    ]


def test_each_call_of_a_run_is_recorded_once_as_what_it_was(host):
    answers = replay(host, host.name)

    calls = host.store.calls()
    # Claude Code refuses an edit of text that is not there before any hook, so only its log has that call.
    edits = ["completed"] if host.name == "claude-code" else ["completed", "failed"]
    expected = [
        *("completed", "failed"),  # commands
        *("completed", "failed"),  # reads
        *edits,
        *("completed", "failed"),  # mails
        "denied",
        *("completed", "failed", "completed"),  # large results
    ]
    assert [call.status for call in calls] == expected + ["completed"] * (len(calls) - len(expected))
    assert [call.effect for call in calls[:6]] == ["write", "write", "read", "read", "write", "write"]
    assert [call.arguments.get("command") for call in calls].count("echo twin") == 2
    assert all(call.started <= call.ended for call in calls)
    assert len(answers) == {"claude-code": 2, "opencode": 2}.get(host.name, 0)  # stubs, and nothing else
    assert host.store.check().problems == []


def test_a_conversation_is_one_labelled_session_and_a_sub_agent_its_child(host):
    replay(host, host.name)

    sessions = sorted(host.store.sessions(), key=lambda session: session.name)
    (inner,) = host.store.calls(where={"command": "echo sub"})
    # Gemini CLI's hooks do not say which agent they are from.
    assert [each.parent for each in sessions] == [None, host.conversation][
        : 1 if host.name == "gemini" else 2
    ]
    assert (sessions[0].name, inner.session) == (host.conversation, sessions[-1].name)
    for session in sessions:
        assert session.labels.items() >= {"host": host.name, "project": str(host.project)}.items()


@pytest.mark.parametrize("host", ["claude-code", "opencode"], indirect=True)
def test_a_result_that_the_host_saved_is_stored_whole_behind_a_stub_that_names_the_models_tool(host):
    answer = replay(host, host.name)[0]

    stub = answer.get("result") or answer["hookSpecificOutput"]["updatedToolOutput"]["stdout"]
    handle = stub.split()[2].rstrip(":")
    assert host.store.artifacts.read(handle).decode() == NUMBERS
    assert f'{host.host.mcp_tool_name("counterfoil", "recall")}(handle="{handle}"' in stub
    assert "40000" in stub
    assert "persistedOutput" not in json.dumps(answer)


def test_claude_codes_commands_in_the_background_end_as_it_reports_them(store, tmp_path):
    with PLAYED["claude-code"](store, tmp_path) as host:
        answers = replay(host, "claude-code-stopped")

        assert statuses_by(host, "command", "to") == [
            ("sleep 0.5; echo bg; exit 2", "failed"),
            ("sleep 2; echo late", "completed"),
            ("sleep 1.5", "completed"),
            ("sleep 30", "failed"),
            ("TaskStop", "completed"),
            ("grep -q zzz /etc/hostname", "completed"),
            ("a@b", "unknown"),  # it timed out
            ("Agent", "completed"),
            ("sleep 40", "completed"),
            ("echo 'a b' >> e; sleep 21", "unknown"),
        ]
        assert ["sleep 21" in host.context(answer) for answer in answers] == [False, True]


def test_codexs_commands_that_get_no_hook_afterwards_end_as_its_log_says(store, tmp_path):
    with PLAYED["codex"](store, tmp_path) as host:
        replay(host, "codex-stopped")

        assert statuses_by(host, "command", "to") == [
            ("echo a; sleep 2; echo b", "completed"),
            ("sleep 1; echo c", "completed"),
            ("a@b", "unknown"),
            ("cat a", "failed"),
            ("sleep 40", "unknown"),
            ("echo 'a b' >> e; sleep 21", "unknown"),
        ]
        assert host.events("outcome")[0]["output"]["text"] == "a\nb\n"  # the hook had only the last line


def test_gemini_clis_commands_that_are_killed_or_cancelled_are_told_apart(store, tmp_path):
    with PLAYED["gemini"](store, tmp_path) as host:
        replay(host, "gemini-stopped")

        assert statuses_by(host, "command", "to")[1:] == [
            ("kill -9 $$", "failed"),
            ("a@b", "unknown"),
            ("echo 'a b' >> e; sleep 21", "unknown"),
        ]
        assert len(host.events("backgrounded")) == 1
