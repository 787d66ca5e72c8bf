"""Drift as a person, a program and a model are told of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from counterfoil.artifacts.bodies.read import counted
from counterfoil.errors import CounterfoilError

_NAMED = 50


@dataclass(frozen=True, kw_only=True)
class Change:
    """A file that is not as the session last saw it.

    `recorded` and `live` are SHA-256 hashes, and `live` is None for a file that is gone or cannot be read.
    `diff` is a unified diff, where the old text is stored.
    """

    path: str
    kind: Literal["modified", "deleted"]
    recorded: str
    live: str | None = None
    diff: str | None = None


class DriftError(CounterfoilError):
    """Files changed while the session was away, and its policy is `strict`. `changes` has them all."""

    def __init__(self, changes: Sequence[Change]) -> None:
        super().__init__(
            "drift",
            f"{counted(len(changes), 'file')} changed since this session last looked:\n{itemised(changes)}\n"
            "Nothing was done. The session can go on once its owner accepts the changes, with "
            "`session.accept_drift()` or `counterfoil drift SESSION --accept`.",
        )
        self.changes = list(changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return DriftError, (self.changes,)


def itemised(changes: Sequence[Change]) -> str:
    lines = [f"- {printable(change.path)} ({change.kind})" for change in changes[:_NAMED]]
    return "\n".join(lines + [f"- and {len(changes) - _NAMED:,} more"] * (len(changes) > _NAMED))


def notice(changes: Sequence[Change], failures: Sequence[CounterfoilError]) -> str:
    parts = []
    if changes:
        parts.append(
            f"These files changed since you last saw them:\n{itemised(changes)}\n"
            "Read the modified ones again before you rely on them."
        )
    parts += [f"Some files could not be checked, and may have changed. {error}" for error in failures]
    return "[Counterfoil] " + "\n".join(parts)


def outline(changes: Sequence[Change]) -> list[dict[str, str | None]]:
    return [{"path": c.path, "kind": c.kind, "recorded": c.recorded, "live": c.live} for c in changes]


def printable(path: str) -> str:
    return path if path.isprintable() else ascii(path)
