"""What a session has read and changed: a fold of its workspace events."""

import hashlib
import posixpath
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from msgspec import Struct

from counterfoil.ledger.journal import Fold, Read
from counterfoil.ledger.records import Record
from counterfoil.values import to_bytes
from counterfoil.workspace.events import (
    Checked,
    EditAbandoned,
    EditCommitted,
    EditIntent,
    EditKeyed,
    FileRead,
    MatchFailed,
    Part,
    Restored,
    TreeChanged,
)
from counterfoil.workspace.mounts.paths import within
from counterfoil.workspace.replies import Refusal, listed

By = Literal["id", "call", "key", "fingerprint"]  # what an edit is found by

_RECENT_EVENTS = 512
_HASH_BYTES = 5


@dataclass(eq=False, kw_only=True)
class Undoable:
    """A receipt, with the undos that name it and, if it is an undo itself, the receipts that it names."""

    position: int
    at_ms: int
    undos: list["Undoable"] = field(default_factory=list)
    targets: list["Undoable"] = field(default_factory=list)

    @property
    def record(self) -> EditIntent | TreeChanged:
        raise NotImplementedError

    @property
    def locations(self) -> list[str]:
        """Of the files that it changed."""
        raise NotImplementedError

    def meanings_of(self, path: str) -> list[str]:
        """The locations that a path may mean, if it is spelled as in this receipt."""
        raise NotImplementedError

    @property
    def id(self) -> str:
        return self.record.receipt

    @property
    def reverses(self) -> list[str]:
        return [*self.record.undoes, *self.record.partly]

    @cached_property
    def only(self) -> frozenset[str]:
        return frozenset(self.record.only)

    @property
    def stands(self) -> bool:
        """Whether it was never undone whole, or that undoing was undone."""
        return self.stands_at(None)

    def stands_at(self, location: str | None) -> bool:
        for undo in reversed(self.undos):
            if (location in undo.only or self.id not in undo.record.partly) and undo.stands_at(location):
                return False
        return True


@dataclass(eq=False, kw_only=True)
class CommittedEdit(Undoable):
    intent: EditIntent
    checks: dict[str, Checked] = field(default_factory=dict)  # the latest run of each

    @property
    def record(self) -> EditIntent:
        return self.intent

    @cached_property
    def locations(self) -> list[str]:
        return [file.location for file in self.intent.files if file.is_real]

    def meanings_of(self, path: str) -> list[str]:
        return [
            posixpath.join(file.location.removesuffix(inside), named)
            for file in self.intent.files
            if (inside := within(file.path, file.mount))
            and (named := within(posixpath.join(file.mount, path), file.mount))
        ]


@dataclass(eq=False, kw_only=True)
class CommittedCommand(Undoable):
    event: TreeChanged

    @property
    def record(self) -> TreeChanged:
        return self.event

    @cached_property
    def locations(self) -> list[str]:
        return [
            path.rstrip("/") for path in (*(file.path for file in self.event.files), *self.event.uncovered)
        ]

    def meanings_of(self, path: str) -> list[str]:
        return [posixpath.join(self.event.root, path)]


@dataclass(slots=True)
class KnownContent:
    """What the session has of the content with some hash."""

    handle: str | None = None
    is_whole: bool = False  # nothing of it is unread
    parts: list[Part] = field(default_factory=list)  # those that were read, until then
    position: int = 0  # of the last event about it

    def first_unread(self) -> int:
        """The offset of the first character that no page has shown."""
        offset = 0
        for start, end, total in sorted(self.parts):
            if start <= offset and total == self.parts[-1][2]:  # or else it was read in another encoding
                offset = max(offset, end)
        return offset


class _Saved(Struct):
    seen: dict[str, str | None]
    open: dict[str, EditIntent]
    misses_ms: dict[str, list[int]]
    left_in_doubt: dict[bytes, list[str]]
    restored_at: int
    hashes: bytes
    contents: dict[str, KnownContent]
    edits: list[tuple[int, int, EditIntent, dict[str, Checked]]]
    named: dict[bytes, str]


