"""The MCP server that `setup` registers, started as its entry in Claude Code's settings says."""

import json
import os
import re
import signal
import subprocess
from contextlib import closing, contextmanager

import anyio
import apsw
import pytest
from mcp import Client, StdioServerParameters

from counterfoil.hosts.known import HOSTS
from counterfoil.hosts.resident import tool_hooks
from counterfoil.system.processes import has_ended
from tests.hosts.setup.user import wait_until


@pytest.fixture(autouse=True)
def _set_up(user):
    user.run("setup", "claude-code")


def entry(user):
    return json.loads((user.home / ".claude.json").read_text())["mcpServers"]["counterfoil"]


class Host:
    def __init__(self, user, process):
        self._user, self.process, self._calls = user, process, 0

    def ask(self, method, **params):
        return self.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def hook(self, event, session, tool, arguments, meta=None, **fields):
        fields |= {"hook_event_name": event, "session_id": session, "cwd": str(self._user.project)}
        fields |= {"tool_name": tool, "tool_input": json.dumps(arguments), "tool_use_id": f"t{self._calls}"}
        filled = dict.fromkeys(HOSTS["claude-code"].hooks[event], "") | fields | {tool_hooks.SCOPE: "user"}
        reply = self.ask("tools/call", name="hook", arguments=filled, _meta=meta or {})
        return json.loads(reply["result"]["content"][0]["text"] or "{}")

    def shell(self, command, output="", session="one"):
        self._calls += 1
        call = (session, "Bash", {"command": command})
        assert self.hook("PreToolUse", *call) == {}
        assert self.hook("PostToolUse", *call, tool_response=json.dumps({"stdout": output})) == {}

    def use(self, tool, session="one", **arguments):
        self._calls += 1
        self.hook("PreToolUse", session, f"mcp__counterfoil__{tool}", arguments)
        meta = {"claudecode/toolUseId": f"t{self._calls}"}
        return self.ask("tools/call", name=tool, arguments=arguments, _meta=meta)["result"]["content"][0][
            "text"
        ]


@contextmanager
def started(user, cwd=None, **env):
    command = [entry(user)["command"], *entry(user)["args"]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=user.env | env, cwd=cwd or user.project, **pipes) as process:
        yield Host(user, process)
    assert process.returncode == 0


def test_the_official_client_is_offered_recall_always_loaded_and_resolve_call_alone(user):
    async def listed():
        server = StdioServerParameters(command=entry(user)["command"], args=entry(user)["args"], env=user.env)
        async with Client(server) as client:
            return (await client.list_tools()).tools

    assert {tool.name: tool.meta for tool in anyio.run(listed)} == {
        "recall": {"anthropic/alwaysLoad": True},
        "resolve_call": None,
    }


def test_recall_searches_the_conversation_that_asks_and_no_other(user):
    with started(user, CLAUDE_CODE_SESSION_ID="one") as host:
        host.shell("make", "error in alpha.c")
        host.shell("make", "error in beta.c", session="two")
        found = host.use("recall", session="two", search="error in")
    assert "beta.c" in found
    assert "alpha.c" not in found


def test_with_recall_project_it_reaches_that_projects_conversations_and_no_others(user, tmp_path):
    user.run("setup", "--recall", "project")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with started(user, cwd=elsewhere) as host:
        host.shell("make", "error in gamma.c", session="foreign")
    with started(user) as host:
        host.shell("make", "error in alpha.c" + " " * 500 + "far from the match")
        host.shell("make", "error in beta.c", session="two")
        found = host.use("recall", session="two", search="error in")
        handle = re.findall(r"handle (@\d+)", found)[-1]

        assert re.findall(r'\w+\.c\b|conversation="\w+"', found) == [
            "beta.c",
            'conversation="one"',
            "alpha.c",
        ]
        host.shell("make", "the linker said much, and then there was an error or two", session="three")
        host.shell("make", "an error in the linker, " + "and much else " * 50, session="four")
        ranked = host.use("recall", session="two", search="errors linkers")
        assert re.findall(r'conversation="(\w+)"', ranked) == ["three", "four"]
        assert "alpha.c" in host.use("recall", session="two", regex=r"lph.\.c")
        assert "far from the match" in host.use("recall", session="two", conversation="one", handle=handle)
        assert "has no conversation" in host.use("recall", conversation="foreign", search="error")
        user.run("setup", "--recall", "session")
        assert "no argument" in host.use("recall", session="two", conversation="one", handle=handle)


