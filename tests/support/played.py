"""A host that a test plays, one hook at a time, with inputs shaped as in `tests/hosts/hooks/recorded/`.

Its process is real, so that it can be killed. Each hook goes to a new `Hooks`, which so remembers nothing.
`tests/support/hosts/` runs the real ones.
"""

import json
import os
import subprocess
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime

from counterfoil.hosts.hooks.core import Hooks
from counterfoil.hosts.known import HOSTS


@dataclass
class Use:
    id: str
    tool: str
    arguments: dict
    agent: str | None = None
    refusal: str | None = None


def tick():
    """Wait until a file that is changed now has a time of its own, apart from any call's."""
    start = time.time()
    while time.time() < start + 0.025:
        time.sleep(0.005)


class Played:
    shell_tool, edit_tool, read_tool, path_argument = "Bash", "Edit", "Read", "file_path"
    prompt_hook, before_hook, stop_hook, id_prefix = "UserPromptSubmit", "PreToolUse", "Stop", "call_"
    asking_hook = "PermissionRequest"

    def __init__(self, store, root):
        self.store, self.root, self.project = store, root, root / "project"
        self.project.mkdir(exist_ok=True)
        self.host, self.conversation = HOSTS[self.name], str(uuid.uuid4())
        self._processes, self.resident = [], None
        self.new_process()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.resident:
            self.resident.close()
        for process in self._processes:
            process.kill()
            process.wait()

    @property
    def log(self):
        return self.root / f"{self.conversation}.jsonl"

    def spawn(self, *words, **options):
        self._processes.append(subprocess.Popen(words, cwd=self.project, **options))
        return self._processes[-1]

    def new_process(self):
        self.process = self.spawn("sleep", "1000", env={"PATH": os.defpath, "HOME": str(self.root)})

    def kill(self):
        self.process.kill()
        self.process.wait()

    def send(self, payload):
        hooks = self.resident or Hooks(self.store)
        try:
            return hooks.handle(self.host, payload, self.process.pid, self.project, {"HOME": str(self.root)})
        finally:
            if not self.resident:
                hooks.close()

    def keep_hooks(self):
        """From here on one `Hooks` gets them all, as in the resident process."""
        self.resident = self.resident or Hooks(self.store)

    def hook(self, name, agent=None, **fields):
        place = {"session_id": self.conversation, "cwd": str(self.project), "transcript_path": str(self.log)}
        return self.send(
            {"hook_event_name": name, **place, **({"agent_id": agent} if agent else {}), **fields}
        )

    def write_log(self, record):
        at = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        with self.log.open("a") as file:
            file.write(json.dumps(record | {"timestamp": at}, separators=(",", ":")) + "\n")

    def prompt(self):
        """What the model is told along with it."""
        return self.context(self.hook(self.prompt_hook, prompt="Go on."))

    def resume(self):
        """In a new process, as far as its first prompt."""
        self.kill()
        self.new_process()
        return "\n".join(filter(None, [self.start("resume"), self.prompt()]))

    def start(self, source):
        return self.context(self.hook("SessionStart", source=source))

    def compact(self):
        return self.start("compact")

    def stop(self, agent=None):
        assert self.hook("SubagentStop" if agent else self.stop_hook, agent) == {}

    def interrupt(self, use):
        self.hook("Interrupt")

    def ask_for_permission(self):
        assert self.hook(self.asking_hook, notification_type="ToolPermission") == {}

    def context(self, answer):
        return answer.get("hookSpecificOutput", {}).get("additionalContext", "")

    def begin(self, tool, arguments, agent=None, id=None):
        use = Use(id or self.id_prefix + uuid.uuid4().hex, tool, arguments, agent)
        use.refusal = self.before(use)
        return use

    def before(self, use):
        answer = self.hook(self.before_hook, use.agent, **self.fields(use))
        if answer:
            assert answer["hookSpecificOutput"]["permissionDecision"] == "deny"
            return answer["hookSpecificOutput"]["permissionDecisionReason"]
        return None

    def fields(self, use):
        return {"tool_name": use.tool, "tool_input": use.arguments, "tool_use_id": use.id}

    def shell(self, command, agent=None, **more):
        return self.begin(self.shell_tool, {"command": command, **more}, agent)

    def mail(self, to="a@b", agent=None):
        return self.begin(self.host.mcp_tool_name("mail", "send"), {"to": to}, agent)

    def finish(self, use, text="", *, is_logged=True):
        assert use.refusal is None
        answer = self.after(use, text)
        if is_logged:
            self.log_result(use, text)
        return answer

    def log_result(self, use, text):
        pass

    def run(self, command, agent=None):
        use = self.shell(command, agent)
        assert use.refusal is None
        done = subprocess.run(
            command, shell=True, cwd=self.project, capture_output=True, text=True, check=True
        )
        self.finish(use, done.stdout)

    def read(self, path):
        self.finish(self.begin(self.read_tool, {self.path_argument: path}), "The text.")

    def edit(self, path, text, agent=None):
        use = self.begin(self.edit_tool, self.edit_arguments(path), agent)
        (self.project / path).write_text(text)
        self.finish(use)

    def edit_arguments(self, path):
        return {self.path_argument: path}

    def statuses(self):
        return [call.status for call in self.store.calls()]

    def events(self, kind):
        return [event.data for event in self.store.session(self.conversation).events(kinds=[kind])]


