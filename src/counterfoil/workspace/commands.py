"""Running a check's command so that nothing of it outlives its time limit, or this process."""

import os
import selectors
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass

from counterfoil.limits import MIB

_KEPT_BYTES = 64 * MIB
_POLL_SECONDS = 0.05

# The watcher reads a pipe that only we hold. When we die it gets end of file, and ends the whole group.
_WATCHED = 'exec 3<&0 </dev/null; (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec /bin/sh -c "$1" 3<&-'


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
        process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, "sh", command],
            cwd=directory,
            env={name: value for name, value in os.environ.items() if not _may_hold_password(name, value)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        return Ended(127, f"The command could not be started: {error}".encode(errors="replace"))
    with process:
        try:
            exit_code = _follow(process, output, time.monotonic() + seconds)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    return Ended(exit_code, output.whole())


def _may_hold_password(name: str, value: str) -> bool:
    """What a check prints goes to the model."""
    return name.startswith("COUNTERFOIL_") and "://" in value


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