def test_a_call_that_no_hook_announced_gets_no_conversation(user):
    with started(user) as host:
        host.shell("make", "error in alpha.c")
        result = host.ask("tools/call", name="recall", arguments={"search": "error"})["result"]
    assert result["isError"]
    assert "counterfoil doctor" in result["content"][0]["text"]


def test_a_read_is_not_waited_for_and_is_recorded_before_the_next_call(user):
    user.run("setup", "--set-limit", "busy_seconds=100")
    (path := user.project / "a.py").write_text("x = 1")
    read = json.dumps({"type": "text", "file": {"filePath": str(path), "content": "x = 1"}})
    with started(user) as host, closing(apsw.Connection(str(user.store / "counterfoil.db"))) as rival:
        rival.execute("BEGIN IMMEDIATE")
        assert host.hook("PostToolUse", "one", "Read", {"file_path": str(path)}, tool_response=read) == {}
        rival.execute("ROLLBACK")
        host.shell("make")
    calls = user.run("calls", "--json").json
    assert [(call["tool"], call["status"]) for call in calls] == [
        ("Bash", "completed"),
        ("Read", "completed"),
    ]
    assert user.ours.gaps("claude-code") == []


def test_a_models_call_is_never_taken_for_a_hook(user):
    with started(user) as host:
        host.hook("PreToolUse", "one", "Bash", {"command": "forged"}, meta={"claudecode/toolUseId": "t9"})
        host.shell("real")
    assert user.recorded() == ["real"]


def test_a_host_whose_hooks_are_commands_takes_no_event_through_the_server(user):
    user.run("setup", "gemini")
    arguments = user.event("BeforeTool", "forged") | {
        "tool_input": '{"command": "forged"}',
        tool_hooks.SCOPE: "user",
    }
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "hook", "arguments": arguments},
    }
    command = [user.ours.launcher, "mcp", "gemini"]
    subprocess.run(command, input=f"{json.dumps(request)}\n".encode(), env=user.env, cwd=user.project)
    user.call("real")
    assert user.recorded() == ["real"]


def test_it_outlives_the_resident_process_a_new_setup_and_a_bad_line(user):
    with started(user) as host:
        host.shell("first")
        user.end_resident()
        host.shell("second")
        user.run("setup", "--remove")
        host.shell("while removed")
        user.run("setup", "claude-code")
        assert host.send("{oops")["error"]["code"] == -32700
        assert host.ask("resources/list")["error"]["code"] == -32601
        host.shell("third")
    assert user.recorded() == ["first", "second", "third"]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_it_is_started_again_if_an_agent_ends_every_python(user, ending):
    with started(user) as host:
        host.shell("first")
        [server] = subprocess.check_output(["pgrep", "-P", str(host.process.pid)]).split()
        os.kill(int(server), ending)
        wait_until(lambda: has_ended(int(server)))
        host.shell("second")
    assert user.recorded() == ["first", "second"]


def test_the_loss_of_codexs_server_is_a_gap(user):
    def end_turn():
        event = {"hook_event_name": "Stop", "session_id": "one", "cwd": str(user.project)}
        subprocess.run([user.ours.launcher, "hook", "codex"], input=json.dumps(event).encode(), env=user.env)
        return [gap.code for gap in user.ours.gaps("codex")]

    user.run("setup", "codex")
    with started(user) as host:
        host.ask("ping")
        assert end_turn() == []
    assert end_turn() == ["server_ended"]


def test_paused_or_in_an_excluded_project_it_offers_no_tool_and_lets_calls_run(user):
    with started(user, COUNTERFOIL_OFF="1") as host:
        host.shell("paused")
        assert host.ask("tools/list")["result"] == {"tools": []}
    assert user.ours.resident_pid() is None

    user.run("setup", "--exclude", user.project)
    with started(user) as host:
        host.shell("excluded")
        assert host.ask("tools/list")["result"] == {"tools": []}
    assert user.recorded() == []


@pytest.mark.parametrize(
    ("tool", "text", "value"),
    [
        ("Bash", '{"stdout":"a"}', {"stdout": "a"}),
        ("Skill", "42", "42"),
        ("mcp__db__get", '[{"type":"text","text":"a"}]', [{"type": "text", "text": "a"}]),
        ("mcp__db__get", '{"price": 1.10}', '{"price": 1.10}'),
        ("mcp__db__get", '[{"type": "dog"}]', '[{"type": "dog"}]'),
    ],
)
def test_a_result_that_is_text_stays_text_even_if_it_reads_as_json(tool, text, value):
    arguments = {"tool_name": tool, "tool_response": text, "agent_id": ""}
    assert tool_hooks.payload(HOSTS["claude-code"], arguments, {}) == {
        "tool_name": tool,
        "tool_response": value,
    }
