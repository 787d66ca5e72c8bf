"""Which project a directory belongs to."""

import os
from pathlib import Path


def project_of(directory: str | os.PathLike[str]) -> str:
    """The root of its git repository or worktree, or else the directory itself, which need not exist."""
    start = Path(os.path.realpath(directory))
    return str(next((each for each in (start, *start.parents) if os.path.lexists(each / ".git")), start))
