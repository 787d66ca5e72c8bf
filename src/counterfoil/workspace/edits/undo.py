"""Reversing receipts. An undo is an edit like any other: all or nothing, and with a receipt of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from counterfoil.artifacts.bodies.read import counted
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import digest
from counterfoil.workspace.edit_log import CommittedEdit, EditLog, Undoable
from counterfoil.workspace.edits.commit import Committer, EditPlan
from counterfoil.workspace.edits.selection import Selection, select
from counterfoil.workspace.events import FileChange
from counterfoil.workspace.mounts.storage import Content, hash_of
from counterfoil.workspace.mounts.table import Attached, FileSwap, MountTable, Place
from counterfoil.workspace.read import FileReader
from counterfoil.workspace.replies import Refusal, Reply, listed
from counterfoil.workspace.text.unified import of_contents
from counterfoil.workspace.versions import stored_content

_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Undoer:
    ledger: Ledger
    journal: Journal
    table: MountTable
    committer: Committer
    reader: FileReader

    def undo(self, receipt: str | None, *, unseen: bool) -> Reply:
        """Reverse one edit or, with none, every edit of the session that stands."""
        while (chosen := select(self._edits(), receipt=receipt)).receipts:
            if reply := self.reverse(chosen, lambda: select(self._edits(), receipt=receipt), unseen=unseen):
                return reply
        return nothing_to_undo(self._edits(), receipt)

    def reverse(
        self,
        chosen: Selection,
        again: Callable[[], Selection],
        *,
        unseen: bool,
        dry_run: bool = False,
        shown: str | None = None,
    ) -> Reply | None:
        """Reverse edits of this session. None if a rival came first, so that choosing `again` differs."""
        edits = cast(list[CommittedEdit], chosen.receipts)
        steps: dict[Place, list[FileChange]] = {}
        for edit in edits:
            for file in edit.intent.files:
                if file.is_real and chosen.takes(edit, file.location):
                    steps.setdefault(self.place_of(file), []).append(file)
        if chosen.takes_undone and not steps:
            return nothing_to_undo(self._edits(), None)
        with self.committer.owning() as owner, self.committer.locked(steps):
            if again().ids != chosen.ids:
                return None
            plan = self._plan(chosen.ids, steps, dry_run)
            real = [change for change in plan.changes if change.is_real]
            name = plan_name(chosen.ids, [(place.path, *map(hash_of, both)) for place, *both in real], shown)
            data = {"applied": not dry_run, "replayed": False, "undone": chosen.ids}
            if dry_run:
                diffs = {
                    place.path: of_contents(place.path, *(each.data if each else b"" for each in contents))
                    for place, *contents in real
                }
                removed = [change.place.path for change in real if not change.after]
                preview = {"diffs": diffs, "plan": name, "removed": removed}
                return Reply("completed", None, plan.summary, data=data | preview)
            made = self.committer.commit(
                plan,
                tool="undo_edit",
                owner=owner,
                removes=[directory for edit in edits for directory in edit.intent.creates],
                unseen=unseen,
                **chosen.marks([file.location for files in steps.values() for file in files]),
            )
        return Reply(
            "completed", None, f"{plan.summary}\nReceipt: {made.id}.", data={"receipt": made.id, **data}
        )

    def place_of(self, file: FileChange) -> Place:
        if file.mount in self.table.mounts:
            return self.table.find(file.path, follow=False, write=True)
        if place := self.table.at_location(file.location):  # the same directory, under another prefix
            return self.table.find(place.path, follow=False, write=True)
        message = (
            f"{file.path} is on the mount {file.mount}, which was not given. Nothing was written. Mount it."
        )
        raise Refusal("denied", "not_mounted", message, applied=False)

    def _edits(self) -> list[CommittedEdit]:
        with self.journal.folded(EditLog) as history:
            return history.edits()

    def _plan(self, ids: Sequence[str], steps: dict[Place, list[FileChange]], dry_run: bool) -> EditPlan:
        files = {place: self._current(place) for place in steps}
        if later := [
            place.shown for place, now in files.items() if not _leads_back(hash_of(now), steps[place])
        ]:
            raise Refusal(
                "conflict",
                "changed_after_edit",
                f"{listed(later)} changed after the edit, and undoing it would overwrite that work. "
                "Nothing was written. Undo later receipts first, or reverse the change with a new edit.",
                reads=later,
                applied=False,
            )
        changes = [
            FileSwap(place, now, self._original(place, steps[place][0], now)) for place, now in files.items()
        ]
        changes.sort(key=lambda change: change.after is None)  # a moved file is never in neither place
        restored = [c.place.shown for c in changes if c.after and c.is_real]
        removed = [c.place.shown for c in changes if not c.after and c.is_real]
        did = ("Would undo", "Would restore", "Would remove") if dry_run else ("Undid", "Restored", "Removed")
        sentences = [f"{did[0]} {ids[0] if len(ids) == 1 else counted(len(ids), 'edit')}."]
        sentences += [f"{did[1]} {listed(restored, _NAMES_SHOWN)}."] if restored else []
        sentences += [f"{did[2]} {listed(removed, _NAMES_SHOWN)}."] if removed else []
        return EditPlan(changes, " ".join(sentences))

    def _current(self, place: Place) -> Content | None:
        try:
            return self.reader.current(place)
        except Refusal as refusal:
            if refusal.code != "is_directory":
                raise
        message = f"{place.shown} is now a directory. Nothing was written. Undo one receipt at a time."
        raise Refusal("conflict", "changed_after_edit", message, applied=False)

    def _original(self, place: Place, first: FileChange, now: Content | None) -> Content | None:
        if first.before is None:
            return None
        if first.before.sha256 == hash_of(now):
            return now
        if content := stored_content(self.ledger.catalog, first.before):
            return content
        raise Refusal(
            "failed",
            "content_unavailable",
            f"The earlier content of {place.shown} was scrubbed, deleted or damaged in the store. "
            "Nothing was written. Restore the file from version control or a backup.",
            applied=False,
        )


def plan_name(ids: Sequence[str], moves: object, shown: str | None) -> str:
    """A digest of all that an undo would do. Refuses if a dry run has `shown` another."""
    name = digest(ids, repr(moves)).hex()
    if shown not in (None, name):
        message = "The files or the session have changed since the undo was shown. Nothing was changed."
        raise Refusal("conflict", "plan_changed", f"{message} Look at it again.", applied=False)
    return name


def nothing_to_undo(every: Sequence[Undoable], id: str | None) -> Reply:
    undo = next(
        (undo for each in every if each.id == id for undo in reversed(each.undos) if undo.stands), None
    )
    if undo is None:
        text = "This session has no edits to undo."
        if any(each.stands and not each.reverses for each in every):
            text = "None of this session's edits fits the request."
        return Reply("completed", None, f"{text} Nothing was written.", data={"applied": False, "undone": []})
    data = {"receipt": undo.id, "applied": False, "replayed": True, "undone": undo.reverses}
    return Reply("completed", None, f"{id} was already undone, by {undo.id}. Nothing was written.", data=data)


def _leads_back(now: str | None, steps: list[FileChange]) -> bool:
    """Whether stepping back from the file as it is passes over nobody else's work."""
    for before, after in (step.hashes for step in reversed(steps)):
        if now == after:
            now = before
    return now == steps[0].hashes[0]


def undoer_for(ledger: Ledger, journal: Journal, attached: Sequence[Attached]) -> Undoer:
    """For the owner's undo. An edit that was cut off is first finished, or rolled back."""
    table = MountTable(attached, ledger.limits)
    committer = Committer(ledger, journal, table)
    committer.recover()
    return Undoer(ledger, journal, table, committer, FileReader(ledger, journal, table, uses_pins=True))
