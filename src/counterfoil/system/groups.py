"""Process groups that do not outlive this process.

A process that is killed runs no clean-up, so a watchdog does it: a shell that waits for the end of a pipe
whose other end only we hold.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_REAPING = 'trap "" HUP INT TERM; read _; "$@" $$ & exec >&-; wait; kill -s KILL 0'
_KILLING = 'exec 3<&0 </dev/null; (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec /bin/sh -c "$1" 3<&-'


class ServerGroup:
    """A group that is ended gently, by reaper.py.

    The watchdog leads it, so there is no moment at which a server runs unwatched, and the group's id cannot
    pass to a stranger. It holds `server_input` open until the reaper has seen who descends from the server.
    """

    def __init__(self, server_input: int) -> None:
        reaper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))]
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _REAPING, "watchdog", *reaper],
            stdin=subprocess.PIPE,
            stdout=server_input,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start(
        self, command: Sequence[str], stdin: int, stdout: int, env: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command, stdin=stdin, stdout=stdout, env=env, process_group=self._watchdog.pid
        )

    def end(self) -> None:
        """Returns once the server and all that it started have ended."""
        if self._watchdog.returncode is None:
            self._watchdog.communicate()


def start_shell(command: str, directory: str, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Run a command line in a group of its own, with no input and with both outputs in `stdout`."""
    return subprocess.Popen(
        ["/bin/sh", "-c", _KILLING, "sh", command],
        cwd=directory,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def kill_shell(shell: subprocess.Popen[bytes]) -> None:
    """With all that is left in its group."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(shell.pid, signal.SIGKILL)
