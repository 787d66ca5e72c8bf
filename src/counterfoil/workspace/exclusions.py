"""The projects that the owner has told `setup` never to record. Hooks, `sync` and watching all keep to it."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from counterfoil.errors import CounterfoilError
from counterfoil.system.projects import project_of
from counterfoil.values import digest
from counterfoil.workspace.watch import git

MARK = "excluded"


def _in_home(name: str) -> Path:
    return Path(os.path.expanduser("~/.counterfoil"), name)  # noqa: PTH111 (never raises)


def excluded() -> list[str]:
    """A list that cannot be read is refused, since to go on would record what the owner has excluded."""
    path = _in_home("setups.json")
    if not os.access(path.parent.parent, os.X_OK):  # another user's home, as under sudo
        return []
    try:
        return list(map(os.fspath, json.loads(path.read_bytes()).get("excluded", ())))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise CounterfoilError(
            "bad_setup",
            f"{path}, which lists the excluded projects, cannot be read ({error}). Nothing was recorded. "
            "Mend it, or delete it and run `counterfoil setup` with the same --exclude as before.",
        ) from error


def is_within(directory: str | os.PathLike[str], projects: Sequence[str]) -> bool:
    """Under either of its names, if it is reached through a link, or in a worktree of a repository there."""
    if not projects:
        return False
    names = [Path(os.path.realpath(each)) for each in (directory, git.directories(project_of(directory))[1])]
    return any(
        Path(directory).is_relative_to(project) or name.is_relative_to(os.path.realpath(project))
        for project in projects
        for name in names
    )


def mark_of(conversation: object) -> str:
    """The file by which the hooks remember that a conversation has worked in such a project."""
    return f"{MARK}.{digest(conversation).hex()[:32]}"


def is_marked(conversation: str | None) -> bool:
    return _in_home(f"status/{mark_of(conversation)}").exists()
