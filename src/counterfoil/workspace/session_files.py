"""All that a session knows of files. What touches one is loaded only when a session has some."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol, cast, get_args

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.attempts import Attempt
from counterfoil.ledger.events import Event, Notice
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import digest, valid_unicode
from counterfoil.workspace.changes import Change, DriftError, notice, outline
from counterfoil.workspace.events import DriftAccepted, DriftCleared, DriftPolicy, DriftTold
from counterfoil.workspace.fingerprints import Fingerprints
from counterfoil.workspace.mount_info import MountInfo, described
from counterfoil.workspace.receipts import Receipt, newest

if TYPE_CHECKING:
    from counterfoil.workspace.drift import Survey
    from counterfoil.workspace.opening import Mounts
    from counterfoil.workspace.table import Attached, MountTable
    from counterfoil.workspace.workspace import Workspace

Paths = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]


def check_policy(on_drift: object) -> DriftPolicy:
    if on_drift not in get_args(DriftPolicy):
        raise CounterfoilError("bad_policy", f"on_drift is strict, warn or off, not {on_drift!r}.")
    return cast(DriftPolicy, on_drift)


class Gate(Protocol):
    """The audit log, and who may do what."""

    def operation(
        self, action: str, key: str | None = None, id: str | None = None
    ) -> AbstractContextManager[None]: ...

    def refused(self, action: str, code: str, key: str | None = None) -> None: ...


class SessionFiles:
    """One opening of a session, which checks for drift at its first use."""

    def __init__(
        self,
        ledger: Ledger,
        journal: Journal,
        begin: Callable[..., Attempt | None],
        define_tool: Callable[[str, str, dict[str, Any]], dict[str, Any]],
        on_drift: str | None = None,
        gate: Gate | None = None,
    ) -> None:
        self.ledger, self.journal, self.begin, self.define_tool = ledger, journal, begin, define_tool
        self._on_drift = None if on_drift is None else check_policy(on_drift)
        self._gate = gate
        self._given: dict[str, Attached] = {}
        self._admitting = threading.Lock()
        self._is_admitted = False
        self._notices: list[str] = []

    @property
    def on_drift(self) -> DriftPolicy:
        with self.journal.folded(Fingerprints) as known:
            return self._on_drift or known.on_drift

    def workspace(
        self, mounts: "Mounts | None", read_only: bool, checks: Mapping[str, str] | None, allow_commands: bool
    ) -> "Workspace":
        from counterfoil.workspace import opening
        from counterfoil.workspace.table import MountTable
        from counterfoil.workspace.workspace import Workspace

        attached = self._attached() if mounts is None else opening.attach(self.ledger, mounts)
        if mounts is None and not self._given:
            opening.require_whole(self.journal, attached)
        if not attached:
            raise CounterfoilError(
                "bad_mount",
                f'The session {self.journal.name!r} needs mounts, such as {{"/repo": "path/to/repo"}}.',
            )
        table = MountTable(attached, self.ledger.limits, read_only=read_only)
        workspace = Workspace(self, table, checks, allow_commands)
        if mounts is not None:
            self.use(attached)
            with self.journal.write() as writer:
                opening.remember(writer, attached)
        return workspace

    def use(self, attached: "list[Attached]") -> None:
        """Mounts that this opening was given take the place of all that the ledger remembers."""
        latest = {each.record.prefix: each for each in attached}
        checked = {(mount.prefix, mount.location) for mount in self.mounts() if mount.checked}
        self._given = latest | self._given | latest
        with self.journal.folded(Fingerprints) as known:
            watched = {entry.mount for entry in known.entries.values()} | (
                latest.keys() if known.foreign else set()
            )
        if any(
            each.prefix in watched and (each.prefix, each.location) not in checked for each, _ in attached
        ):
            self._is_admitted = False  # an earlier check did not look there

    def _attached(self) -> "list[Attached]":
        from counterfoil.workspace.opening import remembered

        return list(self._given.values()) or remembered(self.ledger, self.journal)

    def _table(self) -> "MountTable":
        from counterfoil.workspace.table import MountTable

        return MountTable(self._attached(), self.ledger.limits)

    def audited(self, action: str, id: str | None = None) -> AbstractContextManager[None]:
        return self._gate.operation(action, self.journal.name, id) if self._gate else nullcontext()

    def audit_refusal(self, tool: str, code: str) -> None:
        if self._gate:
            self._gate.refused(tool, code, self.journal.name)

    def receipts(self, before: int | None, limit: int | None) -> list[Receipt]:
        return newest(self.journal, before, limit)

    def mounts(self) -> list[MountInfo]:
        with self.journal.folded(Fingerprints) as known:
            return described(
                known, self._given or [at for at, mount in known.mounts.items() if mount.reopens]
            )

    def declared(
        self, arguments: Mapping[str, Any], reads: Sequence[str], writes: Sequence[str]
    ) -> list[Event]:
        from counterfoil.workspace.declared import events_for

        return events_for(self.ledger, self._table(), arguments, reads, writes)

    def survey(self, within: "MountTable | None" = None) -> "Survey":
        from counterfoil.workspace.drift import Surveyor

        surveyor = Surveyor(self.ledger, self.journal, within or self._table(), self.on_drift != "off")
        return surveyor.survey(beyond_mounts=within is None)

    def accept(self, paths: Paths | None) -> list[Change]:
        changes = self.survey().complete()
        if paths is not None:
            named = [paths] if isinstance(paths, str | os.PathLike) else paths
            tops = tuple(top.rstrip("/") + "/" for path in named for top in self._table().meanings(path))
            changes = [change for change in changes if f"{change.path}/".startswith(tops)]
        if changes:
            with self.audited("accept_drift"), self.journal.write() as writer:
                writer.append(DriftAccepted(sha256={change.path: change.live for change in changes}))
        return changes

    def admit(self) -> None:
        """Apply the drift policy, until that has once succeeded."""
        if self._is_admitted:
            return
        with self._admitting:
            if self._is_admitted:
                return
            with self.journal.folded(Fingerprints) as known:
                has_files, is_restored = bool(known.entries), known.on_drift == "strict"
            if self.on_drift == "strict":
                if has_files and (changes := self.survey().complete()):
                    raise DriftError(changes)
                if is_restored and all(each.checked or each.live or not each.files for each in self.mounts()):
                    with self.journal.write() as writer:
                        writer.append(DriftCleared())
            elif self.on_drift == "warn" and has_files:
                self._warn()
            self._is_admitted = True

    def _warn(self) -> None:
        try:
            survey = self.survey()
            changes, failures = survey.changes, survey.failures
        except CounterfoilError as error:
            if error.code not in ("bad_mount", "missing_extra"):
                raise
            changes, failures = [], [error]
        with self.journal.folded(Fingerprints) as known:
            changes = [
                change for change in changes if change.kind != "deleted" or change.path not in known.missed
            ]
        if not changes and not failures:
            return
        text, told = valid_unicode(notice(changes, failures)), digest(outline(changes), len(failures))
        with self.journal.write() as writer:
            if writer.folded(Fingerprints).told != told:  # or else the view has it from an earlier resume
                writer.append(Notice(text=text))
                writer.append(DriftTold(digest=told))
        self._notices = [text]

    def take_notice(self) -> str | None:
        self.admit()
        with self._admitting:
            return self._notices.pop() if self._notices else None
