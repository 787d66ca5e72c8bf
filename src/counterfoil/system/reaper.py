"""Ends a server and its descendants in MCP's order: end of input, SIGTERM, SIGKILL.

The watchdog runs this file as a script, in the server's process group and with the server's input as its
standard output. It imports nothing of Counterfoil's.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_GRACE_SECONDS = 1.0


def living_processes() -> Iterator[tuple[int, int, int]]:
    """The id, parent and group of each."""
    if not Path("/proc/self/stat").exists():
        yield from living_processes_by_ps()
        return
    for entry in Path("/proc").iterdir():
        if entry.name.isdigit():
            with suppress(OSError, ValueError):  # it ended meanwhile
                state, parent, group = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:3]
                if state != b"Z":
                    yield int(entry.name), int(parent), int(group)


def living_processes_by_ps() -> Iterator[tuple[int, int, int]]:
    command = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "state="]
    for line in subprocess.run(command, capture_output=True, check=True).stdout.splitlines():
        process, parent, group, state = line.split()
        if not state.startswith(b"Z"):
            yield int(process), int(parent), int(group)


def survivors(known: set[int]) -> set[int]:
    """Those of `known` that live, the rest of the group, and their descendants in whatever group."""
    ours, watchdog = os.getpid(), os.getpgrp()
    others = [row for row in living_processes() if row[0] not in (ours, watchdog) and row[1] != ours]
    found = {process for process, _, group in others if group == watchdog or process in known}
    while more := {process for process, parent, group in others if parent in found or group in found} - found:
        found |= more
    return found


def outlast_grace(doomed: set[int]) -> set[int]:
    deadline, pause_seconds = time.monotonic() + _GRACE_SECONDS, 0.005
    while doomed and time.monotonic() < deadline:
        time.sleep(pause_seconds)
        pause_seconds = min(2 * pause_seconds, 0.1)
        doomed = survivors(doomed)
    return doomed


def main() -> None:
    doomed = survivors(set())
    os.dup2(2, 1)  # lets go of the server's input
    for ending in (signal.SIGTERM, signal.SIGKILL):
        doomed = outlast_grace(doomed)
        for process in doomed:
            with suppress(OSError):
                os.kill(process, ending)
    outlast_grace(doomed)


if __name__ == "__main__":
    if sys.argv[1:] != [str(os.getpgrp())]:  # run by hand, it would end the rest of its shell's job
        sys.exit("Only the watchdog of `counterfoil wrap` runs this.")
    main()
