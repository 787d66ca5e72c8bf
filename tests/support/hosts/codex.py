import json
import shlex
import uuid

from tests.support.hosts.base import ASKED, DENIED, Host, merge_into, text_of
from tests.support.hosts.model import SUBTASK, Request
from tests.support.hosts.steps import Agent, Edit, Mcp, Read, Shell, Tool
from tests.support.hosts.terminal import Terminal

_EVENTS = """SessionStart UserPromptSubmit PreToolUse PermissionRequest PostToolUse SubagentStart SubagentStop
PreCompact PostCompact Interrupt Stop SessionEnd"""

_RULES = f"""\
prefix_rule(pattern={DENIED.split()}, decision="forbidden")
prefix_rule(pattern={ASKED.split()}, decision="prompt")
"""

_SETTINGS = """\
model_provider = "scripted"
check_for_update_on_startup = false
mcp_optional_startup_grace_ms = 60000  # or on a busy machine a server's tools come a request late
sandbox_mode = "workspace-write"

[analytics]
enabled = false

[feedback]
enabled = false

[features]
plugins = false
apps = false
daemon_auto_start = false
daemon_updates = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "DUMMY_KEY"
request_max_retries = 0
stream_max_retries = 0

[projects."{project}"]
trust_level = "trusted"
"""


class Codex(Host):
    """With its default model, which makes every call from a script."""

    name = program = "codex"
    executable = "@openai/codex-*/vendor/*/bin/codex"
    wait_for_agent = (Tool("collaboration.wait_agent", {"timeout_ms": 200_000}),)

    @property
    def settings(self):
        return self.home / ".codex/config.toml"

    def configure(self):
        self.env["DUMMY_KEY"] = "dummy"
        rules = self.home / ".codex/rules/default.rules"
        rules.parent.mkdir(parents=True)
        rules.write_text(_RULES)
        self.settings.write_text(_SETTINGS.format(url=self.model.url, project=self.project))

    def arguments(self, prompt, resume, flags):
        again = ["resume", "--last" if resume is True else resume] if resume else []
        return ["exec", *flags, *again, prompt]

    def add_server(self, name, command, *, timeout_seconds=None):
        program, *arguments = map(str, command)
        server = {"command": program, "args": arguments, "required": True, "startup_timeout_sec": 120}
        server |= {"default_tools_approval_mode": "approve", "tool_timeout_sec": timeout_seconds or 120}
        with self.settings.open("a") as file:
            file.write(f"\n[mcp_servers.{name}]\n")
            file.writelines(f"{key} = {json.dumps(value)}\n" for key, value in server.items())

    def add_hook(self, command):
        entry = {"hooks": [{"type": "command", "command": command}]}
        merge_into(self.home / ".codex/hooks.json", {"hooks": {event: [entry] for event in _EVENTS.split()}})

    def approve(self):
        """Choose "Trust all and continue", if it asks about hooks."""
        with Terminal(self) as terminal:
            if terminal.wait_for("id=startup/hooks", "state=idle") == "state=idle":
                return
            terminal.press("2")
            terminal.wait_for("› 2.")
            terminal.press("\r")
            terminal.wait_for("state=idle")

    def terminal(self):
        terminal = Terminal(self)
        terminal.wait_for("state=idle")
        return terminal

    def logs(self):
        return sorted(self.home.glob(".codex/sessions/**/rollout-*.jsonl"))

    def tool_for(self, step):
        match step:
            case Shell(command):
                arguments = {"cmd": command, "login": False, "yield_time_ms": 30_000}
                return _script(
                    "exec_command", arguments, 'r.output + (r.exit_code ? `Exit code ${r.exit_code}` : "")'
                )
            case Read(path):
                return self.tool_for(Shell(f"cat {shlex.quote(path)}"))
            case Edit(path, old, new):
                patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch"
                return _script("apply_patch", patch, "r")
            case Mcp(server, tool, arguments):
                return _script(
                    f"mcp__{server}__{tool}", arguments, 'r.content.map((part) => part.text).join("\\n")'
                )
            case Agent():
                return Tool(
                    "collaboration.spawn_agent",
                    {"task_name": f"part_{uuid.uuid4().hex[:6]}", "message": SUBTASK, "fork_turns": "none"},
                )
        return step

    def api(self, path, body, answer):
        reply = answer(_request(body))
        said = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": reply.text}],
        }
        usage = {"input_tokens": reply.tokens, "output_tokens": 9, "total_tokens": reply.tokens + 9}
        items = [_item(*call) for call in reply.calls] or [said]
        return [
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": "response.completed", "response": {"id": f"resp_{uuid.uuid4().hex}", "usage": usage}},
        ]


def _script(tool, arguments, shown):
    patient = '// @exec: {"yield_time_ms": 200000}'
    return Tool("exec", f"{patient}\nconst r = await tools.{tool}({json.dumps(arguments)});\ntext({shown});")


def _item(id, name, arguments):
    namespace, _, name = name.rpartition(".")
    call = {"call_id": id, "name": name} | ({"namespace": namespace} if namespace else {})
    if isinstance(arguments, str):
        return {"type": "custom_tool_call", **call, "input": arguments}
    return {"type": "function_call", **call, "arguments": json.dumps(arguments)}


def _request(body):
    messages, results, tools = [], {}, list(body.get("tools", []))
    for item in body["input"]:
        if "output" in item:
            results[item["call_id"]] = text_of(item["output"])
            messages.append(("result", results[item["call_id"]]))
        elif "call_id" in item:
            messages.append(("call", f"{item['name']} {item.get('input') or item.get('arguments')}"))
        elif "tools" in item:
            tools += item["tools"]
        else:
            messages.append(
                ("assistant" if item.get("role") == "assistant" else "user", text_of(item.get("content")))
            )
    names = [each["name"] for tool in tools for each in tool.get("tools", [tool]) if "name" in each]
    turn = json.loads(body["client_metadata"]["x-codex-turn-metadata"])
    if turn["request_kind"] == "compaction":
        asker = "summary"
    elif turn["thread_source"] == "thread_title":
        asker = "aside"
    else:
        asker = "main" if turn["thread_id"] == turn["session_id"] else "agent"
    return Request(body, asker, body.get("instructions", ""), messages, results, names)
