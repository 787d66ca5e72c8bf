import json

from tests.support.hosts.base import ASKED, DENIED, Host, merge_into, text_of
from tests.support.hosts.model import SUBTASK, Request
from tests.support.hosts.steps import Agent, Edit, Mcp, Read, Shell, Tool

_OFF = "AUTOUPDATE MODELS_FETCH DEFAULT_PLUGINS LSP_DOWNLOAD CLAUDE_CODE SHARE"

_PLUGIN = """\
import { execFileSync } from "node:child_process";

const tell = (payload) => execFileSync("sh", ["-c", COMMAND], { input: JSON.stringify(payload) });
const pass = (hook) => async (input, output) => void tell({ hook, input, output });
const events = /^(session\\.(created|idle|compacted|error)|permission\\.)/;

export const Owner = async () => ({
  "chat.message": pass("chat.message"),
  "tool.execute.before": pass("tool.execute.before"),
  "tool.execute.after": pass("tool.execute.after"),
  "experimental.session.compacting": pass("experimental.session.compacting"),
  event: async ({ event }) => {
    const failed = event.properties?.part?.state?.status === "error";
    if (failed || events.test(event.type)) tell({ hook: "event", event });
  },
});
"""


class Opencode(Host):
    name = program = "opencode"
    executable = "opencode-*-*/bin/opencode"

    @property
    def settings(self):
        return self.home / ".config/opencode/opencode.json"

    def configure(self):
        self.env |= {f"OPENCODE_DISABLE_{feature}": "1" for feature in _OFF.split()}
        self.env["npm_config_offline"] = "true"
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.model.url}/v1", "apiKey": "dummy"},
            "models": {"model": {"limit": {"context": 200_000, "output": 8000}}},
        }
        settings = {
            "$schema": "https://opencode.ai/config.json",  # or else it adds this itself
            "model": "scripted/model",
            "provider": {"scripted": provider},
            "enabled_providers": ["scripted"],
            "permission": {"bash": {"*": "allow", ASKED: "ask", DENIED: "deny"}},
            "share": "disabled",
            "snapshot": False,
        }
        merge_into(self.settings, settings)
        # It would try to install this, under a lock that can stall the next run for a minute.
        locked = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        merge_into(self.settings.with_name("package-lock.json"), locked)
        self.settings.with_name("node_modules").mkdir()

    def arguments(self, prompt, resume, flags):
        again = ["--continue"] if resume is True else ["--session", resume] if resume else []
        return ["run", *again, *flags, prompt]

    def add_server(self, name, command, *, timeout_seconds=None):
        server = {
            "type": "local",
            "command": list(map(str, command)),
            "timeout": (timeout_seconds or 120) * 1000,
        }
        merge_into(self.settings, {"mcp": {name: server}})

    def add_hook(self, command):
        plugins = self.settings.with_name("plugins")
        plugins.mkdir(exist_ok=True)
        name = f"owner-{len(list(plugins.iterdir()))}.js"
        (plugins / name).write_text(_PLUGIN.replace("COMMAND", json.dumps(command)))

    def approve(self):
        """It asks for none."""

    def logs(self):
        return sorted(self.home.glob(".local/share/opencode/opencode.db"))

    def tool_for(self, step):
        match step:
            case Shell(command):
                return Tool("bash", {"command": command, "description": "Run it"})
            case Read(path):
                return Tool("read", {"filePath": str(self.project / path)})
            case Edit(path, old, new):
                return Tool(
                    "edit", {"filePath": str(self.project / path), "oldString": old, "newString": new}
                )
            case Mcp(server, tool, arguments):
                return Tool(f"{server}_{tool}", arguments)
            case Agent():
                return Tool("task", {"description": "A part", "prompt": SUBTASK, "subagent_type": "general"})
        return step

    def api(self, path, body, answer):
        reply = answer(_request(body))
        calls = [
            {
                "index": index,
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(input)},
            }
            for index, (id, name, input) in enumerate(reply.calls)
        ]
        delta, reason = ({"tool_calls": calls}, "tool_calls") if calls else ({"content": reply.text}, "stop")
        usage = {"prompt_tokens": reply.tokens, "completion_tokens": 9, "total_tokens": reply.tokens + 9}
        return [
            {"id": "chat", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}], "usage": usage}
        ]


def _request(body):
    system, messages, results = [], [], {}
    for message in body["messages"]:
        text = text_of(message.get("content"))
        if message["role"] == "system":
            system.append(text)
        elif message["role"] == "tool":
            results[message["tool_call_id"]] = text
            messages.append(("result", text))
        elif text:
            messages.append((message["role"], text))
        messages += [
            ("call", "{name} {arguments}".format(**call["function"]))
            for call in message.get("tool_calls", [])
        ]
    tools = [tool["function"]["name"] for tool in body.get("tools", [])]
    if not tools:
        asker = "aside" if "title generator" in "".join(system) else "summary"
    else:
        asker = "agent" if SUBTASK in messages[0][1] else "main"
    return Request(body, asker, "\n".join(system), messages, results, tools)
