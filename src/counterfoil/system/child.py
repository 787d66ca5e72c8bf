"""A command that runs as if the shell had started it, while its output is read."""

import os
import select
import signal
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, Self

from counterfoil.system.signals import shell_status

_READ_BYTES = 128 * 1024
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Child:
    """Signals to this process go to the command, so that what it printed is still kept when it is stopped."""

    def __init__(self, command: list[str]) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._signals: list[int] = []
        # A signal that was ignored, as under nohup, stays ignored for both processes.
        heeded = [number for number in _PASSED_ON if signal.getsignal(number) is not signal.SIG_IGN]
        self._handlers = {number: signal.signal(number, self._pass_on) for number in heeded}
        self._output, written = os.pipe()
        try:
            process = subprocess.Popen(command, stdout=written, stderr=written, close_fds=False)
        except OSError:
            self.__exit__()
            raise
        finally:
            os.close(written)
        early, self._process = list(self._signals), process
        for number in early:
            process.send_signal(number)

    def _pass_on(self, number: int, _: FrameType | None) -> None:
        self._signals.append(number)
        if self._process and not (number in _FROM_THE_KEYBOARD and _is_in_foreground()):
            self._process.send_signal(number)

    def output(self) -> Iterator[bytes]:
        """Standard output and standard error, in the order in which they were written."""
        assert self._process
        while True:
            # What the command left running may hold the pipe open. After a signal, that is not waited for.
            is_last = bool(self._signals) and self._process.poll() is not None
            if select.select([self._output], [], [], 0 if is_last else 0.2)[0]:
                if not (data := os.read(self._output, _READ_BYTES)):
                    return
                yield data
            if is_last:
                return

    def wait(self) -> int:
        """The exit status as a shell reports it."""
        assert self._process
        return shell_status(self._process.wait())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        os.close(self._output)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    """If so, the terminal has sent the command its own copy of a signal from the keyboard."""
    with suppress(OSError), Path(os.ctermid()).open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
