import json

from tests.support import programs
from tests.support.hosts.base import ASKED, DENIED, Host, merge_into, text_of
from tests.support.hosts.model import SUBTASK, Request
from tests.support.hosts.steps import Agent, Edit, Mcp, Read, Shell, Tool

_EVENTS = "SessionStart BeforeAgent BeforeTool AfterTool PreCompress Notification AfterAgent SessionEnd"

_RULES = f"""\
[[rule]]
toolName = "run_shell_command"
commandPrefix = "{DENIED}"
decision = "deny"
priority = 900

[[rule]]
toolName = "run_shell_command"
commandPrefix = "{ASKED}"
decision = "ask_user"
priority = 900

[[rule]]
toolName = ["run_shell_command", "replace", "write_file", "invoke_agent"]
decision = "allow"
allowRedirection = true
priority = 100
"""


class Gemini(Host):
    name = program = "gemini"
    executable = "@google/gemini-cli/bundle/gemini.js"
    full_context = 700_000
    end_of_agent = (Tool("complete_task", {"result": {"response": "Done."}}),)

    @property
    def settings(self):
        return self.home / ".gemini/settings.json"

    def configure(self):
        self.env |= {
            "GEMINI_API_KEY": "dummy",
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
            "NODE_COMPILE_CACHE": str(programs.HOME.absolute() / "hosts/compiled"),
        }
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "model": {"name": "gemini-2.5-pro"},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "telemetry": {"enabled": False},
        }
        merge_into(self.settings, settings)
        (self.home / ".gemini/policies").mkdir()
        (self.home / ".gemini/policies/owner.toml").write_text(_RULES)
        # Headless, it will not start in a folder that its owner has not trusted.
        merge_into(self.home / ".gemini/trustedFolders.json", {str(self.project): "TRUST_FOLDER"})

    def arguments(self, prompt, resume, flags):
        again = ["--resume", "latest" if resume is True else resume] if resume else []
        return [*again, *flags, "--prompt", prompt]

    def add_server(self, name, command, *, timeout_seconds=None):
        program, *arguments = map(str, command)
        server = {
            "command": program,
            "args": arguments,
            "trust": True,
            "timeout": (timeout_seconds or 120) * 1000,
        }
        merge_into(self.settings, {"mcpServers": {name: server}})

    def add_hook(self, command):
        entry = {"hooks": [{"type": "command", "command": command}]}
        merge_into(self.settings, {"hooks": {event: [entry] for event in _EVENTS.split()}})

    def approve(self):
        if "counterfoil" in json.loads(self.settings.read_text()).get("mcpServers", {}):
            merge_into(self.settings, {"mcpServers": {"counterfoil": {"trust": True}}})

    def logs(self):
        return sorted(self.home.glob(".gemini/tmp/*/chats/*.jsonl"))

    def tool_for(self, step):
        match step:
            case Shell(command):
                return Tool("run_shell_command", {"command": command})
            case Read(path):
                return Tool("read_file", {"file_path": path})
            case Edit(path, old, new):
                return Tool(
                    "replace",
                    {"file_path": path, "instruction": "Edit.", "old_string": old, "new_string": new},
                )
            case Mcp(server, tool, arguments):
                return Tool(f"mcp_{server}_{tool}", arguments)
            case Agent():
                return Tool("invoke_agent", {"agent_name": "generalist", "prompt": SUBTASK})
        return step

    def summary(self, text):
        return f"<state_snapshot>{text}</state_snapshot>"

    def api(self, path, body, answer):
        if "countTokens" in path:
            return {"totalTokens": len(json.dumps(body)) // 4}
        reply = answer(_request(body))
        parts = [{"functionCall": {"id": id, "name": name, "args": args}} for id, name, args in reply.calls]
        content = {"role": "model", "parts": parts or [{"text": reply.text}]}
        usage = {
            "promptTokenCount": reply.tokens,
            "candidatesTokenCount": 9,
            "totalTokenCount": reply.tokens + 9,
        }
        response = {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}
        return [response] if "alt=sse" in path else response


def _request(body):
    messages, results = [], {}
    for content in body["contents"]:
        for part in content["parts"]:
            if call := part.get("functionCall"):
                messages.append(("call", f"{call['name']} {json.dumps(call['args'])}"))
            elif result := part.get("functionResponse"):
                text = "\n".join(map(str, result["response"].values()))
                results[result.get("id", "").rpartition("__")[2]] = text
                messages.append(("result", text))
            else:
                messages.append(("assistant" if content["role"] == "model" else "user", text_of([part])))
    system = text_of(body.get("systemInstruction", {}).get("parts"))
    tools = [each["name"] for tool in body.get("tools", []) for each in tool.get("functionDeclarations", [])]
    if not tools:
        asker = "summary" if "<state_snapshot>" in system else "aside"
    else:
        asker = "agent" if "complete_task" in tools else "main"
    return Request(body, asker, system, messages, results, tools)
