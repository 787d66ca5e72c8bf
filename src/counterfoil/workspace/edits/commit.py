"""Replacing files all or nothing: the intent, then the files, then the receipt; and what follows a kill."""

import errno
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from counterfoil.calls.attempt import enclosing_keys
from counterfoil.db import Claim, Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import index, records
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.system.interrupts import contextmanager
from counterfoil.values import random_name
from counterfoil.workspace.edit_log import CommittedEdit, EditLog
from counterfoil.workspace.events import EditAbandoned, EditCommitted, EditIntent, FileChange
from counterfoil.workspace.mounts.objects import is_foreign_memory
from counterfoil.workspace.mounts.storage import Changed, Content, hash_of
from counterfoil.workspace.mounts.table import FileSwap, MountTable, Place
from counterfoil.workspace.replies import Refusal, listed, reply_to
from counterfoil.workspace.versions import Versions, stored_content
from counterfoil.workspace.watch.trees import note_edit

POLL_SECONDS = 0.01


@dataclass(frozen=True)
class EditPlan:
    """`unread` places get content that the session has not seen. `details` are fields of the intent."""

    changes: Sequence[FileSwap]
    summary: str
    unread: Collection[Place] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


class Committer:
    def __init__(self, ledger: Ledger, journal: Journal, table: MountTable) -> None:
        self._ledger, self._journal, self._table = ledger, journal, table

    def owning(self) -> Claim:
        """A token that tells others that this edit, or its check, still has someone at work on it."""
        return Claim(self._ledger.db.owners)

    @contextmanager
    def locked(self, places: Collection[Place]) -> Iterator[None]:
        """Hold the places' locks, with no edit of any session half made on them."""
        locations = {self._table.location_of(place) for place in places}
        deadline = time.monotonic() + self._ledger.limits.busy_seconds
        while True:
            with self._table.locked(places):
                unfinished = Unfinished.all(self._ledger, self._table)
                if not any(edit.touches(locations) for edit in unfinished):
                    yield
                    return
            if time.monotonic() > deadline:
                raise self._table.refusal(next(iter(places)).shown, errno.EBUSY)
            if not all(edit.recover() for edit in unfinished if edit.touches(locations)):
                time.sleep(POLL_SECONDS)

    def recover(self) -> None:
        """Settle the edits whose owners died. One that cannot be settled yet blocks only its own files."""
        for edit in Unfinished.all(self._ledger, self._table):
            with suppress(CounterfoilError):
                edit.recover()

    def commit(self, plan: EditPlan, **details: Any) -> CommittedEdit:
        """Carry out a plan whose places are locked. `details` are fields of the intent."""
        try:
            intent = self._intend(plan, {**plan.details, **details})
        except CounterfoilError as error:
            raise _with_state(error, "Nothing was written.") from error
        edit = Unfinished(self._ledger, self._journal, self._table, intent, [c.place for c in plan.changes])
        try:
            written = self._table.swap(plan.changes, intent.receipt)
            tokens = {path: (made.token, made.revision) for path, made in written.items() if any(made[1:])}
            if intent.removes:
                self._table.tidy((), intent.receipt, intent.removes)
            with self._journal.write() as writer:
                writer.append(EditCommitted(receipt=intent.receipt, tokens=tokens))
                return writer.folded(EditLog).edit(intent.receipt)
        except BaseException as error:
            state = edit.give_up(plan.changes, error.path if isinstance(error, Changed) else None)
            if isinstance(error, Changed):
                shown = self._table.shown(error.path)
                message = f"{shown} changed during this edit. {state} Read it again, then redo the edit."
                raise Refusal("conflict", "file_changed", message, reads=[shown]) from None
            if isinstance(error, CounterfoilError):
                raise _with_state(error, state) from error
            raise

    def _intend(self, plan: EditPlan, details: Mapping[str, Any]) -> EditIntent:
        with ExitStack() as stack:
            versions = Versions(self._ledger.catalog, self._journal, stack)
            # First, so that the contents are compressed while the rest is looked at.
            files = [self._file(change, versions, plan, details["tool"]) for change in plan.changes]
            intent = EditIntent(
                receipt=f"edit-{random_name(10)}",
                files=files,
                summary=plan.summary,
                creates=self._table.prepare(plan.changes),
                call=next(reversed(enclosing_keys()), None),
                **details,
            )
            with self._journal.write() as writer:
                if intent.key and writer.folded(EditLog).is_taken(intent.key):
                    raise key_reused()  # by a rival on other files, whose locks are not ours
                versions.publish(writer.tx)
                by = (self._journal.id, intent.call or intent.receipt)
                note_edit(self._ledger, writer.tx, [file.location for file in files], by)
                writer.append(intent)
        return intent

    def _file(self, change: FileSwap, versions: Versions, plan: EditPlan, tool: str) -> FileChange:
        place, before, after = change
        is_read = place not in plan.unread
        replaced = before if change.is_real and tool != "undo_edit" else None
        return FileChange(
            path=place.path,
            mount=place.prefix,
            location=self._table.location_of(place),
            after=versions.of(after, place.path, replacing=replaced) if after else None,
            before=versions.of(before, place.path) if before else None,
            permits=is_read,
            watched=is_read and tool != "append" and place.prefix not in self._table.live,
        )


def key_reused() -> Refusal:
    message = "This key already belongs to another edit. Nothing was written. Use a new key, or none."
    return Refusal("invalid_input", "identity_mismatch", message)


