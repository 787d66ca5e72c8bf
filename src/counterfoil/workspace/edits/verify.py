"""Checks that run after an edit. Whatever becomes of one, the edit stands.

Nothing of a check's command outlives its time limit, or this process.
"""

import os
import selectors
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.limits import MIB
from counterfoil.outcomes import action
from counterfoil.system.groups import kill_shell, start_shell
from counterfoil.system.processes import without_store_urls
from counterfoil.values import strict_json
from counterfoil.workspace.edit_log import CommittedEdit, EditLog
from counterfoil.workspace.edits.commit import POLL_SECONDS
from counterfoil.workspace.events import Checked, CheckStatus
from counterfoil.workspace.mounts.table import MountTable
from counterfoil.workspace.replies import Refusal, Reply, listed

_ENDING_BYTES = 1_500

_KEPT_BYTES = 64 * MIB
_POLL_SECONDS = 0.05


def check_commands(table: MountTable, commands: Mapping[str, str], allow_commands: bool) -> str:
    """Refuse checks that could not run, and return the directory in which they do."""
    if not isinstance(commands, Mapping) or not all(
        isinstance(text, str) and text.strip() for check in commands.items() for text in check
    ):
        raise CounterfoilError(
            "bad_check", 'Each check has a name and a command, like {"tests": "pytest -q"}.'
        )
    directory = next((location for location in table.locations.values() if location.startswith("/")), "")
    if (commands or allow_commands) and not directory:
        raise CounterfoilError(
            "bad_check", "Checks run in a local directory, and none is mounted. Mount one."
        )
    return directory


@dataclass(frozen=True)
class Checks:
    ledger: Ledger
    journal: Journal
    commands: Mapping[str, str]
    allow_commands: bool
    directory: str

    def admit(self, check: str | None) -> None:
        if check and check not in self.commands and not self.allow_commands:
            advice = f"Choose from {listed(self.commands)}" if self.commands else "The owner has set up none"
            message = (
                f"There is no check {check[:80]!a}. Nothing was written or run. "
                f"{advice}, or leave out `verify`."
            )
            raise Refusal("denied", "unknown_check", message)

    def run(self, receipt: CommittedEdit, check: str) -> None:
        limits = self.ledger.limits
        command = self.commands.get(check, check)
        ended = run(command, self.directory, seconds=limits.check_seconds, most_bytes=limits.artifact_bytes)
        status: CheckStatus = (
            "timed_out" if ended.exit_code is None else "failed" if ended.exit_code else "passed"
        )
        about: dict[str, Any] = {"kind": "check", "label": check, "session": self.journal.name}
        with self.ledger.catalog.draft(ended.output, **about) as draft, self.journal.write() as writer:
            draft.publish(writer.tx)
            checked = Checked(
                receipt=receipt.id,
                check=check,
                status=status,
                exit_code=ended.exit_code,
                handle=draft.handle,
                ending=_ending(ended.output),
            )
            writer.append(checked)

    def rerun(self, id: str, check: str | None) -> Reply:
        with self.journal.folded(EditLog) as history:
            receipt = history.edit(id)
            own = receipt.intent.check or next(reversed(receipt.checks), None)
            if receipt.position < history.restored_at and own not in self.commands:
                own = None  # a command from a snapshot is not trusted
        check = check or own
        if check is None and len(self.commands) == 1:
            [check] = self.commands
        if check is None:
            advice = f"Name one in `verify`: {listed(self.commands)}" if self.commands else "None is set up"
            raise Refusal("invalid_input", "no_check", f"{id} has no check that can be run again. {advice}.")
        self.admit(check)
        self.run(receipt, check)
        text = f"Checked the files as they are now, for {id}. Nothing was edited."
        return self.reply(receipt, text, asked=check, applied=False)

    def wait_for(self, receipt: CommittedEdit) -> None:
        """Wait until the check that the edit's first caller is running has ended, or its process has."""
        while receipt.intent.check:
            with self.ledger.db.read() as tx:
                if not self.ledger.db.owners.lives(tx, receipt.intent.owner):
                    return
            time.sleep(POLL_SECONDS * 5)

    def reply(self, receipt: CommittedEdit, text: str, *, asked: str | None = None, **data: Any) -> Reply:
        """The reply for an edit that stands, with what is known of the check `asked` for, or else its own."""
        data["receipt"] = receipt.id
        with self.journal.folded(EditLog) as history:
            checks = (history.find("id", receipt.id) or receipt).checks
            check = asked or receipt.intent.check
            checked = checks.get(check or "")
        if not check:
            return Reply("completed", None, text, data=data)
        status: str
        if checked:
            status, how = checked.status, self._described(checked)
            data["handle"] = checked.handle
            data["verification"] = {
                "check": check,
                "status": status,
                "exit_code": checked.exit_code,
                "handle": checked.handle,
            }
        else:
            status = "interrupted" if check == receipt.intent.check else "not_run"
            how = "was interrupted." if status == "interrupted" else "was not run."
            data["verification"] = {"check": check, "status": status}
        text += f"\nThe check {check[:200]!r} {how}"
        if status == "passed":
            return Reply("completed", None, text, data=data)
        again = {"receipt": receipt.id} | ({} if check == receipt.intent.check else {"verify": check})
        call = ", ".join(f"{name}={strict_json(value)}" for name, value in again.items())
        text += f"\nThe edit was applied: do not send it again. verify_edit({call}) runs the check again."
        return Reply(
            "completed_with_issues", f"check_{status}", text, False, action("verify_edit", **again), data=data
        )

    def _described(self, checked: Checked) -> str:
        stored = f'recall(handle="{checked.handle}") reads all its output'
        if checked.status == "passed":
            return f"passed. {stored}."
        how = f"failed with exit code {checked.exit_code}"
        if checked.exit_code is None:
            how = "timed out and was ended"
        elif checked.exit_code < 0:
            how = f"was ended by signal {-checked.exit_code}"
        return (
            f"{how}. {stored}, which ends:\n{checked.ending}" if checked.ending else f"{how}, with no output."
        )


