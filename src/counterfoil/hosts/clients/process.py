"""The process that started this server."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import NamedTuple, Self

_LAUNCHERS = re.compile(r"(ba|da|z)?sh|env|uvx?|pipx|timeout|nice|counterfoil")
# Where a host keeps its logs and settings. Codex passes none of these on.
_PLACES = re.compile(r"HOME|\w+_(HOME|DIR|DB|CONFIG)")


class HostProcess(NamedTuple):
    pid: int
    arguments: list[str]
    directory: str
    environment: dict[str, str]

    @classmethod
    def find(cls) -> Self:
        """The nearest ancestor that is no mere launcher. If it cannot be seen, this process stands in."""
        from counterfoil.system import process_table

        for pid in process_table.ancestors():
            arguments, directory, environment = process_table.launch_of(pid)
            programs = [PurePath(word).name for word in arguments[:3]]
            is_python = bool(programs) and programs[0].lower().startswith("python")
            if programs and not any(map(_LAUNCHERS.fullmatch, programs if is_python else programs[:1])):
                places = {name: value for name, value in environment.items() if _PLACES.fullmatch(name)}
                return cls(pid, arguments, directory or own_directory(), places | dict(os.environ))
        return cls(os.getppid(), [], own_directory(), dict(os.environ))

    def place(self, variable: str, under_home: str = "") -> Path:
        return Path(self.environment.get(variable) or Path(self.environment.get("HOME", "/"), under_home))

    def has_flag(self, *flags: str) -> bool:
        return any(word.partition("=")[0] in flags for word in self.arguments)

    def values_of(self, *flags: str) -> list[str]:
        """All the words that follow any of these, up to the next flag."""
        values, is_inside = [], False
        for word in self.arguments:
            if word.startswith("-"):
                flag, has_value, word = word.partition("=")
                is_inside = flag in flags
                values += [word] if has_value and is_inside else []
            elif is_inside:
                values.append(word)
        return values


def own_directory() -> str:
    try:
        return str(Path.cwd())
    except OSError:  # it has been removed
        return os.environ.get("PWD", "/")


@contextmanager
def unless_unreadable() -> Iterator[None]:
    """Around a look at a host's files, which change with every release. No call may fail for it."""
    try:
        yield
    except Exception:
        logging.getLogger("counterfoil").warning("The host's files could not be read.", exc_info=True)
