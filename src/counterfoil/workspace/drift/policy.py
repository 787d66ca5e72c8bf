"""A resumed agent knows what changed. What touches a file is loaded only when a session has some."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, cast, get_args

from counterfoil.db.waiting import in_turn
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Notice, StoredEvent
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import digest, valid_unicode
from counterfoil.workspace.changes import Change, DriftError, notice, outline
from counterfoil.workspace.events import DriftAccepted, DriftCleared, DriftPolicy, DriftTold
from counterfoil.workspace.fingerprints import Fingerprints, MountInfo, described

if TYPE_CHECKING:
    from counterfoil.workspace.attach import Mounts
    from counterfoil.workspace.drift.survey import Survey
    from counterfoil.workspace.mounts.table import Attached, MountTable
    from counterfoil.workspace.watch.watcher import Watcher

Paths = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]


def check_policy(on_drift: object) -> DriftPolicy:
    if on_drift not in get_args(DriftPolicy):
        raise CounterfoilError("bad_policy", f"on_drift is strict, warn or off, not {on_drift!r}.")
    return cast(DriftPolicy, on_drift)


class DriftCheck:
    """Where one opening of a session finds its files, and what it does about those that changed."""

    def __init__(
        self, ledger: Ledger, journal: Journal, on_drift: str | None = None, watched: Iterable[str] = ()
    ) -> None:
        self._ledger, self._journal = ledger, journal
        self._unstarted = set(watched)  # the directories that are to have a look ahead of any call
        self._on_drift = None if on_drift is None else check_policy(on_drift)
        self._given: dict[str, Attached] = {}
        self._admitting = threading.Lock()
        self._is_admitted = False
        self._notices: list[str] = []

    @property
    def on_drift(self) -> DriftPolicy:
        with self._journal.folded(Fingerprints) as known:
            return self._on_drift or known.on_drift

    def admit(self) -> None:
        """Compare every file that the session has seen with its fingerprint, before anything else is done.

        Each call, edit and committed view passes through here, so none can rest on a file that changed
        while the session was closed: `strict` refuses, and `warn` first puts a notice in the ledger. Only
        `off` lets it pass. The check counts as made once it has succeeded, so one that fails or is cut off
        is made again.
        """
        if self._is_admitted:
            return
        with in_turn(self._admitting):
            if self._is_admitted:
                return
            with self._journal.folded(Fingerprints) as known:
                has_files, is_restored = bool(known.entries), known.on_drift == "strict"
            if self.on_drift == "strict":
                if has_files and (changes := self.survey().complete()):
                    raise DriftError(changes)
                if is_restored and all(each.checked or each.live or not each.files for each in self.mounts()):
                    with self._journal.write() as writer:
                        writer.append(DriftCleared())
            elif self.on_drift == "warn" and has_files:
                self._warn()
            self._is_admitted = True
            while self._unstarted:
                self._watcher().start(self._unstarted.pop())

    def _watcher(self) -> "Watcher":
        from counterfoil.workspace.watch.watcher import Watcher

        return Watcher(self._ledger, self._journal)

    def watcher_of(self, directory: str) -> "Watcher":
        """For a call that is about to take a look of its own."""
        self._unstarted.discard(directory)
        return self._watcher()

    def _warn(self) -> None:
        try:
            survey = self.survey()
            changes, failures = survey.changes, survey.failures
        except CounterfoilError as error:
            if error.code not in ("bad_mount", "missing_extra"):
                raise
            changes, failures = [], [error]
        with self._journal.folded(Fingerprints) as known:
            changes = [
                change for change in changes if change.kind != "deleted" or change.path not in known.missed
            ]
        if not changes and not failures:
            return
        text, told = valid_unicode(notice(changes, failures)), digest(outline(changes), len(failures))
        with self._journal.write() as writer:
            if writer.folded(Fingerprints).told != told:  # or else the view has it from an earlier resume
                writer.append(Notice(text=text))
                writer.append(DriftTold(digest=told))
        self._notices = [text]

    def take_notice(self) -> str | None:
        self.admit()
        with in_turn(self._admitting):
            return self._notices.pop() if self._notices else None

    def use(self, attached: "list[Attached]") -> None:
        """Mounts that this opening was given take the place of all that the ledger remembers."""
        latest = {each.record.prefix: each for each in attached}
        checked = {(mount.prefix, mount.location) for mount in self.mounts() if mount.checked}
        self._given = latest | self._given | latest
        with self._journal.folded(Fingerprints) as known:
            watched = {entry.mount for entry in known.entries.values()} | (
                latest.keys() if known.foreign else set()
            )
        if any(
            each.prefix in watched and (each.prefix, each.location) not in checked for each, _ in attached
        ):
            self._is_admitted = False  # an earlier check did not look there

    def attach(self, mounts: "Mounts | None") -> "list[Attached]":
        """The mounts for a workspace: those given, or else those that the session had."""
        from counterfoil.workspace import attach

        attached = self._attached() if mounts is None else attach.attach(self._ledger, mounts)
        if mounts is None and not self._given:
            attach.require_whole(self._journal, attached)
        if not attached:
            raise attach.bad_mount(
                f'The session {self._journal.name!r} needs mounts, such as {{"/repo": "path/to/repo"}}.'
            )
        return attached

    def _attached(self) -> "list[Attached]":
        from counterfoil.workspace.attach import remembered

        return list(self._given.values()) or remembered(self._ledger, self._journal)

    def _table(self) -> "MountTable":
        from counterfoil.workspace.mounts.table import MountTable

        return MountTable(self._attached(), self._ledger.limits)

    def mounts(self) -> list[MountInfo]:
        with self._journal.folded(Fingerprints) as known:
            return described(
                known, self._given or [at for at, mount in known.mounts.items() if mount.reopens]
            )

    def declared(
        self, arguments: Mapping[str, Any], reads: Sequence[str], writes: Sequence[str]
    ) -> list[StoredEvent]:
        from counterfoil.workspace.drift.declared_files import events_for

        return events_for(self._ledger, self._table(), arguments, reads, writes)

    def survey(self, within: "MountTable | None" = None) -> "Survey":
        from counterfoil.workspace.drift.survey import Surveyor

        surveyor = Surveyor(self._ledger, self._journal, within or self._table(), self.on_drift != "off")
        return surveyor.survey(beyond_mounts=within is None)

    def accept(
        self, paths: Paths | None, audited: Callable[[], AbstractContextManager[None]]
    ) -> list[Change]:
        changes = self.survey().complete()
        if paths is not None:
            named = [paths] if isinstance(paths, str | os.PathLike) else paths
            tops = tuple(top.rstrip("/") + "/" for path in named for top in self._table().meanings(path))
            changes = [change for change in changes if f"{change.path}/".startswith(tops)]
        if changes:
            with audited(), self._journal.write() as writer:
                writer.append(DriftAccepted(sha256={change.path: change.live for change in changes}))
        return changes
