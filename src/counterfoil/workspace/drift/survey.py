"""Comparing a session's fingerprints with the files as they are. Nothing here writes."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.attach import beside_any_mount
from counterfoil.workspace.changes import Change
from counterfoil.workspace.events import Version
from counterfoil.workspace.fingerprints import Fingerprints, Watched
from counterfoil.workspace.mounts.paths import is_normal, joined, within
from counterfoil.workspace.mounts.storage import Content, Fingerprint, hash_of
from counterfoil.workspace.mounts.table import MountTable
from counterfoil.workspace.replies import Refusal
from counterfoil.workspace.text.file_text import decode
from counterfoil.workspace.text.unified import unified
from counterfoil.workspace.versions import stored_content

# There is no file at the path any more, whatever else is.
_GONE = (
    "not_found",
    "is_directory",
    "not_a_directory",
    "not_a_file",
    "outside_root",
    "bad_link",
    "store_path",
)


@dataclass
class Survey:
    changes: list[Change] = field(default_factory=list)
    failures: list[CounterfoilError] = field(default_factory=list)  # one for each mount that is out of reach

    def complete(self) -> list[Change]:
        """The error has the other mounts' `changes`, as a `DriftError` has."""
        if self.failures:
            error = _unreachable(" ".join(failure.message for failure in self.failures))
            vars(error)["changes"] = self.changes
            raise error from self.failures[0]
        return self.changes


@dataclass(frozen=True)
class Surveyor:
    ledger: Ledger
    journal: Journal
    table: MountTable
    uses_pins: bool

    def survey(self, *, beyond_mounts: bool) -> Survey:
        with self.journal.folded(Fingerprints) as known:
            entries, foreign = dict(known.entries), set(known.foreign)
            pinned = set(known.pinned if self.uses_pins else ())
        found = Survey()
        for table, prefix, paths in self._groups(entries, foreign, beyond_mounts):
            try:
                found.changes += self._changes(table, prefix, paths, entries, pinned)
            except Refusal as refusal:
                found.failures.append(_out_of_reach(prefix, table.locations[prefix], refusal))
        if found.changes:
            with self.journal.folded(Fingerprints) as known:
                found.changes = [change for change in found.changes if not _is_own(change, known)]
        found.changes.sort(key=lambda change: change.path)
        return found

    def _groups(
        self, entries: dict[str, Watched], foreign: set[str], beyond_mounts: bool
    ) -> Iterator[tuple[MountTable, str, list[str]]]:
        mounted = [
            path for path, entry in entries.items() if entry.mount in self.table.mounts or path in foreign
        ]
        for prefix in sorted(self.table.mounts, key=len, reverse=True):
            start = prefix.rstrip("/") + "/"
            paths = [path for path in mounted if path.startswith(start)]
            mounted = [path for path in mounted if not path.startswith(start)]
            if paths and prefix not in self.table.live:
                yield self.table, prefix, paths
        by_directory: dict[str, list[str]] = {}
        for path, entry in entries.items() if beyond_mounts else ():
            if entry.mount is None and path not in foreign:
                by_directory.setdefault(posixpath.dirname(path), []).append(path)
        for directory, paths in by_directory.items():
            if table := beside_any_mount(self.ledger, directory):
                yield table, table.home, paths

    def _changes(
        self, table: MountTable, prefix: str, paths: list[str], entries: dict[str, Watched], pinned: set[str]
    ) -> list[Change]:
        known: dict[str, Fingerprint] = {}
        for path in filter(is_normal, paths):
            fingerprint = entries[path].fingerprint
            if fingerprint.revision and path not in pinned:
                fingerprint = fingerprint._replace(revision=None)
            known[within(path, prefix) or ""] = fingerprint
        with table.refusing(prefix):
            differing = [
                (joined(prefix, inside), live) for inside, live in table.mounts[prefix].differences(known)
            ]
        changes = (self._change(table, path, entries[path], live) for path, live in differing)
        return [change for change in changes if change]

    def _change(
        self, table: MountTable, path: str, entry: Watched, live: Fingerprint | None
    ) -> Change | None:
        recorded, sha256 = entry.fingerprint.sha256, live.sha256 if live else None
        kind: Literal["modified", "deleted"] = "modified"
        now = None
        if live is None or entry.handle:
            try:
                if (place := table.find(path)).path == entry.leads_to:
                    return None  # the link is as it was, and the file speaks for itself
                now = table.read(place)
                sha256, kind = hash_of(now), "modified" if now else "deleted"
            except Refusal as refusal:
                if refusal.reply.retryable:
                    raise
                kind = "deleted" if refusal.code in _GONE else "modified"
        if sha256 == recorded:
            return None
        diff = self._diff(path, entry, now) if now or kind == "deleted" else None
        return Change(path=path, kind=kind, recorded=recorded, live=sha256, diff=diff)

    def _diff(self, path: str, entry: Watched, now: Content | None) -> str | None:
        with suppress(CounterfoilError):
            version = Version(sha256=entry.fingerprint.sha256, handle=entry.handle or "")
            before = stored_content(self.ledger.catalog, version)
            old, new = decode(before.data) if before else None, decode(now.data if now else b"")
            if old and new:
                return unified(path, old, new)
        return None


def _is_own(change: Change, known: Fingerprints) -> bool:
    """Whether the session itself made the change or saw it, in an edit that is open or since we looked."""
    entry = known.entries.get(change.path)
    if entry is None or entry.fingerprint.sha256 != change.recorded:
        return True
    files = (file for intent in known.open.values() if not intent.unseen for file in intent.files)
    return any((file.path, file.hashes[1]) == (change.path, change.live) for file in files)


def _out_of_reach(prefix: str, location: str, refusal: Refusal) -> Refusal:
    cause = refusal.__cause__
    why = cause.strerror if isinstance(cause, OSError) and cause.strerror else refusal.message
    return _unreachable(
        f"The mount {prefix} cannot be reached at {location}: {why.rstrip('.')}. "
        "Try again, or give the mount anew."
    )


def _unreachable(message: str) -> Refusal:
    return Refusal("failed", "unreachable", message, retryable=True)
