"""The signals that ask a process to end, and the exit statuses that a shell reports for them."""

import signal
from collections.abc import Callable

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
INTERRUPTED, BROKEN_PIPE = 128 + signal.SIGINT, 128 + signal.SIGPIPE


def shell_status(exit_code: int) -> int:
    """`exit_code` is as `subprocess` gives it: negative after a signal."""
    return exit_code if exit_code >= 0 else 128 - exit_code


def on_ending(end: Callable[[int], object]) -> None:
    """Call `end` with the exit status that the signal would have caused."""
    for number in ENDINGS:
        signal.signal(number, lambda number, _: end(shell_status(-number)))


def endings_unless_nohup() -> list[signal.Signals]:
    is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in ENDINGS if not (is_nohup and number == signal.SIGHUP)]
