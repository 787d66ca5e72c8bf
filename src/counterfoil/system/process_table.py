"""Other processes of this machine: who they are, whether they live, and what they run."""

import hashlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

import psutil

from counterfoil.system.processes import this_machine

_QUOTING = str.maketrans("", "", "'\"\\")
_BETWEEN_WORDS = re.compile(r"[\s;&|(){}]+")
_REDIRECTION = re.compile(r"\d*[<>]+&?\s*\S+")
_RUNS_ITS_ARGUMENT = re.compile(r"-[a-z]*c")
_CLOCK_SLACK_SECONDS = 2  # the time of the boot, from which a process's is counted, is in whole seconds


class Here(NamedTuple):
    machine: str
    boot: str  # the same for processes that can see each other's ids


@cache
def here() -> Here:
    return Here(hashlib.sha256(os.fsencode(os.uname().nodename)).hexdigest()[:8], (this_machine() or "")[:8])


def started(pid: int) -> int | None:
    """A number that tells a living process from every other that has had its id. None if it has ended."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Linux counts from the boot, so its dates move whenever the clock is set.
        return round(100 * (process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)))
    except (psutil.Error, ValueError):
        return None


def ancestors() -> list[int]:
    """Of this process, nearest first."""
    return [process.pid for process in psutil.Process().parents()]


def launch_of(pid: int) -> tuple[list[str], str, dict[str, str]]:
    """Its arguments, directory and environment, each empty if it cannot be seen."""
    with suppress(psutil.Error):
        seen = psutil.Process(pid).as_dict(["cmdline", "cwd", "environ"])
        return seen["cmdline"] or [], seen["cwd"] or "", seen["environ"] or {}
    return [], "", {}


def running_command(command: str, since: float) -> int | None:
    """The id of a process that was started, no earlier than `since`, to run this shell command.

    A host starts each command as the leader of a new session, which is why it outlives the host. That
    process is a shell with the command in its arguments, or the last program of the command in its place.
    """
    words, last = _words([command]), _words([_REDIRECTION.sub(" ", command)])
    for pid, arguments, has_terminal in _detached_since(since) if words else ():
        if any(_RUNS_ITS_ARGUMENT.fullmatch(each) for each in arguments[1:3]) and words in _words(arguments):
            return pid
        programs = (arguments[at:] for at in (0, 1))  # a script comes after its interpreter
        if not has_terminal and any(_ends_with(last, program) for program in programs if program):
            return pid
    return None


def _detached_since(since: float) -> Iterator[tuple[int, list[str], bool]]:
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if os.getsid(pid) != pid:
                continue
            process = psutil.Process(pid)
            is_recent = process.create_time() >= since - _CLOCK_SLACK_SECONDS
            if is_recent and process.uids().real == os.getuid():
                yield pid, process.cmdline(), bool(process.terminal())


def _words(parts: Sequence[str]) -> str:
    """Without the quoting that a host adds, and with a space on both sides of each."""
    words = _BETWEEN_WORDS.sub(" ", " ".join(parts).translate(_QUOTING)).strip()
    return words and f" {words} "


def _ends_with(command: str, program: Sequence[str]) -> bool:
    words = _words([PurePath(program[0]).name, *program[1:]])
    return bool(words) and command.endswith((words, f"/{words[1:]}"))