class EditLog(Fold):
    """Its checkpoint has each file as it was last seen, the recent edits, and a short hash of every name.

    So a resumed log can tell that a content or an edit is new. For an old one, it folds from the start.
    """

    checkpoint, Saved = "edits", _Saved
    kinds = frozenset(
        event.kind
        for event in (
            *(FileRead, EditIntent, EditCommitted, EditAbandoned, EditKeyed),
            *(MatchFailed, Checked, Restored, TreeChanged),
        )
    )

    def __init__(self) -> None:
        self.seen: dict[str, str | None] = {}  # the read permits: a path, and its hash as last seen
        self.open: dict[str, EditIntent] = {}
        self.misses_ms: dict[str, list[int]] = {}
        self.left_in_doubt: dict[bytes, list[str]] = {}  # by fingerprint: files that may hold a lost edit
        self.restored_at = 0
        self._contents: dict[str, KnownContent] = {}
        self._receipts: dict[str, Undoable] = {}
        self._named: dict[bytes, CommittedEdit] = {}
        self._hashes = bytearray()  # of all that the contents and edits were ever found by

    def content(self, sha256: str) -> KnownContent:
        if sha256 not in self._contents:
            self._complete_if_it_had(to_bytes(sha256))
        return self._contents.get(sha256) or KnownContent()

    def find(self, by: By, name: str | bytes) -> CommittedEdit | None:
        if (full := _full_name(by, name)) not in self._named:
            self._complete_if_it_had(full)
        return self._named.get(full)

    def _complete_if_it_had(self, name: bytes) -> None:
        if self.read and _hash(name) in self._hashes:
            self.complete()

    def receipts(self) -> list[Undoable]:
        """Of edits and of commands, oldest first."""
        self.complete()
        return list(self._receipts.values())

    def edits(self) -> list[CommittedEdit]:
        return [each for each in self.receipts() if isinstance(each, CommittedEdit)]

    def edit(self, id: str) -> CommittedEdit:
        if isinstance(id, str) and (found := self.find("id", id)):
            return found
        latest = listed([each.id for each in self.edits()[:-4:-1]])
        advice = f"Its latest: {latest}." if latest else "It has made no edits."
        raise Refusal("not_found", "not_found", f"This session has no receipt {str(id)[:60]!a}. {advice}")

    def is_taken(self, key: bytes) -> bool:
        return bool(self.find("key", key)) or any(intent.key == key for intent in self.open.values())

    def has_seen(self, path: str, sha256: str | None) -> bool:
        return path in self.seen and self.seen[path] == sha256

    def apply(self, record: Record) -> None:
        """Whatever may `complete` the log comes before any change to it."""
        position, at_ms, event = record
        match event:
            case FileRead(mount=str()):
                self._read(event, position)
                self.seen[event.path] = event.sha256
            case EditIntent():
                self.open[event.receipt] = event
            case EditCommitted() if intent := self.open.get(event.receipt):
                self._commit(CommittedEdit(intent=intent, position=position, at_ms=at_ms))
            case TreeChanged():
                command = CommittedCommand(event=event, position=position, at_ms=at_ms)
                if command.reverses:
                    self.complete()
                self._add(command)
            case EditAbandoned() if intent := self.open.pop(event.receipt, None):
                if intent.fingerprint and event.left:
                    self.left_in_doubt[intent.fingerprint] = event.left
            case EditKeyed() if edit := self.find("id", event.receipt):
                self._name(edit, "key", event.key)
            case MatchFailed():
                self.misses_ms.setdefault(event.path, []).append(at_ms)
            case Checked() if edit := self.find("id", event.receipt):
                edit.checks[event.check] = event
            case Restored():
                self.restored_at = position

    def _touch(self, hashes: list[str], position: int) -> list[KnownContent]:
        for sha256 in hashes:
            self.content(sha256)
        for sha256 in hashes:
            if sha256 not in self._contents:
                self._contents[sha256] = KnownContent()
                self._hashes += _hash(to_bytes(sha256))
            self._contents[sha256].position = position
        return [self._contents[sha256] for sha256 in hashes]

    def _read(self, event: FileRead, position: int) -> None:
        if not event.sha256:
            return
        [content] = self._touch([event.sha256], position)
        content.handle = event.handle or content.handle
        if event.part:
            content.parts.append(event.part)
        if not event.part or content.first_unread() >= event.part[2]:
            content.is_whole, content.parts = True, []

    def _name(self, edit: CommittedEdit, by: By, name: str | bytes | None) -> None:
        if name:
            self._named[full := _full_name(by, name)] = edit
            self._hashes += _hash(full)

    def _add(self, receipt: Undoable) -> None:
        receipt.targets = [
            self._receipts[id] for id in dict.fromkeys(receipt.reverses) if id in self._receipts
        ]
        for target in receipt.targets:
            target.undos.append(receipt)
        self._receipts[receipt.id] = receipt

    def _commit(self, receipt: CommittedEdit) -> None:
        intent = receipt.intent
        if receipt.reverses:
            self.complete()
        versions = [each for file in intent.files for each in (file.before, file.after) if each]
        contents = self._touch([each.sha256 for each in versions], receipt.position)
        for version, content in zip(versions, contents, strict=True):
            content.handle = version.handle
        del self.open[receipt.id]
        self._name(receipt, "id", receipt.id)
        self._name(receipt, "call", intent.call)
        self._name(receipt, "key", intent.key)
        self._name(receipt, "fingerprint", intent.fingerprint)
        self.left_in_doubt.pop(intent.fingerprint or b"", None)
        self._add(receipt)
        for file in intent.files:
            self.misses_ms.pop(file.path, None)
            if intent.unseen:
                continue
            if file.permits:
                before, self.seen[file.path] = file.hashes
                is_revised = intent.tool in ("edit_files", "append")
                is_new = before is None and intent.tool == "append"
                was_whole = before is not None and self._contents[before].is_whole
                if file.after and (intent.tool == "write_file" or is_new or (is_revised and was_whole)):
                    self._contents[file.after.sha256].is_whole = True
            else:
                self.seen.pop(file.path, None)

    @property
    def weight(self) -> int:
        return len(self.seen)

    def saved(self) -> _Saved:
        """An edit that undoes or was undone is left out, since it stands or falls with others."""
        since, current = self.position - _RECENT_EVENTS, set(self.seen.values())
        edits = {
            each.id: (each.position, each.at_ms, each.intent, each.checks)
            for each in self._receipts.values()
            if each.position > since and isinstance(each, CommittedEdit) and not (each.undos or each.targets)
        }
        contents = [
            (sha256, each)
            for sha256, each in self._contents.items()
            if each.position > since or sha256 in current
        ]
        named = [(name, each.id) for name, each in self._named.items() if each.position > since]
        return _Saved(
            *(self.seen, self.open, self.misses_ms, self.left_in_doubt, self.restored_at),
            hashes=bytes(self._hashes),
            contents=dict(sorted(contents)),
            edits=list(edits.values()),
            named={name: id for name, id in sorted(named) if id in edits},
        )

    def resume(self, saved: _Saved, read: Read) -> None:
        self.seen, self.open, self.misses_ms = saved.seen, saved.open, saved.misses_ms
        self.left_in_doubt, self.restored_at = saved.left_in_doubt, saved.restored_at
        self._contents, self._hashes, self.read = saved.contents, bytearray(saved.hashes), read
        edits = {
            intent.receipt: CommittedEdit(position=position, at_ms=at_ms, intent=intent, checks=checks)
            for position, at_ms, intent, checks in saved.edits
        }
        self._receipts = dict(edits)
        self._named = {name: edits[id] for name, id in saved.named.items()}


def _full_name(by: By, name: str | bytes) -> bytes:
    return b"%s %s" % (by.encode(), to_bytes(name) if isinstance(name, str) else name)


def _hash(name: bytes) -> bytes:
    return hashlib.sha256(name).digest()[:_HASH_BYTES]
