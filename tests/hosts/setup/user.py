"""A user with a home of their own, and a PATH that reaches no agent of this machine."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress

import counterfoil
from counterfoil.hosts.resident.home import Home
from tests.support.cli import COUNTERFOIL, Ran

HOSTS = ("claude-code", "codex", "gemini", "opencode")


class User:
    def __init__(self, root, home="home"):
        self.home, self.project, self.bin = root / home, root / "project", root / "bin"
        for directory in (self.home, self.project, self.bin):
            directory.mkdir(parents=True)
        self.env = {"HOME": str(self.home), "PATH": str(self.bin), "LANG": "C.UTF-8"}
        self.ours = Home(self.home / ".counterfoil")
        self.store = self.home / ".local/state/counterfoil"
        self.program = COUNTERFOIL

    def run(self, *words, status=0, cwd=None):
        done = subprocess.run(
            [*self.program, *map(str, words)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=self.env,
            cwd=cwd or self.project,
        )
        ran = Ran(done.returncode, done.stdout, done.stderr.decode())
        assert "Traceback" not in ran.err, ran.err
        assert status in (None, ran.status), f"exit status {ran.status}\n{ran.out}{ran.err}"
        return ran

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def files(self):
        """All that is in the home and the project, but for the store."""
        found = {}
        for path in (*self.home.rglob("*"), *self.project.rglob("*")):
            if not path.is_relative_to(self.home / ".local"):
                content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
                found[path] = (content, path.lstat().st_mode)
        return found

    def start_hook(self, payload, *, settings=None, env=None, cwd=None):
        """Gemini CLI's hook, by the text in its settings."""
        settings = json.loads((settings or self.home / ".gemini/settings.json").read_text())
        command = settings["hooks"]["BeforeTool"][-1]["hooks"][0]["command"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = self.env | (env or {})
        hook = subprocess.Popen(["/bin/sh", "-c", command], env=environment, cwd=cwd or self.project, **pipes)
        with suppress(BrokenPipeError), hook.stdin:
            hook.stdin.write(payload if isinstance(payload, bytes) else json.dumps(payload).encode())
        hook.stdin = None
        return hook

    def hook(self, payload, **how):
        return answer_of(self.start_hook(payload, **how))

    def event(self, name, command="true", *, session="one", cwd=None):
        event = {"hook_event_name": name, "session_id": session, "cwd": str(cwd or self.project)}
        event |= {"tool_name": "run_shell_command", "tool_input": {"command": command}}
        return event | (
            {"tool_response": {"llmContent": f"Output: {command}"}} if name == "AfterTool" else {}
        )

    def call(self, command, *, session="one", **how):
        """Both hooks of a command that nothing is said about."""
        for name in ("BeforeTool", "AfterTool"):
            assert self.hook(self.event(name, command, session=session, cwd=how.get("cwd")), **how) == {}

    def list_tools(self):
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).encode() + b"\n"
        command = [self.ours.launcher, "mcp", "gemini"]
        return subprocess.check_output(command, input=request, env=self.env, cwd=self.project)

    def recorded(self, store=None):
        """The commands, oldest first."""
        with counterfoil.open(store or self.store) as opened:
            return [call.arguments["command"] for call in opened.calls()]

    def doctor(self, host="gemini", *, status):
        health = self.run("doctor", "--json", status=status).json
        return health | next(each for each in health["hosts"] if each["host"] == host)

    def end_resident(self):
        if pid := self.ours.resident_pid():
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: not self.ours.resident_pid())


def answer_of(hook):
    """A hook always exits with 0, and prints nothing but JSON."""
    out, err = hook.communicate()
    assert (hook.returncode, err) == (0, b"")
    return json.loads(out or "{}")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
