"""Edits that have an intent and no receipt: finishing them, or putting the files back."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.contents import stored_content
from counterfoil.workspace.events import EditAbandoned, EditCommitted, EditIntent
from counterfoil.workspace.memory import is_foreign_memory
from counterfoil.workspace.mounts import Changed, Content, hash_of
from counterfoil.workspace.replies import Refusal, listed
from counterfoil.workspace.table import Change, MountTable, Place

_OPEN = (
    "SELECT s.id, s.name, e.position FROM open_edits e JOIN sessions s ON s.id = e.session WHERE s.tenant = ?"
)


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
            for session_id, name, position in tx.all(_OPEN, ledger.tenant):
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

    def give_up(self, changes: Sequence[Change], not_ours: str | None) -> str:
        """Go back after a failure in this process, which still holds the contents. Say how things stand."""
        with suppress(CounterfoilError, Changed):
            if self._is_open():
                self._tidy()
                moved, _, left = self._survey()
                ours = [at for at in moved if self.places[at].path != not_ours]
                left = [at for at in left if self.places[at].path != not_ours]
                back = [Change(self.places[at], moved[at], changes[at].before) for at in ours]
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

    def _restorations(self, found: dict[int, Content | None], *, forward: bool) -> list[Change] | None:
        changes = []
        for at, now in found.items():
            version = self.intent.files[at].after if forward else self.intent.files[at].before
            content = stored_content(self.ledger.catalog, version) if version else None
            if version and content is None:
                return None
            changes.append(Change(self.places[at], now, content))
        return changes

    def _tidy(self, directories: Sequence[str] = ()) -> None:
        self.table.tidy(self.places, self.intent.receipt, directories)

    def _go_back(self, changes: list[Change]) -> None:
        self.table.swap(changes[::-1], self.intent.receipt)
        self._tidy(self.intent.creates)

    def _finish(self) -> None:
        self._tidy(self.intent.removes)
        self._end(EditCommitted(receipt=self.intent.receipt))

    def _abandon(self, back: list[Change], left: list[int]) -> None:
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
        sql = "SELECT 1 FROM open_edits WHERE session = ? AND receipt = ?"
        return tx.one(sql, self.journal.id, self.intent.receipt) is not None
