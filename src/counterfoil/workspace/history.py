"""What a session has read and changed: a fold of its workspace events."""

from dataclasses import dataclass, field

from counterfoil.ledger.journal import Fold
from counterfoil.ledger.records import Record
from counterfoil.workspace.events import (
    Checked,
    EditAbandoned,
    EditCommitted,
    EditIntent,
    EditKeyed,
    FileRead,
    MatchFailed,
    Restored,
)
from counterfoil.workspace.replies import Refusal, listed


@dataclass
class Edit:
    """An edit that was committed."""

    intent: EditIntent
    position: int
    at_ms: int
    checks: dict[str, Checked] = field(default_factory=dict)  # the latest run of each
    undone_by: "Edit | None" = None

    @property
    def id(self) -> str:
        return self.intent.receipt

    @property
    def stands(self) -> bool:
        """Whether it was never undone, or its undoing was undone."""
        stands, undo = True, self.undone_by
        while undo:
            stands, undo = not stands, undo.undone_by
        return stands


class History(Fold):
    kinds = frozenset(
        event.kind
        for event in (
            FileRead,
            EditIntent,
            EditCommitted,
            EditAbandoned,
            EditKeyed,
            MatchFailed,
            Checked,
            Restored,
        )
    )

    def __init__(self) -> None:
        self.seen: dict[str, str | None] = {}  # the read permits: a path, and its hash as last seen
        self.edits: dict[str, Edit] = {}
        self.open: dict[str, EditIntent] = {}
        self.by_fingerprint: dict[bytes, Edit] = {}
        self.by_key: dict[bytes, Edit] = {}
        self.by_call: dict[str, Edit] = {}
        self.handles: dict[str, str] = {}  # by hash
        self.misses_ms: dict[str, list[int]] = {}
        self.left_in_doubt: dict[bytes, list[str]] = {}  # by fingerprint: files that may hold a lost edit
        self.restored_at = 0

    def apply(self, record: Record) -> None:
        match event := record.event:
            case FileRead(mount=str()):
                self.seen[event.path] = event.sha256
                if event.sha256 and event.handle:
                    self.handles[event.sha256] = event.handle
            case EditIntent():
                self.open[event.receipt] = event
            case EditCommitted() if intent := self.open.pop(event.receipt, None):
                self._commit(Edit(intent, record.position, record.at_ms))
            case EditAbandoned() if intent := self.open.pop(event.receipt, None):
                if intent.fingerprint and event.left:
                    self.left_in_doubt[intent.fingerprint] = event.left
            case EditKeyed() if event.receipt in self.edits:
                self.by_key[event.key] = self.edits[event.receipt]
            case MatchFailed():
                self.misses_ms.setdefault(event.path, []).append(record.at_ms)
            case Checked() if event.receipt in self.edits:
                self.edits[event.receipt].checks[event.check] = event
            case Restored():
                self.restored_at = record.position

    def _commit(self, receipt: Edit) -> None:
        intent = receipt.intent
        self.edits[receipt.id] = receipt
        if intent.fingerprint:
            self.by_fingerprint[intent.fingerprint] = receipt
            self.left_in_doubt.pop(intent.fingerprint, None)
        if intent.key:
            self.by_key[intent.key] = receipt
        if intent.call:
            self.by_call[intent.call] = receipt
        for undone in self.edits.keys() & set(intent.undoes) - {receipt.id}:
            self.edits[undone].undone_by = receipt
        for file in intent.files:
            self.handles |= {each.sha256: each.handle for each in (file.before, file.after) if each}
            self.misses_ms.pop(file.path, None)
            if intent.unseen:
                continue
            if file.permits:
                self.seen[file.path] = file.hashes[1]
            else:
                self.seen.pop(file.path, None)

    def is_taken(self, key: bytes) -> bool:
        return key in self.by_key or any(intent.key == key for intent in self.open.values())

    def has_seen(self, path: str, sha256: str | None) -> bool:
        return path in self.seen and self.seen[path] == sha256

    def edit(self, id: str) -> Edit:
        if isinstance(id, str) and id in self.edits:
            return self.edits[id]
        latest = listed(list(self.edits)[:-4:-1])
        advice = f"Its latest: {latest}." if latest else "It has made no edits."
        raise Refusal("not_found", "not_found", f"This session has no receipt {str(id)[:60]!a}. {advice}")
