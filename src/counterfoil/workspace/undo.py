"""Reversing receipts. An undo is an edit like any other: all or nothing, and with a receipt of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.artifacts.text import counted
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.commits import Committer, Plan
from counterfoil.workspace.contents import stored_content
from counterfoil.workspace.events import FileChange
from counterfoil.workspace.history import Edit, History
from counterfoil.workspace.mounts import Content, hash_of
from counterfoil.workspace.reading import Reader
from counterfoil.workspace.replies import Refusal, Reply, listed
from counterfoil.workspace.table import Change, MountTable, Place

_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Undoer:
    ledger: Ledger
    journal: Journal
    table: MountTable
    committer: Committer
    reader: Reader

    def undo(self, receipt: str | None, *, unseen: bool) -> Reply:
        """Reverse one receipt or, with none, every edit of the session that stands."""
        while targets := self._targets(receipt):
            steps: dict[Place, list[FileChange]] = {}
            for target in targets:
                for file in target.intent.files:
                    if len(set(file.hashes)) > 1:  # or else there is nothing to reverse, whatever came later
                        steps.setdefault(self._place(file), []).append(file)
            with self.committer.owning() as owner, self.committer.locked(steps):
                ids = [target.id for target in targets]
                if ids != [target.id for target in self._targets(receipt)]:
                    continue  # a rival came first
                made = self.committer.commit(
                    self._plan(ids, steps),
                    tool="undo_edit",
                    owner=owner,
                    undoes=ids,
                    removes=[directory for target in targets for directory in target.intent.creates],
                    unseen=unseen,
                )
            data = {"receipt": made.id, "applied": True, "replayed": False, "undone": ids}
            return Reply("completed", None, f"{made.intent.summary}\nReceipt: {made.id}.", data=data)
        return self._nothing_to_undo(receipt)

    def _place(self, file: FileChange) -> Place:
        if file.mount in self.table.mounts:
            return self.table.find(file.path, follow=False, write=True)
        if place := self.table.at_location(file.location):  # the same directory, under another prefix
            return self.table.find(place.path, follow=False, write=True)
        message = (
            f"{file.path} is on the mount {file.mount}, which was not given. Nothing was written. Mount it."
        )
        raise Refusal("denied", "not_mounted", message, applied=False)

    def _targets(self, id: str | None) -> list[Edit]:
        with self.journal.folded(History) as history:
            if id is not None:
                return [receipt] if (receipt := history.edit(id)).stands else []
            return [each for each in history.edits.values() if each.stands and not each.intent.undoes]

    def _nothing_to_undo(self, id: str | None) -> Reply:
        with self.journal.folded(History) as history:
            undo = None if id is None else history.edit(id).undone_by
        if undo is None:
            text = "This session has no edits to undo. Nothing was written."
            return Reply("completed", None, text, data={"applied": False, "undone": []})
        data = {"receipt": undo.id, "applied": False, "replayed": True, "undone": undo.intent.undoes}
        return Reply(
            "completed", None, f"{id} was already undone, by {undo.id}. Nothing was written.", data=data
        )

    def _plan(self, ids: Sequence[str], steps: dict[Place, list[FileChange]]) -> Plan:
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
            Change(place, now, self._original(place, steps[place][0], now)) for place, now in files.items()
        ]
        changes.sort(key=lambda change: change.after is None)  # a moved file is never in neither place
        restored = [c.place.shown for c in changes if c.after and c.is_real]
        removed = [c.place.shown for c in changes if not c.after and c.is_real]
        sentences = [f"Undid {ids[0] if len(ids) == 1 else counted(len(ids), 'edit')}."]
        sentences += [f"Restored {listed(restored, _NAMES_SHOWN)}."] if restored else []
        sentences += [f"Removed {listed(removed, _NAMES_SHOWN)}."] if removed else []
        return Plan(changes, " ".join(sentences))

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


def _leads_back(now: str | None, steps: list[FileChange]) -> bool:
    """Whether stepping back from the file as it is passes over nobody else's work."""
    for before, after in (step.hashes for step in reversed(steps)):
        if now == after:
            now = before
    return now == steps[0].hashes[0]
