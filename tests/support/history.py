"""Months of made-up logs, with the records, sizes and mix of calls that Claude Code and Codex really write.

The shape is that of one team's 273 published sessions: 20 KB of log for each request, a sixth of it text, and
calls that are 30% shell, 25% read, 22% edit and write, and 14% search. Files and outputs are cut from
Python's library, and prose from its docstrings, so the text varies and compresses as real text does.
"""

import base64
import json
import random
import re
import sysconfig
import uuid
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

TOOLS = {"Bash": 30, "Read": 25, "Edit": 17, "Write": 5, "Grep": 14, "TodoWrite": 9}
MODELS = ("claude-opus-4-5-20251101", "claude-sonnet-4-5-20250929")


@cache
def _library():
    root = Path(sysconfig.get_path("stdlib"))
    paths = [
        path for path in sorted([*root.glob("*.py"), *root.glob("*/*.py")]) if "test" not in path.parent.name
    ]
    files = [(str(path.relative_to(root)), path.read_text(errors="replace")) for path in paths]
    files = [(name, text) for name, text in files if len(text) > 8_000]
    docstrings = (found for _, text in files for found in re.findall(r'"""(.{80,}?)"""', text, re.DOTALL))
    return files, " ".join(" ".join(docstrings).split())


class _Conversation:
    def __init__(self, chance, home, number):
        self.chance, self.home, self.records = chance, home, []
        self.id, self.project = self.uuid(), f"/work/project-{number % 7}"
        self.at = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=7 * number)
        self.tokens = 18_000

    def uuid(self):
        return str(uuid.UUID(int=self.chance.getrandbits(128), version=4))

    def name(self, prefix, size_bytes=18):
        return prefix + base64.b64encode(self.chance.randbytes(size_bytes), b"xy").decode()

    def size(self, median):
        return int(self.chance.lognormvariate(0, 1) * median) + 20

    def cut(self, text, median, most=30_000):
        start = self.chance.randrange(len(text) // 2)
        return text[start : start + min(self.size(median), most)]

    def prose(self, median):
        return self.cut(_library()[1], median).partition(" ")[2]

    def tick(self):
        self.at += timedelta(seconds=self.chance.expovariate(1 / 6))
        return self.at.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = (
            json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n" for record in self.records
        )
        return path.write_bytes("".join(lines).encode())

    def play(self, requests):
        for request in range(requests):
            if request % 9 == 0:
                self.prompt(self.prose(200))
            if self.tokens > 160_000:
                self.compact(self.prose(5_000))
                self.tokens = 22_000
            growth = self.size(700)
            self.reply(self.chance.choice((1, 1, 1, 1, 2)) if request % 9 < 8 else 0, growth)
            self.tokens += growth


class _ClaudeCode(_Conversation):
    agent = None
    has_progress = True

    def add(self, type, **fields):
        parent = self.records[-1].get("uuid") if self.records else None
        record = {"parentUuid": parent, "isSidechain": bool(self.agent), "userType": "external"}
        record |= {"cwd": self.project, "sessionId": self.id, "version": "2.1.40", "gitBranch": "main"}
        record |= {"agentId": self.agent} if self.agent else {}
        record |= {"slug": "quiet-humming-otter", "type": type, **fields}
        self.records.append(record | {"uuid": self.uuid(), "timestamp": self.tick()})

    def prompt(self, text, **fields):
        self.add("user", message={"role": "user", "content": text}, **fields)

    def compact(self, summary):
        self.add("system", subtype="compact_boundary", compactMetadata={"preTokens": self.tokens})
        self.prompt(f"This session is being continued. {summary}", isCompactSummary=True)

    def reply(self, count, growth):
        usage = {
            "input_tokens": 3,
            "cache_creation_input_tokens": growth,
            "cache_read_input_tokens": self.tokens,
        }
        usage |= {"cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": growth}}
        usage |= {
            "output_tokens": self.size(150),
            "service_tier": "standard",
            "inference_geo": "not_available",
        }
        message = {"model": MODELS[bool(self.agent)], "id": self.name("msg_01"), "type": "message"}
        blocks, request = [], self.name("req_01")
        if self.chance.random() < 0.3:
            thinking = self.prose(300)
            blocks.append(
                {"type": "thinking", "thinking": thinking, "signature": self.name("", 200 + len(thinking))}
            )
        if not count or self.chance.random() < 0.5:
            blocks.append({"type": "text", "text": self.prose(110 if count else 600)})
        calls = [(self.name("toolu_01"), *self.call()) for _ in range(count)]
        blocks += [
            {"type": "tool_use", "id": id, "name": tool, "input": given} for id, tool, given, *_ in calls
        ]
        for block in blocks:
            part = message | {"role": "assistant", "content": [block], "stop_reason": None, "usage": usage}
            self.add("assistant", message=part, requestId=request)
        for id, tool, _, text, details in calls:
            self.progress(id, tool, text)
            result = {"tool_use_id": id, "type": "tool_result", "content": text}
            failed = {"is_error": text.startswith("Exit code")} if tool == "Bash" else {}
            self.prompt([result | failed], toolUseResult=details, sourceToolAssistantUUID=self.uuid())

    def progress(self, id, tool, text):
        if self.has_progress:
            ticks = [{"type": "hook_progress", "hookEvent": "PostToolUse", "hookName": f"PostToolUse:{tool}"}]
            if tool == "Bash":
                running = {"type": "bash_progress", "output": text[-400:], "fullOutput": text}
                ticks += [running] * int(self.chance.expovariate(1 / 7))
            for data in ticks:
                self.add("progress", data=data, toolUseID=id, parentToolUseID=id)

    def call(self):
        (tool,) = self.chance.choices(list(TOOLS), list(TOOLS.values()))
        name, source = self.chance.choice(_library()[0])
        path, word = f"{self.project}/{name}", self.prose(10).split(" ")[0]
        if tool == "Bash":
            text = "Exit code 1\n" * (self.chance.random() < 0.08) + self.cut(source, 600)
            given = {
                "command": f"python -m pytest {name} -k {word} | tail -40",
                "description": self.prose(20),
            }
            return tool, given, text, {"stdout": text, "stderr": "", "interrupted": False, "isImage": False}
        if tool == "Read":
            lines = self.cut(source, 2_400).split("\n")
            text = "\n".join(f"{number:6}→{line}" for number, line in enumerate(lines, 1))
            file = {"filePath": path, "content": "\n".join(lines), "numLines": len(lines), "startLine": 1}
            return tool, {"file_path": path}, text, {"type": "text", "file": file}
        if tool == "Edit":
            old, new = self.cut(source, 250), self.cut(source, 400)
            patch = [
                f"{sign}{line}"
                for sign, text in zip("-+", (old, new), strict=True)
                for line in text.split("\n")
            ]
            details = {"filePath": path, "oldString": old, "newString": new, "originalFile": source[:30_000]}
            given = {"replace_all": False, "file_path": path, "old_string": old, "new_string": new}
            text = f"The file {path} has been updated successfully."
            return tool, given, text, details | {"structuredPatch": [{"oldStart": 1, "lines": patch}]}
        if tool == "Write":
            content = self.cut(source, 2_500)
            details = {"type": "create", "filePath": path, "content": content, "structuredPatch": []}
            return tool, {"file_path": path, "content": content}, f"File created at: {path}", details
        if tool == "Grep":
            lines = self.cut(source, 400).split("\n")
            text = "\n".join(f"{name}:{self.chance.randrange(900)}:{line}" for line in lines)
            given = {"pattern": word, "path": self.project, "output_mode": "content"}
            return tool, given, text, {"mode": "content", "content": text, "numLines": len(lines)}
        todos = [{"content": self.prose(25), "status": "pending"} for _ in range(4)]
        return tool, {"todos": todos}, "Todos have been modified.", {"oldTodos": todos, "newTodos": todos}

    def write(self, requests):
        self.play(requests)
        folder = self.home / ".claude/projects" / self.project.replace("/", "-")
        return self.save(
            folder / (f"{self.id}/subagents/agent-{self.agent}.jsonl" if self.agent else f"{self.id}.jsonl")
        )


