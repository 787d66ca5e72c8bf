import json
import uuid

from tests.support.hosts.base import ASKED, DENIED, Host, merge_into, text_of
from tests.support.hosts.model import SUBTASK, Request
from tests.support.hosts.steps import Agent, Edit, Mcp, Read, Shell, Tool
from tests.support.hosts.terminal import Terminal

_EVENTS = """SessionStart UserPromptSubmit PreToolUse PermissionRequest PermissionDenied PostToolUse
PostToolUseFailure PostToolBatch SubagentStart SubagentStop PreCompact PostCompact Interrupt Stop
SessionEnd"""


class ClaudeCode(Host):
    name, program = "claude-code", "claude"
    executable = "@anthropic-ai/claude-code-*/claude"
    call_prefix = "toolu_"

    @property
    def settings(self):
        return self.home / ".claude/settings.json"

    def configure(self):
        self.env |= {
            "ANTHROPIC_API_KEY": "dummy",
            "ANTHROPIC_BASE_URL": self.model.url,
            "CLAUDE_CODE_TMPDIR": self.env["TMPDIR"],
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_TELEMETRY": "1",
        }
        rules = {"allow": ["Bash", "Edit", "Write"], "ask": [f"Bash({ASKED})"], "deny": [f"Bash({DENIED})"]}
        merge_into(self.settings, {"permissions": {"defaultMode": "default", **rules}})

    def arguments(self, prompt, resume, flags):
        again = ["--continue"] if resume is True else ["--resume", resume] if resume else []
        return ["--print", prompt, *again, *flags]

    def add_server(self, name, command, *, timeout_seconds=None):
        program, *arguments = map(str, command)
        server = {"type": "stdio", "command": program, "args": arguments}
        merge_into(self.home / ".claude.json", {"mcpServers": {name: server}})
        merge_into(self.settings, {"permissions": {"allow": [f"mcp__{name}"]}})
        if timeout_seconds:
            self.env["MCP_TOOL_TIMEOUT"] = str(timeout_seconds * 1000)

    def add_hook(self, command):
        entry = {"hooks": [{"type": "command", "command": command}]}
        merge_into(self.settings, {"hooks": {event: [entry] for event in _EVENTS.split()}})

    def approve(self):
        merge_into(self.settings, {"permissions": {"allow": ["mcp__counterfoil"]}})

    def terminal(self):
        known = {"customApiKeyResponses": {"approved": ["dummy"]}, "hasCompletedOnboarding": True}
        known["hasSeenAutoDefaultNudge"] = True
        trusted = {"projects": {str(self.project): {"hasTrustDialogAccepted": True}}}
        merge_into(self.home / ".claude.json", known | trusted)
        terminal = Terminal(self, "--permission-mode", "default")
        terminal.wait_for("manual mode")
        return terminal

    def logs(self):
        return sorted(self.home.glob(".claude/projects/*/*.jsonl"))

    def tool_for(self, step):
        match step:
            case Shell(command):
                return Tool("Bash", {"command": command})
            case Read(path):
                return Tool("Read", {"file_path": str(self.project / path)})
            case Edit(path, old, new):
                return Tool(
                    "Edit", {"file_path": str(self.project / path), "old_string": old, "new_string": new}
                )
            case Mcp(server, tool, arguments):
                return Tool(f"mcp__{server}__{tool}", arguments)
            case Agent():
                return Tool("Agent", {"description": "A part", "prompt": SUBTASK, "run_in_background": False})
        return step

    def summary(self, text):
        return f"<summary>{text}</summary>"

    def api(self, path, body, answer):
        if "count_tokens" in path:
            return {"input_tokens": len(json.dumps(body)) // 4}
        reply = answer(_request(body))
        blocks = [
            {"type": "tool_use", "id": id, "name": name, "input": input} for id, name, input in reply.calls
        ]
        blocks = blocks or [{"type": "text", "text": reply.text}]
        usage = {"input_tokens": reply.tokens, "output_tokens": 9}
        message = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
        }
        end = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
        if not body.get("stream"):
            return {**message, "content": blocks, "usage": usage, **end}
        return [
            {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
            *({**event, "index": index} for index, block in enumerate(blocks) for event in _streamed(block)),
            {"type": "message_delta", "delta": end, "usage": usage},
            {"type": "message_stop"},
        ]


def _streamed(block):
    if block["type"] == "text":
        empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    yield {"type": "content_block_start", "content_block": block | empty}
    yield {"type": "content_block_delta", "delta": delta}
    yield {"type": "content_block_stop"}


def _request(body):
    messages, results = [], {}
    for message in body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                messages.append(("call", f"{block['name']} {json.dumps(block['input'])}"))
            elif block["type"] == "tool_result":
                results[block["tool_use_id"]] = text_of(block.get("content"))
                messages.append(("result", results[block["tool_use_id"]]))
            else:
                messages.append(("assistant" if message["role"] == "assistant" else "user", text_of([block])))
    tools = [tool["name"] for tool in body.get("tools", [])]
    if any("create a detailed summary" in text for role, text in messages[-3:] if role == "user"):
        asker = "summary"
    elif not tools:
        asker = "aside"
    else:
        asker = "agent" if SUBTASK in text_of(body["messages"][0]["content"]) else "main"
    return Request(body, asker, text_of(body.get("system")), messages, results, tools)
