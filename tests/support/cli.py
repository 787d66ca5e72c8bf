"""Run the real command line, in a process of its own."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

COUNTERFOIL = [sys.executable, "-m", "counterfoil"]


@dataclass
class Ran:
    status: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def json(self):
        return json.loads(self.stdout)


def _environment(store, env):
    # A command that is given no store must fail, not find the developer's own.
    return {**os.environ, "COUNTERFOIL_STORE": str(store or f"{os.devnull}/no-store"), **(env or {})}


def cli(*arguments, store=None, status=0, stdin=b"", env=None, cwd=None):
    """Run a command on `store` and check its exit status, unless `status` is None."""
    done = subprocess.run(
        [*COUNTERFOIL, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env=_environment(store, env),
        cwd=cwd,
    )
    ran = Ran(done.returncode, done.stdout, done.stderr.decode(errors="replace"))
    assert "Traceback (most recent call last)" not in ran.err, ran.err
    assert status in (None, ran.status), f"exit status {ran.status}\n{ran.err}\n{ran.stdout[-2000:]}"
    return ran


def on_terminal(*arguments, store=None, env=None):
    """Run a command on a pseudo-terminal. Return its exit status and all that the terminal received."""
    ours, theirs = pty.openpty()
    env = _environment(store, {"TERM": "xterm", "COLUMNS": "120", "NO_COLOR": "", **(env or {})})
    command = [*COUNTERFOIL, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, env=env) as child:
        os.close(theirs)
        received = b""
        with suppress(OSError):  # how Linux reports the end
            while data := os.read(ours, 65536):
                received += data
    os.close(ours)
    return child.returncode, received.decode(errors="replace")
