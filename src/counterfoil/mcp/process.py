"""The wrapped server's process, tied to the gateway's life.

A process that is killed runs no clean-up, so a watchdog does it: a shell that waits for the end of a pipe
whose other end only the gateway holds. It leads the process group in which the server starts, so there is no
moment at which the server runs unwatched, and the group's id cannot pass to a stranger. It also holds the
server's input open until reaper.py has seen who descends from the server.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from counterfoil.errors import CounterfoilError
from counterfoil.mcp.pipes import READ_BYTES, QueueingWriter

_WATCHDOG = 'trap "" HUP INT TERM; read _; "$@" $$ & exec >&-; wait; kill -s KILL 0'


def check_command(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        raise _cannot_start(command, "there is no such program")


def _cannot_start(command: Sequence[str], cause: str | None) -> CounterfoilError:
    return CounterfoilError(
        "bad_command",
        f"Cannot start {command[0]!r}: {cause}. Check the command after `--`. "
        "A host may have a shorter PATH than your shell, so try its full path.",
    )


def _environment() -> dict[str, str]:
    """Without a store's URL. It may hold a password, and a tool could show that to the model."""
    given = dict(os.environ)
    with suppress(OSError):  # where no locale is set, as under most hosts, Python has set this for itself
        at_start = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        given.pop("LC_CTYPE", None)
        given.update(entry.partition("=")[::2] for entry in at_start if entry.startswith("LC_CTYPE="))
    return {
        name: value
        for name, value in given.items()
        if not (name.startswith("COUNTERFOIL_") and "://" in value)
    }


class ServerProcess:
    """It inherits the environment, the working directory and standard error."""

    def __init__(self, command: Sequence[str]) -> None:
        server_reads, gateway_writes = os.pipe()
        self.output, server_writes = os.pipe()
        if sys.platform == "linux":
            with suppress(OSError):  # a large reply then crosses in a few steps
                fcntl.fcntl(self.output, fcntl.F_SETPIPE_SZ, READ_BYTES)
        self.input = QueueingWriter(gateway_writes)
        reaper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))]
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "watchdog", *reaper],
            stdin=subprocess.PIPE,
            stdout=gateway_writes,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self._server = subprocess.Popen(
                command,
                stdin=server_reads,
                stdout=server_writes,
                env=_environment(),
                process_group=self._watchdog.pid,
            )
        except OSError as error:
            self.stop()
            os.close(self.output)
            raise _cannot_start(command, error.strerror) from error
        finally:
            os.close(server_reads)
            os.close(server_writes)

    def wait(self) -> int:
        """The server's exit status, as a shell would give it."""
        status = self._server.wait()
        return status if status >= 0 else 128 - status

    def stop(self) -> None:
        """Returns once the server and all that it started have ended."""
        self.input.close()
        if self._watchdog.returncode is None:
            self._watchdog.communicate()