def _ending(output: bytes) -> str:
    end = output[-_ENDING_BYTES:].decode(errors="replace").rstrip()
    return end if len(output) <= _ENDING_BYTES else "…" + end


@dataclass(frozen=True)
class Ended:
    """`exit_code` is None after a timeout, and negative after a signal."""

    exit_code: int | None
    output: bytes


class _Output:
    """All that was printed or, of an endless stream, its start and its end."""

    def __init__(self, most_bytes: int) -> None:
        self._half = most_bytes // 2
        self._start, self._end, self._dropped_bytes = bytearray(), bytearray(), 0

    def add(self, data: bytes) -> None:
        room = self._half - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        if (excess := len(self._end) - self._half) > 0:
            del self._end[:excess]
            self._dropped_bytes += excess

    def whole(self) -> bytes:
        gap = f"\n[{self._dropped_bytes:,} bytes of output were not kept]\n" if self._dropped_bytes else ""
        return b"".join([self._start, gap.encode(), self._end])


def run(command: str, directory: str, *, seconds: float, most_bytes: int) -> Ended:
    output = _Output(min(_KEPT_BYTES, most_bytes // 2))
    try:
        process = start_shell(command, directory, without_store_urls(os.environ))
    except (OSError, ValueError) as error:
        return Ended(127, f"The command could not be started: {error}".encode(errors="replace"))
    with process:
        try:
            exit_code = _follow(process, output, time.monotonic() + seconds)
        finally:
            kill_shell(process)
    return Ended(exit_code, output.whole())


def _follow(process: subprocess.Popen[bytes], output: _Output, deadline: float) -> int | None:
    """Collect output until the command ends. A child that it leaves behind may keep the pipe open."""
    assert process.stdout
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while (left := deadline - time.monotonic()) > 0:
            exit_code = process.poll()
            is_ready = selector.select(min(left, _POLL_SECONDS) if exit_code is None else 0)
            data = os.read(process.stdout.fileno(), MIB) if is_ready else b""
            output.add(data)
            if exit_code is not None:
                return exit_code
            if is_ready and not data:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(left)
    return None