def _with_state(error: CounterfoilError, state: str) -> Refusal:
    reply = reply_to(error)
    text = reply.text if state in reply.text else f"{reply.text} {state}"
    return Refusal(reply.status, error.code, text, retryable=reply.retryable)


@dataclass(frozen=True)
class Unfinished:
    """An edit of any session. `places` are its files as this workspace knows them."""

    ledger: Ledger
    journal: Journal
    table: MountTable
    intent: EditIntent
    places: Sequence[Place]
    is_whole: bool = True

    @classmethod
    def all(cls, ledger: Ledger, table: MountTable) -> list["Unfinished"]:
        """Those that lie wholly where this workspace may write, since recovery is confined too."""
        found = []
        with ledger.db.read() as tx:
            for session_id, name, position in index.open_edits(tx, ledger.tenant):
                intent = records.at(tx, session_id, position).event
                assert isinstance(intent, EditIntent)
                # Files in the memory of another process go when it does.
                files = [file for file in intent.files if not is_foreign_memory(file.location)]
                places = [table.at_location(file.location, file.mount) for file in files]
                writable = [place for place in places if place and place.prefix not in table.read_only]
                if len(writable) == len(places):
                    journal, is_whole = ledger.journal(session_id, name), len(files) == len(intent.files)
                    found.append(
                        cls(ledger, journal, table, replace(intent, files=files), writable, is_whole)
                    )
        return found

    def touches(self, locations: Collection[str]) -> bool:
        return any(file.location in locations for file in self.intent.files)

    def recover(self) -> bool:
        """Settle the edit if its owner is dead. False if it is not settled yet."""
        with self.ledger.db.read() as tx:
            if self.ledger.db.owners.lives(tx, self.intent.owner):
                return False
        with self.table.locked(self.places), suppress(Changed):
            if self._is_open():
                self._settle()
            return True
        return False

    def _settle(self) -> None:
        self._tidy()
        moved, unmoved, left = self._survey()
        # Files are replaced in order, so once the last one is, all were, whatever became of them since.
        last = max(
            (at for at, file in enumerate(self.intent.files) if len(set(file.hashes)) > 1), default=None
        )
        if self.is_whole and not unmoved and (last is None or last in moved):
            return self._finish()
        if (back := self._restorations(moved, forward=False)) is not None:
            return self._abandon(back, left)
        # The old contents are gone from the store, so the only whole state within reach is the new one.
        if (forward := self._restorations(unmoved, forward=True)) is not None and not left:
            self.table.swap(forward, self.intent.receipt)
            return self._finish()
        return self._abandon([], [*left, *moved])

    def give_up(self, changes: Sequence[FileSwap], not_ours: str | None) -> str:
        """Go back after a failure in this process, which still holds the contents. Say how things stand."""
        with suppress(CounterfoilError, Changed):
            if self._is_open():
                self._tidy()
                moved, _, left = self._survey()
                ours = [at for at in moved if self.places[at].path != not_ours]
                left = [at for at in left if self.places[at].path != not_ours]
                back = [FileSwap(self.places[at], moved[at], changes[at].before) for at in ours]
                self._go_back(back)
                with suppress(CounterfoilError):  # the next operation will find the files put back
                    self._abandon([], left)
                names = listed(self.places[at].shown for at in left)
                return f"Nothing was written{f', except perhaps to {names}' if left else ''}."
        return "The edit may be partly made. Send it again unchanged: it will not be applied twice."

    def _survey(self) -> tuple[dict[int, Content | None], dict[int, Content | None], list[int]]:
        """By index: the files that hold the new content, the old, and neither."""
        moved, unmoved, left = {}, {}, []
        for at, (file, place) in enumerate(zip(self.intent.files, self.places, strict=True)):
            before, after = file.hashes
            if before == after:
                continue
            try:
                now = self.table.read(place)
            except Refusal as refusal:
                if refusal.reply.retryable:
                    raise
                left.append(at)
                continue
            if hash_of(now) == after:
                moved[at] = now
            elif hash_of(now) == before:
                unmoved[at] = now
            else:
                left.append(at)
        return moved, unmoved, left

    def _restorations(self, found: dict[int, Content | None], *, forward: bool) -> list[FileSwap] | None:
        changes = []
        for at, now in found.items():
            version = self.intent.files[at].after if forward else self.intent.files[at].before
            content = stored_content(self.ledger.catalog, version) if version else None
            if version and content is None:
                return None
            changes.append(FileSwap(self.places[at], now, content))
        return changes

    def _tidy(self, directories: Sequence[str] = ()) -> None:
        self.table.tidy(self.places, self.intent.receipt, directories)

    def _go_back(self, changes: list[FileSwap]) -> None:
        self.table.swap(changes[::-1], self.intent.receipt)
        self._tidy(self.intent.creates)

    def _finish(self) -> None:
        self._tidy(self.intent.removes)
        self._end(EditCommitted(receipt=self.intent.receipt))

    def _abandon(self, back: list[FileSwap], left: list[int]) -> None:
        self._go_back(back)
        paths = [self.intent.files[at].path for at in left]
        self._end(EditAbandoned(receipt=self.intent.receipt, left=paths))

    def _end(self, event: EditCommitted | EditAbandoned) -> None:
        with self.journal.write() as writer:
            if self._is_listed(writer.tx):
                writer.append(event)

    def _is_open(self) -> bool:
        with self.ledger.db.read() as tx:
            return self._is_listed(tx)

    def _is_listed(self, tx: Transaction) -> bool:
        return self.intent.receipt in index.open_receipts(tx, self.journal.id)
