"""Which project a directory belongs to."""

import os
from contextlib import suppress
from pathlib import Path


def project_of(directory: str | os.PathLike[str]) -> str:
    """Its repository, unless that holds the home directory: dotfiles do not make all work one project."""
    root, home = repository_of(directory), Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111
    return os.path.realpath(directory) if home.is_relative_to(root) else root


def repository_of(directory: str | os.PathLike[str]) -> str:
    """The root of its git repository or worktree, or else the directory itself, which need not exist."""
    start = Path(os.path.realpath(directory))
    return str(next((each for each in (start, *start.parents) if _is_repository(each / ".git")), start))


def _is_repository(git: Path) -> bool:
    """A sandbox may leave an empty `.git` behind, even in /tmp, and git passes over that."""
    with suppress(OSError):
        return git.stat().st_size > 0 if git.is_file() else os.path.lexists(git / "HEAD")
    return False
