"""What every scene of the demo works with."""

import itertools
import json
import os
import subprocess
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from counterfoil import CounterfoilError, Store
from counterfoil.cli._output import say

_AGENT = """
import importlib, json, sys, counterfoil
module, function, location, session, *arguments = json.loads(sys.stdin.readline())
with counterfoil.open(location) as store:
    print(json.dumps(getattr(importlib.import_module(module), function)(store.session(session), *arguments)))
"""
_READY = "kill me now"


@dataclass
class Stage:
    store: Store
    location: str
    directory: Path  # for the scenes' files, which are kept with the store
    sessions: list[str] = field(default_factory=list)

    def new_session(self, name: str) -> str:
        """A name that is not in use, so that the demo can be played again on one store."""
        taken = {session.name for session in self.store.sessions()}
        names = itertools.chain([f"demo-{name}"], (f"demo-{name}-{n}" for n in itertools.count(2)))
        self.sessions.append(next(name for name in names if name not in taken))
        return self.sessions[-1]

    def agent(self, function: Callable[..., Any], session: str, *arguments: str) -> Any:
        """Return `function(session, *arguments)`, run in a new process, or kill it at `await_kill`."""
        task = [function.__module__, function.__name__, self.location, session, *arguments]
        pipe = subprocess.PIPE
        env = {name: value for name, value in os.environ.items() if name != "COUNTERFOIL_ARTIFACTS"}
        with subprocess.Popen(
            [sys.executable, "-P", "-c", _AGENT], stdin=pipe, stdout=pipe, text=True, env=env
        ) as agent:
            assert agent.stdin and agent.stdout
            print(json.dumps(task), file=agent.stdin, flush=True)
            answer = agent.stdout.readline().strip()
            if answer == _READY:
                agent.kill()
                say(f"   $ kill -9 {agent.pid}", style="red")
                return None
        if agent.returncode:
            raise CounterfoilError("demo_failed", f"The demo's agent ended with status {agent.returncode}.")
        return json.loads(answer)

    def tell(self, text: str) -> None:
        say(textwrap.fill(text, 96, initial_indent="   ", subsequent_indent="   "))

    def quote(self, text: str) -> None:
        for line in text.splitlines():
            say(textwrap.fill(line, 96, initial_indent="   | ", subsequent_indent="   |   "), style="cyan")

    def confirm(self, holds: bool, claim: str) -> None:
        """The demo says nothing that it has not checked."""
        if not holds:
            raise CounterfoilError("demo_failed", f"The demo expected this, and it did not hold: {claim}")
        say(f"   ok: {claim}", style="green")


def await_kill() -> None:
    """In an agent: stop here, to be killed. If the demo itself has gone, so does the agent."""
    print(_READY, flush=True)
    sys.stdin.read()
    sys.exit(1)
