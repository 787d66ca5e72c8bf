"""A worker's other half: a coding agent, whose hooks it answers and whose commands are watched.

A kill takes the host and whatever answers its hooks together. Its project and its log are out of the
faults' reach, since their durability is the host's affair.
"""

import os
from concurrent.futures import Executor, Future
from contextlib import suppress
from types import SimpleNamespace

import counterfoil
from counterfoil.hosts.hooks.core import Hooks
from tests.support.played import ClaudeCode

COMMANDS = 100  # more than an episode has time for


def prepare(home):
    (home / "project").mkdir(parents=True)
    for n in range(COMMANDS):
        (home / "project" / f"old-{n}").write_text(f"file {n}\n")


def conversation_of(worker):
    return f"conversation-{worker}"


class _AtOnce(Executor):
    """The model of the disk follows one thread."""

    def submit(self, work, *arguments):
        done = Future()
        done.set_result(work(*arguments))
        return done


class CodingAgent(ClaudeCode):
    def __init__(self, store, home, name, commands_done, note):
        super().__init__(store, home)
        self.worker, self.commands_done, self.note = name, commands_done, note
        self.conversation, self.has_started = conversation_of(name), False
        self.resident = Hooks(store)
        self.resident._lookers = self.resident._worker = _AtOnce()
        self.resident._is_awaited.set()  # so that it does not wait for the log to be written

    def new_process(self):
        self.process = SimpleNamespace(pid=os.getpid())

    def turn(self, unique):
        """The model wants a file deleted, and checks whether that is done only if it is refused."""
        if not self.has_started:
            self.start("resume")
            self.has_started = True
        message = {"role": "user", "content": unique}
        self.write_log({"type": "user", "uuid": unique, "sessionId": self.conversation, "message": message})
        self.note("prompted", self.worker, unique)
        self.prompt()
        file = self.project / f"old-{self.commands_done}"
        ran_as = self._delete(file)
        self.commands_done += 1
        self.note("commanded", self.worker, ran_as)
        self.stop()

    def _delete(self, file):
        """The id of the call that did it, unless that was in an earlier life."""
        command = f"rm {self.worker}/{file.name}"
        was_refused = self._was_refused(command)
        while file.exists() or not was_refused:
            use = self.shell(command)
            if use.refusal is None:
                self._run(use, file)
                return use.id
            self.log_result(use, use.refusal, is_error=True)
            was_refused = True
        return None

    def _was_refused(self, command):
        """A refusal counts as heard once it is recorded, as the guarantees say."""
        return bool(self.store.calls(status="denied", where={"command": command}))

    def _run(self, use, file):
        file.unlink(missing_ok=True)
        self.note("effect", use.arguments["command"])
        with suppress(counterfoil.CounterfoilError):  # a hook fails open
            self.after(use, "")
        self.log_result(use, "")
