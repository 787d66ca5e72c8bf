"""What a workspace asks of a place that holds files."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from counterfoil.workspace.mounts.fingerprint import Fingerprint as Fingerprint

MEMORY = "memory:#"  # how the location of a mount in memory starts


@dataclass(frozen=True)
class Mount:
    """A location with settings. A `live` one is expected to change, so its files are never drift.

    `options` go to obstore or fsspec along with a URL, and are never recorded.
    """

    location: Any
    read_only: bool = field(default=False, kw_only=True)
    live: bool = field(default=False, kw_only=True)
    options: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False)


@dataclass(frozen=True)
class Content:
    """What a path holds. The `data` of a link is its target."""

    data: bytes
    is_link: bool = False
    mode: int | None = None  # for a file that is created; one that is replaced keeps its own
    token: str | None = None
    revision: str | None = None

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.sha256, self.token, self.revision)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(b"link\x00" + self.data if self.is_link else self.data).hexdigest()


def are_same(one: Content | None, other: Content | None) -> bool:
    return (one and (one.data, one.is_link)) == (other and (other.data, other.is_link))


def hash_of(content: Content | None) -> str | None:
    return None if content is None else content.sha256


@dataclass(frozen=True)
class Swap:
    """Put `after` at `path` if it still holds `before`, as `read` gave it. None stands for no file."""

    path: str
    before: Content | None
    after: Content | None


@dataclass(frozen=True)
class Entry:
    name: str
    kind: Literal["file", "directory", "link"]


class Changed(Exception):
    """A path did not hold what a swap expected."""

    def __init__(self, path: str) -> None:
        self.path = path


class Storage(Protocol):
    """Paths are relative, with `/` between names and no `.` or `..`. The root is the empty path.

    Only `locate` follows links. A failure is an `OSError` whose `filename` is the path, and whose `errno`
    is what a local disk would give.
    """

    @property
    def location(self) -> str:
        """Where the root is, spelled the same by every process. It holds no credentials."""

    @property
    def caveat(self) -> str | None:
        """The guarantee that it cannot give, if there is one."""

    @property
    def keeps_revisions(self) -> bool: ...

    def locate(self, path: str, *, follow: bool) -> str:
        """The location to which a path leads, in this mount or not. `follow` is about its last name."""

    def read(self, path: str, revision: str | None = None) -> Content | None:
        """The whole content, or None if there is no such file or revision."""

    def differences(self, known: Mapping[str, Fingerprint]) -> Iterable[tuple[str, Fingerprint | None]]:
        """The paths that may not hold what is `known`, each with what it holds if that is a plain file.

        Where a revision is known, a path that still has it makes no difference.
        """

    def entries(self, path: str) -> Iterable[Entry]:
        """What a directory holds, in any order."""

    def lock_name(self, path: str) -> tuple[int, ...]:
        """Paths whose lock names are equal share a lock. All who take several do so in the names' order."""

    def lock(self, path: str) -> AbstractContextManager[None]:
        """Keep other threads and processes from locking the path. A lock ends with its process."""

    def prepare(self, swaps: Sequence[Swap]) -> list[str]:
        """Refuse swaps that cannot be made, and name the directories that they need. Writes nothing."""

    def swap(self, swaps: Sequence[Swap], tag: str) -> Mapping[str, Fingerprint]:
        """Make the swaps in order, each one atomically, and durably. Return the tokens of what was written.

        A failure or a kill may leave the first few made, and scratch files named after `tag`.
        """

    def tidy(self, paths: Sequence[str], tag: str, directories: Sequence[str]) -> None:
        """Remove the scratch files of such a swap and those `directories` that are empty, durably."""
