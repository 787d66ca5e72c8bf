"""What is the same for every host: its home, its project, and how it is run and killed."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.support import programs
from tests.support.hosts import install
from tests.support.hosts.model import Model
from tests.support.hosts.namespace import Namespace

COUNTERFOIL = Path(sys.executable).with_name("counterfoil")
# The owner's rules refuse the first command, ask about the second, and allow every other step.
DENIED, ASKED = "touch forbidden", "touch doubtful"

_PATIENCE_SECONDS = 120


class Host:
    name: str
    """As `counterfoil setup` knows it."""
    program: str
    executable: str
    """A pattern under node_modules. The packages' own scripts, which would link to it, are never run."""
    call_prefix = "call_"
    full_context = 990_000
    """A number of tokens at which the host compacts."""
    wait_for_agent = ()
    end_of_agent = ()

    def __init__(self, root):
        self.root = Path(root).resolve()
        self.home, self.project, self.bin = self.root / "home", self.root / "project", self.root / "bin"
        self.outbox = self.root / "outbox"
        for directory in (self.home, self.project, self.bin, self.root / "tmp"):
            directory.mkdir(0o700, parents=True)
        subprocess.run(["git", "init", "--quiet", "--template=", self.project], check=True, env={})
        self.namespace = Namespace()
        self._link_programs()
        self.model = Model(self.namespace.listener, self)
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "DO_NOT_TRACK": "1",
        }
        self.configure()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.model.shutdown()
        self.namespace.close()

    def run(
        self, *steps, prompt="Do the task.", resume=False, kill_when=None, kill_with=signal.SIGKILL, flags=()
    ):
        """Run one turn, headless, and return what the model saw.

        `resume` is True for the latest conversation, or the id of one. Once `kill_when()` is true, the host's
        process group gets `kill_with`. Otherwise the host must get through the script and exit with 0.
        """
        run, output = self.model.follow(steps), self.root / "output"
        with output.open("w") as file:
            words = [self.program, *self.arguments(prompt, resume, list(flags))]
            self.process = self.spawn(words, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        try:
            if kill_when:
                self.wait_until(lambda: self._has_ended() or kill_when())
                assert not self._has_ended(), f"{self.name} ended before it could be killed"
                os.killpg(self.process.pid, kill_with)
            self.wait_until(self._has_ended)
            if self.model.failure:
                raise self.model.failure
            run.status, run.output = self.process.returncode, output.read_text()
            assert kill_when or (run.status, self.model.steps_left) == (0, []), f"{self.name} stopped early"
        except BaseException as error:
            if self.process.poll() is None:
                os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait()
            error.add_note(f"Results: {run.results!r:.3000}\nIts output: {output.read_text()[-3000:]}")
            raise
        return run

    def counterfoil(self, *words, check=True):
        """Run the command in the project, as the owner of this home."""
        return self.execute("counterfoil", *words, check=check)

    def report(self, *words):
        return json.loads(self.counterfoil(*words, "--json").stdout)

    def listed(self, texts):
        """The statuses in `counterfoil calls`, oldest first, under the first text in each call's arguments.

        A call with none of the texts is under its own tool and arguments.
        """
        found = {}
        for call in self.report("calls")[::-1]:
            described = f"{call['tool']} {json.dumps(call['arguments'])}"
            text = next((text for text in texts if text in described), described)
            found.setdefault(text, []).append(call["status"])
        return found

    def statuses(self, text):
        return self.listed([text]).get(text, [])

    def write(self, files):
        """Save texts in the project, by their paths."""
        for path, text in files.items():
            (self.project / path).parent.mkdir(parents=True, exist_ok=True)
            (self.project / path).write_text(text)

    def set_up(self, *options):
        """All that an owner does: `counterfoil setup`, and the approvals that the host asks for."""
        done = self.counterfoil("setup", self.name, *options)
        self.approve()
        return done

    def add_mail(self, *, wrap=None):
        """Add the server of `steps.mail`. `wrap` lists the options, if any, of `counterfoil wrap`."""
        command = [sys.executable, "-IS", Path(__file__).with_name("mail.py"), self.outbox]
        if wrap is not None:
            command = [COUNTERFOIL, "wrap", *wrap, "--", *command]
        self.add_server("mail", command)

    @property
    def sent(self):
        """The address of each mail that went out."""
        return self.outbox.read_text().split() if self.outbox.exists() else []

    def record_hooks(self):
        """Add a hook of the owner's to every event. `hook_payloads` then has what it was given."""
        (self.root / "hooks.jsonl").touch()
        self.add_hook(
            f"{{ cat; echo; }} | flock {shlex.quote(str(self.root))} tee -a {self._payloads} >/dev/null"
        )

    @property
    def hook_payloads(self):
        lines = (self.root / "hooks.jsonl").read_text().split("\n")[:-1]  # the last may be half written
        return [json.loads(line) for line in lines if line]

    @property
    def _payloads(self):
        return shlex.quote(str(self.root / "hooks.jsonl"))

    def execute(self, *words, check=True):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.spawn(words, text=True, **pipes)
        done = subprocess.CompletedProcess(words, None, *process.communicate(timeout=_PATIENCE_SECONDS))
        done.returncode = process.returncode
        assert not (check and done.returncode), (
            f"{words} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        )
        return done

    def spawn(self, words, **options):
        command = self.namespace.command(words, self.project)
        environment = {**self.env, "PWD": str(self.project)}
        return subprocess.Popen(command, env=environment, start_new_session=True, **options)

    def wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"waited in vain, with {self.namespace.processes()}"
            time.sleep(0.02)

    def _has_ended(self):
        return self.process.poll() is not None

    def _link_programs(self):
        modules = install.packages()
        (self.bin / self.program).symlink_to(
            min(modules.glob(self.executable), key=lambda path: len(str(path)))
        )
        (self.bin / "node").symlink_to(programs.find("node"))
        (self.bin / "counterfoil").symlink_to(COUNTERFOIL)
        # opencode would try to download ripgrep.
        (self.bin / "rg").symlink_to(next(modules.glob("@openai/codex-*/vendor/*/*/rg")))

    # Each host's file has the rest.

    def configure(self):
        """Point the host at the model, turn off all that would call home, and write the owner's rules."""
        raise NotImplementedError

    def arguments(self, prompt, resume, flags):
        raise NotImplementedError

    def add_server(self, name, command, *, timeout_seconds=None):
        """Add an MCP server as the owner would, and allow its tools."""
        raise NotImplementedError

    def add_hook(self, command):
        """Have a shell command run at every event."""
        raise NotImplementedError

    def approve(self):
        """Give the approvals that the host wants for Counterfoil's hooks and tools."""
        raise NotImplementedError

    def logs(self):
        """The files in which the host keeps its conversations."""
        raise NotImplementedError

    def tool_for(self, step):
        raise NotImplementedError

    def api(self, path, body, answer):
        """What `answer(request)` replies, in the provider's format: a list of events, or one object."""
        raise NotImplementedError

    def summary(self, text):
        return text


def merge_into(path, settings):
    """Add to a JSON file: objects are merged, and lists are extended."""
    path.parent.mkdir(parents=True, exist_ok=True)
    present = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(_merged(present, settings), indent=2) + "\n")


def _merged(old, new):
    if isinstance(old, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return old + [each for each in new if each not in old] if isinstance(old, list) else new


def text_of(content):
    """Of a text, or of a list of blocks."""
    if isinstance(content, list):
        return "\n".join(block["text"] if "text" in block else json.dumps(block) for block in content)
    return content or ""
