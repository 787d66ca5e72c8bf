"""What a session believes its mounts and files to hold: a fold in which the last word on a path wins."""

import posixpath
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from counterfoil.ledger.journal import Fold, Read
from counterfoil.ledger.records import Record
from counterfoil.workspace import events
from counterfoil.workspace.events import DriftPolicy, EditIntent, MountRecord
from counterfoil.workspace.mounts.fingerprint import Fingerprint
from counterfoil.workspace.mounts.paths import joined, within

_MOST_FOLLOWED = 1_000


class Watched(NamedTuple):
    fingerprint: Fingerprint
    mount: str | None  # None for a path on local disk that another tool read
    handle: str | None = None
    leads_to: str | None = None  # for a path with a link in it


class _Saved(Struct):
    entries: dict[str, Watched]
    mounts: dict[str, MountRecord]
    open: dict[str, EditIntent]
    on_drift: DriftPolicy
    told: bytes | None
    sets: list[list[str]]


class Fingerprints(Fold):
    checkpoint, Saved = "fingerprints", _Saved
    kinds = frozenset(
        event.kind
        for event in (
            *(events.Mounted, events.Restored, events.FileRead, events.FileWritten, events.Unpinned),
            *(events.EditIntent, events.EditCommitted, events.EditAbandoned, events.TreeChanged),
            *(events.DriftTold, events.DriftAccepted, events.DriftCleared),
        )
    )

    def __init__(self) -> None:
        self.entries: dict[str, Watched] = {}
        self.mounts: dict[str, MountRecord] = {}  # the latest table first, then what it left of earlier ones
        self.pinned: set[str] = set()
        self.foreign: set[str] = set()  # local paths that came from a snapshot
        self.missed: set[str] = set()  # the session has looked for these, and found them gone
        self.open: dict[str, EditIntent] = {}
        self.on_drift: DriftPolicy = "warn"
        self.told: bytes | None = None  # the digest of the last notice, until a fingerprint changes
        self._directories: set[str] = set()  # all that were ever above an entry

    @property
    def weight(self) -> int:
        return len(self.entries)

    def saved(self) -> _Saved:
        sets = [sorted(each) for each in (self.pinned, self.foreign, self.missed, self._directories)]
        return _Saved(self.entries, self.mounts, self.open, self.on_drift, self.told, sets)

    def resume(self, saved: _Saved, read: Read) -> None:
        self.entries, self.mounts, self.open = saved.entries, saved.mounts, saved.open
        self.on_drift, self.told = saved.on_drift, saved.told
        self.pinned, self.foreign, self.missed, self._directories = map(set, saved.sets)

    def apply(self, record: Record) -> None:
        match event := record.event:
            case events.FileRead():
                if event.sha256 is None:
                    self.missed.add(event.path)
                elif event.watched:
                    seen = Fingerprint(event.sha256, event.token, event.revision)
                    self._set(event.path, Watched(seen, event.mount, event.handle, event.leads_to))
            case events.FileWritten():
                self._drop_tree(event.path, event.mount)
            case events.EditIntent():
                self.open[event.receipt] = event
            case events.EditCommitted() if intent := self.open.pop(event.receipt, None):
                if not intent.unseen:
                    self._commit(intent, event)
            case events.EditAbandoned():
                self.open.pop(event.receipt, None)
            case events.TreeChanged() if event.is_own:
                self._follow_command(event)
            case _:
                self._apply_owners_word(record)

    def _apply_owners_word(self, record: Record) -> None:
        match event := record.event:
            case events.Mounted():
                latest = {mount.prefix: mount for mount in event.mounts}
                self.mounts = latest | self.mounts | latest
            case events.Restored():
                self.mounts = {
                    at: replace(mount, location="", reopens=False) for at, mount in self.mounts.items()
                }
                self.pinned = {path for path, entry in self.entries.items() if entry.fingerprint.revision}
                self.foreign = {path for path, entry in self.entries.items() if entry.mount is None}
                self.on_drift, self.told = event.on_drift, None
            case events.Unpinned():
                self.pinned.difference_update(event.paths)
            case events.DriftTold():
                self.told = event.digest
            case events.DriftCleared():
                self.on_drift = "warn"
            case events.DriftAccepted():
                self._accept(event)

    def _accept(self, event: events.DriftAccepted) -> None:
        for path, sha256 in event.sha256.items():
            if sha256 and path in self.entries and not self.entries[path].leads_to:
                self.entries[path] = Watched(Fingerprint(sha256), self.entries[path].mount)
                self.pinned.discard(path)
            else:
                self._drop(path)

    def _commit(self, intent: EditIntent, committed: events.EditCommitted) -> None:
        if intent.drops and intent.files:
            self._drop_tree(intent.drops, intent.files[-1].mount)
        for file in intent.files:
            self._drop_tree(file.path, file.mount)  # a file has nothing under it, whatever was there before
            if file.after and file.watched and not file.after.is_link:
                written = Fingerprint(file.after.sha256, *committed.tokens.get(file.path, ()))
                self._set(file.path, Watched(written, file.mount, file.after.handle))

    def _follow_command(self, event: events.TreeChanged) -> None:
        """What a session's own command changed is no drift, unless the file had drifted already."""
        is_bulk = len(event.files) > _MOST_FOLLOWED  # as a build is, whose files each resume would hash
        for file in event.files:
            names: dict[str, str | None] = {
                joined(prefix, inside): prefix
                for prefix, mount in self.mounts.items()
                if mount.location and (inside := within(file.path, mount.location))
            }
            if not names or (file.path in self.entries and file.path not in names):
                names[file.path] = None
            for path, prefix in names.items():
                if (
                    file.before
                    and (entry := self.entries.get(path))
                    and entry.fingerprint.sha256 != file.before
                ):
                    continue
                is_followed = not is_bulk or path in self.entries
                self._drop(path)
                if file.after and is_followed and not (prefix and self.mounts[prefix].live):
                    self._set(path, Watched(Fingerprint(file.after), prefix))

    def _set(self, path: str, entry: Watched) -> None:
        if self.pinned or self.foreign or self.missed:
            self._drop(path)
        self.entries[path], self.told = entry, None
        while (path := path.rpartition("/")[0]) and path not in self._directories:
            self._directories.add(path)

    def _drop(self, path: str) -> None:
        self.entries.pop(path, None)
        for marked in (self.pinned, self.foreign, self.missed):
            marked.discard(path)

    def _drop_tree(self, top: str, mount: str | None) -> None:
        self._drop(top)
        if top in self._directories or top == "/":
            start = top.rstrip("/") + "/"
            for path in [
                p for p, entry in self.entries.items() if entry.mount == mount and p.startswith(start)
            ]:
                self._drop(path)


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