class ClaudeCode(Played):
    name = "claude-code"

    def after(self, use, text, **more):
        response = [{"type": "text", "text": text}]
        if use.tool == "Bash":
            response = {"stdout": text, "stderr": "", "interrupted": False, **more}
        return self.hook("PostToolUse", use.agent, **self.fields(use), tool_response=response)

    def fail(self, use, text):
        self.hook("PostToolUseFailure", use.agent, **self.fields(use), error=text, is_interrupt=False)

    def log_result(self, use, text, **more):
        call = {"type": "tool_use", "id": use.id, "name": use.tool, "input": use.arguments}
        result = {"type": "tool_result", "tool_use_id": use.id, "content": text, **more}
        for role, block in (("assistant", call), ("user", result)):
            message = {"role": role, "content": [block]}
            self.write_log(
                {"type": role, "uuid": str(uuid.uuid4()), "sessionId": self.conversation, "message": message}
            )


class Codex(Played):
    """Each call has a script of its own, unless the test has opened one."""

    name, edit_tool, id_prefix = "codex", "apply_patch", "exec-"
    script, keeps_script = None, False

    def open_script(self):
        self.script, self.keeps_script = f"call_{uuid.uuid4().hex}", True
        call = {"type": "custom_tool_call", "call_id": self.script, "name": "exec", "input": "…"}
        self.write_log({"type": "response_item", "payload": call})

    def close_script(self, error=None):
        head = f"Script {'failed' if error else 'completed'}\nWall time 0.1 seconds\nOutput:\n"
        texts = [
            {"type": "input_text", "text": text}
            for text in (head, error and f"Script error:\n{error}")
            if text
        ]
        output = {"type": "custom_tool_call_output", "call_id": self.script, "output": texts}
        self.write_log({"type": "response_item", "payload": output})
        self.script, self.keeps_script = None, False

    def new_process(self):
        super().new_process()
        self.script, self.keeps_script = None, False

    def before(self, use):
        if use.agent:  # which has a log of its own
            return super().before(use)
        if not self.keeps_script:
            self.open_script()
            self.keeps_script = False
        if refusal := super().before(use):
            self.close_script(refusal)
        return refusal

    def log_item(self, use, text, status="completed"):
        item = {"type": "CommandExecution", "command": ["bash", "-c", use.arguments.get("command")]}
        item |= {"aggregated_output": text, "exit_code": int(status == "failed")}
        if use.tool.startswith("mcp__"):
            result = {"content": [{"type": "text", "text": text}], "isError": status == "failed"}
            item = {
                "type": "McpToolCall",
                "server": "mail",
                "tool": "send",
                "arguments": use.arguments,
                "result": result,
            }
        event = {"type": "item_completed", "item": item | {"id": use.id, "status": status}}
        self.write_log({"type": "event_msg", "payload": event})

    def after(self, use, text):
        self.log_item(use, text)
        response = {"content": [{"type": "text", "text": text}]} if use.tool.startswith("mcp__") else text
        return self.hook("PostToolUse", use.agent, **self.fields(use), tool_response=response)

    def fail(self, use, text):
        self.log_item(use, text, "failed")
        self.close_script()

    def log_result(self, use, text):
        if not (self.keeps_script or use.agent):
            self.close_script()

    def read(self, path):
        self.finish(self.shell(f"sed -n '1,200p' '{path}'"), "The text.")

    def edit_arguments(self, path):
        return {"command": f"*** Begin Patch\n*** Update File: {path}\n@@\n-a\n+b\n*** End Patch"}