class _Codex(_Conversation):
    total = 0

    def add(self, kind, **payload):
        self.records.append({"timestamp": self.tick(), "type": kind, "payload": payload})

    def say(self, role, text):
        kind = "output_text" if role == "assistant" else "input_text"
        self.add("response_item", type="message", role=role, content=[{"type": kind, "text": text}])
        self.add("event_msg", type="agent_message" if role == "assistant" else "user_message", message=text)

    def prompt(self, text):
        settings = {"cwd": self.project, "model": "gpt-5.2-codex", "user_instructions": _library()[1][:4_000]}
        self.add("turn_context", turn_id=self.uuid(), **settings)
        self.say("user", text)

    def compact(self, summary):
        self.add("compacted", message=summary)

    def reply(self, count, growth):
        summary = [{"type": "summary_text", "text": self.prose(40)}]
        self.add(
            "response_item",
            type="reasoning",
            summary=summary,
            encrypted_content=self.name("", self.size(700)),
        )
        calls = [(self.name("call_"), *self.chance.choice(_library()[0])) for _ in range(count)]
        for id, name, _ in calls:
            arguments = json.dumps({"cmd": f"sed -n 1,200p {name}", "workdir": self.project})
            self.add(
                "response_item", type="function_call", name="exec_command", arguments=arguments, call_id=id
            )
        if not calls:
            self.say("assistant", self.prose(600))
        self.total += self.tokens + growth
        usage = {
            "input_tokens": self.tokens + growth,
            "cached_input_tokens": self.tokens,
            "output_tokens": 150,
        }
        info = {"total_token_usage": usage | {"input_tokens": self.total}, "last_token_usage": usage}
        limits = {"primary": {"used_percent": 3.0, "window_minutes": 300}, "plan_type": "pro"}
        self.add("event_msg", type="token_count", info=info, rate_limits=limits)
        for id, name, source in calls:
            text, code = self.cut(source, 2_000), int(self.chance.random() < 0.08)
            item = {"type": "CommandExecution", "id": id, "command": ["bash", "-lc", f"sed -n 1,200p {name}"]}
            item |= {"stdout": text, "aggregated_output": text, "formatted_output": text, "exit_code": code}
            self.add("event_msg", type="item_completed", item=item)
            output = f"Wall time: 0.05 seconds\nProcess exited with code {code}\nOutput:\n{text}"
            self.add("response_item", type="function_call_output", call_id=id, output=output)

    def write(self, requests):
        instructions = {"text": _library()[1][:13_000]}
        self.add(
            "session_meta",
            id=self.id,
            cwd=self.project,
            base_instructions=instructions,
            git={"branch": "main"},
        )
        name = f"{self.at:%Y/%m/%d}/rollout-{self.at:%Y-%m-%dT%H-%M-%S}-{self.id}.jsonl"
        self.play(requests)
        return self.save(self.home / ".codex/sessions" / name)


def write_logs(home, megabytes, *, has_progress=True, seed=0):
    """Under `home`, in the hosts' usual places. Without progress records, more of a log must be stored."""
    chance, size_bytes, number = random.Random(seed), 0, 0
    while size_bytes < megabytes * 1_000_000:
        number += 1
        conversation = (_Codex if number % 6 == 0 else _ClaudeCode)(chance, home, number)
        conversation.has_progress = has_progress
        size_bytes += conversation.write(min(int(chance.lognormvariate(3.6, 1)) + 2, 1_500))
        if number % 3 == 1:
            agent = _ClaudeCode(chance, home, number)
            agent.id, agent.agent, agent.has_progress = (
                conversation.id,
                chance.randbytes(8).hex(),
                has_progress,
            )
            size_bytes += agent.write(chance.randrange(5, 25))
    return size_bytes
