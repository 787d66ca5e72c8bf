"""A session's mounts as people and programs outside the core read them."""

import posixpath
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from counterfoil.workspace.fingerprints import Fingerprints
from counterfoil.workspace.paths import within


@dataclass(frozen=True, kw_only=True)
class MountInfo:
    """`files` is how many have fingerprints. `location` is None where a restore was not given the prefix."""

    prefix: str
    location: str | None
    files: int
    checked: bool
    read_only: bool = False
    live: bool = False


def described(known: Fingerprints, reachable: Collection[str]) -> list[MountInfo]:
    """The mounts, and then each directory outside them in which other tools have read."""
    files: Counter[str] = Counter()
    outside: Counter[tuple[str, bool]] = Counter()
    for path, entry in known.entries.items():
        holders = [prefix for prefix in reachable if path in known.foreign and within(path, prefix)]
        if prefix := entry.mount or max(holders, key=len, default=None):
            files[prefix] += 1
        else:
            outside[posixpath.dirname(path), path not in known.foreign] += 1
    mounts = [
        MountInfo(
            prefix=prefix,
            location=mount.location or None,
            files=files[prefix],
            checked=prefix in reachable and not mount.live,
            read_only=mount.read_only,
            live=mount.live,
        )
        for prefix, mount in known.mounts.items()
    ]
    return mounts + [
        MountInfo(prefix=directory, location=directory if is_here else None, files=count, checked=is_here)
        for (directory, is_here), count in sorted(outside.items())
    ]
