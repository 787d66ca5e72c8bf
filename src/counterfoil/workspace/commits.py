"""Replacing files all or nothing: the intent, then the files, then the receipt; and what follows a kill."""

import errno
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from counterfoil.artifacts.catalog import random_name
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.attempts import enclosing_keys
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.contents import Versions
from counterfoil.workspace.events import EditCommitted, EditIntent, FileChange
from counterfoil.workspace.history import Edit, History
from counterfoil.workspace.mounts import Changed
from counterfoil.workspace.recovery import Unfinished
from counterfoil.workspace.replies import Refusal, reply_to
from counterfoil.workspace.table import Change, MountTable, Place

POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Plan:
    """`unread` places get content that the session has not seen. `details` are fields of the intent."""

    changes: Sequence[Change]
    summary: str
    unread: Collection[Place] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


class Committer:
    def __init__(self, ledger: Ledger, journal: Journal, table: MountTable) -> None:
        self._ledger, self._journal, self._table = ledger, journal, table

    @contextmanager
    def owning(self) -> Iterator[int]:
        """A token that tells others that this edit, or its check, still has someone at work on it."""
        owner = self._ledger.db.owners.claim()
        try:
            yield owner
        finally:
            self._ledger.db.owners.release(owner)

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

    def commit(self, plan: Plan, **details: Any) -> Edit:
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
                return writer.folded(History).edit(intent.receipt)
        except BaseException as error:
            state = edit.give_up(plan.changes, error.path if isinstance(error, Changed) else None)
            if isinstance(error, Changed):
                shown = self._table.shown(error.path)
                message = f"{shown} changed during this edit. {state} Read it again, then redo the edit."
                raise Refusal("conflict", "file_changed", message, reads=[shown]) from None
            if isinstance(error, CounterfoilError):
                raise _with_state(error, state) from error
            raise

    def _intend(self, plan: Plan, details: Mapping[str, Any]) -> EditIntent:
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
                if intent.key and writer.folded(History).is_taken(intent.key):
                    raise key_reused()  # by a rival on other files, whose locks are not ours
                versions.publish(writer.tx)
                writer.append(intent)
        return intent

    def _file(self, change: Change, versions: Versions, plan: Plan, tool: str) -> FileChange:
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
