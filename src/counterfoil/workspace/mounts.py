"""What a workspace asks of a place that holds files."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol


@dataclass(frozen=True)
class Content:
    """What a path holds. The `data` of a link is its target."""

    data: bytes
    is_link: bool = False
    mode: int | None = None  # for a file that is created; one that is replaced keeps its own

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(b"link\x00" + self.data if self.is_link else self.data).hexdigest()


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


class Mount(Protocol):
    """Paths are relative, with `/` between names and no `.` or `..`. The root is the empty path.

    Only `locate` follows links. A failure is an `OSError` whose `filename` is the path, and whose `errno`
    is what a local disk would give.
    """

    @property
    def location(self) -> str:
        """Where the root is, spelled the same by every process. It holds no credentials."""

    def locate(self, path: str, *, follow: bool) -> str:
        """The location to which a path leads, in this mount or not. `follow` is about its last name."""

    def read(self, path: str) -> Content | None:
        """The whole content, or None if there is no such file."""

    def entries(self, path: str) -> Iterable[Entry]:
        """What a directory holds, in any order."""

    def lock_name(self, path: str) -> tuple[int, ...]:
        """Paths whose lock names are equal share a lock. All who take several do so in the names' order."""

    def lock(self, path: str) -> AbstractContextManager[None]:
        """Keep other threads and processes from locking the path. A lock ends with its process."""

    def prepare(self, swaps: Sequence[Swap]) -> list[str]:
        """Refuse swaps that cannot be made, and name the directories that they need. Writes nothing."""

    def swap(self, swaps: Sequence[Swap], tag: str) -> None:
        """Make the swaps in order, each one atomically, and durably once this returns.

        A failure or a kill may leave the first few made, and scratch files named after `tag`.
        """

    def tidy(self, paths: Sequence[str], tag: str, directories: Sequence[str]) -> None:
        """Remove the scratch files of such a swap and those `directories` that are empty, durably."""
