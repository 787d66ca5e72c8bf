"""The little that is read of git's own state. Nothing here writes, and git itself is not run."""

import io
import os
from contextlib import suppress
from pathlib import Path

from counterfoil.system.projects import project_of

_MOST_BYTES = 16 * 1024 * 1024


def small_file(path: str | Path) -> bytes:
    """Empty for whatever cannot be read. As in git, a link is not followed."""
    with suppress(OSError), io.FileIO(path, opener=_open) as file:
        return file.read(min(os.fstat(file.fileno()).st_size, _MOST_BYTES)) or b""
    return b""


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _line(path: Path) -> str:
    return os.fsdecode(small_file(path)).strip().replace("\0", "")


def directories(top: str) -> tuple[Path, Path]:
    """A worktree's own state, and what it shares with the others."""
    own = Path(top, _line(Path(top, ".git")).removeprefix("gitdir: ") or ".git")
    return own, own / _line(own / "commondir")


def exclude_files(top: str) -> list[str]:
    """The user's rules, if they are in their usual place, and then the repository's."""
    shared = directories(top)[1]
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111 (never raises)
    return [os.path.realpath(f"{home}/git/ignore"), f"{shared}/info/exclude"] if shared.is_dir() else []


def head(root: str) -> str | None:
    """The branch and its commit, as in `main at 5d41402a`, or None outside a repository."""
    own, shared = directories(project_of(root))
    if not (now := _line(own / "HEAD")).startswith("ref: "):
        return now[:8] or None
    ref = now.removeprefix("ref: ")
    if ref == "refs/heads/.invalid":  # the refs are in tables, whose names change with any of them
        return f"reftable {_line(own / 'reftable/tables.list')[-12:-4]}"
    if not (commit := _line(shared / ref)):
        before, found, _ = f"{_line(shared / 'packed-refs')}\n".partition(f" {ref}\n")
        commit = before.rpartition("\n")[2] if found else ""
    return f"{ref.removeprefix('refs/heads/')} at {commit[:8] or 'no commit'}"