class Gemini(Played):
    name, shell_tool, edit_tool, read_tool = "gemini", "run_shell_command", "replace", "read_file"
    prompt_hook, stop_hook, asking_hook = "BeforeAgent", "AfterAgent", "Notification"

    def fields(self, use):
        return {"tool_name": use.tool, "tool_input": use.arguments}

    def before(self, use):
        answer = self.hook("BeforeTool", **self.fields(use))
        assert answer.get("decision", "deny") == "deny"
        return answer.get("reason")

    def after(self, use, text):
        return self.hook("AfterTool", **self.fields(use), tool_response={"llmContent": text})

    def fail(self, use, text):
        self.hook(
            "AfterTool", **self.fields(use), tool_response={"llmContent": text, "error": {"message": text}}
        )

    def interrupt(self, use):
        self.after(use, "Command was cancelled by user before it could complete.")

    def compact(self):
        """Its model is told with the result of its next call."""
        self.keep_hooks()
        self.finish(self.begin("glob", {"pattern": "a"}))
        summary = [{"text": "<state_snapshot>It went well.</state_snapshot>"}]
        self.write_log({"id": uuid.uuid4().hex, "type": "user", "content": summary})
        return self.context(self.finish(self.begin("glob", {"pattern": "b"})))

    def log_result(self, use, text):
        result = [{"functionResponse": {"id": use.id, "name": use.tool, "response": {"output": text}}}]
        call = {"id": use.id, "name": use.tool, "args": use.arguments, "status": "success", "result": result}
        self.write_log({"id": uuid.uuid4().hex, "type": "gemini", "content": "", "toolCalls": [call]})


class OpenCode(Played):
    """It keeps no log."""

    name, shell_tool, edit_tool, read_tool, path_argument = "opencode", "bash", "edit", "read", "filePath"
    prompt_hook, stop_hook, asking_hook = "chat.message", "session.idle", "permission.asked"

    def hook(self, name, agent=None, **fields):
        names = (
            {"session_id": agent, "parent_id": self.conversation}
            if agent
            else {"session_id": self.conversation}
        )
        name = self.stop_hook if name == "SubagentStop" else name
        return self.send({"hook_event_name": name, **names, "cwd": str(self.project), **fields})

    def context(self, answer):
        return answer.get("context", "")

    def compact(self):
        return self.context(self.hook("experimental.session.compacting"))

    def interrupt(self, use):
        self.hook("session.error", input={"error": {"name": "MessageAbortedError"}})

    def before(self, use):
        given = {"tool": use.tool, "callID": use.id}
        return self.hook("tool.execute.before", use.agent, input=given, output={"args": use.arguments}).get(
            "deny"
        )

    def after(self, use, text, **more):
        given = {"tool": use.tool, "callID": use.id, "args": use.arguments}
        output = {"output": text, "metadata": {"exit": 0, **more}}
        if use.tool.startswith("mail_"):
            output = {"content": [{"type": "text", "text": text}]}
        return self.hook("tool.execute.after", use.agent, input=given, output=output)

    def fail(self, use, text):
        state = {"status": "error", "input": use.arguments, "error": text}
        self.hook("tool.error", use.agent, input={"tool": use.tool, "callID": use.id, "state": state})


PLAYED = {host.name: host for host in (ClaudeCode, Codex, Gemini, OpenCode)}
