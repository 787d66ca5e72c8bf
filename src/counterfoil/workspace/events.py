"""The events of a workspace. Their kinds and fields are the stored format: add, never change."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from counterfoil.db import Transaction
from counterfoil.ledger import marks
from counterfoil.ledger.events import StoredEvent

CheckStatus = Literal["passed", "failed", "timed_out"]
DriftPolicy = Literal["strict", "warn", "off"]
Part = tuple[int, int, int]  # of a text: the characters at which it starts and ends, and how many there are

# The topic of the marks on the last word about each file outside a mount, which a host's hooks read.
SEEN = "seen"
UNWATCHED = "unwatched"


class MountRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`location` holds no credentials. Unless the mount `reopens`, it takes more than that to open it."""

    prefix: str
    location: str
    read_only: bool = False
    live: bool = False
    reopens: bool = False


class Mounted(StoredEvent, frozen=True, kw_only=True):
    """Where these prefixes are from here on. Relative paths start at the first."""

    kind = "mounted"
    mounts: list[MountRecord]


class Restored(StoredEvent, frozen=True, kw_only=True):
    """All before this came from a snapshot, so no location or command in it is trusted."""

    kind = "restored"
    on_drift: DriftPolicy

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        marks.clear(tx, session_id, SEEN)


class FileRead(StoredEvent, frozen=True, kw_only=True):
    """The session saw a file with this hash or, with none, saw that there is no such file.

    With no `mount`, another tool read it, and `path` is on local disk.
    """

    kind = "file_read"
    path: str
    mount: str | None = None
    sha256: str | None = None
    token: str | None = None
    revision: str | None = None
    handle: str | None = None
    watched: bool = True  # or else it leaves no fingerprint
    leads_to: str | None = None  # for a path with a link in it: the file, which has a read of its own
    part: Part | None = None  # unless it saw all

    def handles(self) -> Iterable[str]:
        return [self.handle] if self.handle else ()

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        if self.mount is None and self.sha256 and self.watched:
            marks.put(tx, session_id, SEEN, self.path, position)


class FileWritten(StoredEvent, frozen=True, kw_only=True):
    """Another tool of the session changed this file or directory."""

    kind = "file_written"
    path: str
    mount: str | None = None

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        marks.remove(tx, session_id, SEEN, self.path)


class Unpinned(StoredEvent, frozen=True, kw_only=True):
    kind = "unpinned"
    paths: list[str]


class DriftTold(StoredEvent, frozen=True, kw_only=True):
    """The notice before this one named the changes that have this digest."""

    kind = "drift_told"
    digest: bytes


class DriftAccepted(StoredEvent, frozen=True, kw_only=True):
    """Each path's hash from here on, or None for one that is no longer watched."""

    kind = "drift_accepted"
    sha256: dict[str, str | None]

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        for path in self.sha256:
            marks.move(tx, session_id, SEEN, path, position)


class DriftCleared(StoredEvent, frozen=True, kw_only=True):
    """A restored session passed its strict check, so later resumes are ordinary ones."""

    kind = "drift_cleared"


class Version(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A file's content. A scrub may rewrite what `handle` holds, and never changes `sha256`."""

    sha256: str
    handle: str
    is_link: bool = False
    mode: int | None = None


class FileChange(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    path: str
    mount: str
    location: str
    before: Version | None = None
    after: Version | None = None
    permits: bool = True  # or else the session has not seen all of `after`
    watched: bool = True  # or else it leaves no fingerprint
    leads_to: str | None = None  # for a path with a link in it: the file, which has a read of its own

    @property
    def hashes(self) -> tuple[str | None, str | None]:
        return (self.before.sha256 if self.before else None, self.after.sha256 if self.after else None)

    @property
    def is_real(self) -> bool:
        return len(set(self.hashes)) > 1


class EditIntent(StoredEvent, frozen=True, kw_only=True):
    """Files are about to be replaced, in this order. It holds all that is needed to finish or go back."""

    kind = "edit_intent"
    receipt: str
    tool: str
    files: list[FileChange]
    summary: str
    owner: int
    fingerprint: bytes | None = None
    key: bytes | None = None
    call: str | None = None  # the call that made it
    check: str | None = None
    creates: list[str] = msgspec.field(default_factory=list)  # the locations of directories
    removes: list[str] = msgspec.field(default_factory=list)  # likewise, if they are left empty
    drops: str | None = None  # a directory of the last file's mount that is moved or deleted whole
    undoes: list[str] = msgspec.field(default_factory=list)
    partly: list[str] = msgspec.field(default_factory=list)  # receipts that it undoes at `only`
    only: list[str] = msgspec.field(default_factory=list)  # locations
    unseen: bool = False  # made behind the agent's back, so it permits nothing

    def handles(self) -> Iterable[str]:
        return [version.handle for file in self.files for version in (file.before, file.after) if version]

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        tx.run("INSERT INTO open_edits VALUES (?, ?, ?)", session_id, self.receipt, position)


class _EditEnded(StoredEvent, frozen=True, kw_only=True):
    receipt: str

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        tx.run("DELETE FROM open_edits WHERE session = ? AND receipt = ?", session_id, self.receipt)


class EditCommitted(_EditEnded, frozen=True, kw_only=True):
    """Every file was replaced, durably. With its intent, this is the receipt."""

    kind = "edit_committed"
    # By path: the token and the revision that the backend gave for the new content.
    tokens: dict[str, tuple[str | None, str | None]] = msgspec.field(default_factory=dict)


class EditAbandoned(_EditEnded, frozen=True, kw_only=True):
    """The files are as they were before, but for those `left` as they were found."""

    kind = "edit_abandoned"
    left: list[str] = msgspec.field(default_factory=list)


class EditKeyed(StoredEvent, frozen=True, kw_only=True):
    """A retry came under a new key, which from here on names the same receipt."""

    kind = "edit_keyed"
    receipt: str
    key: bytes


class MatchFailed(StoredEvent, frozen=True, kw_only=True):
    kind = "match_failed"
    path: str


class Checked(StoredEvent, frozen=True, kw_only=True):
    """A check of a receipt ended. `ending` is the last of its output, and `handle` holds all of it."""

    kind = "checked"
    receipt: str
    check: str
    status: CheckStatus
    exit_code: int | None
    handle: str
    ending: str

    def handles(self) -> Iterable[str]:
        return [self.handle]


class ChangedPath(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The hashes are None for nothing there, and empty for a directory, a link or an ignored file."""

    path: str
    before: str | None = None
    after: str | None = None


class Overlap(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Another call that ran in the same directory. `session` is empty for one of the same session."""

    call: str
    session: str = ""


class TreeChanged(StoredEvent, frozen=True, kw_only=True):
    """The receipt of a watched call or, with no `call`, of an undo of one. It names no content."""

    kind = "tree_changed"
    receipt: str
    root: str
    files: list[ChangedPath]
    looks: list[int]  # those that found the changes, which are kept apart from the ledger
    call: str | None = None
    uncovered: list[str] = msgspec.field(default_factory=list)  # paths that changed, and were not kept
    uncertain: str | None = None  # why a person may have made some of the changes
    meanwhile: list[Overlap] = msgspec.field(default_factory=list)
    unwatched: str | None = None  # why what the call changed is not known
    head: str | None = None  # git's, before the call
    undoes: list[str] = msgspec.field(default_factory=list)  # these three as in an edit's intent
    partly: list[str] = msgspec.field(default_factory=list)
    only: list[str] = msgspec.field(default_factory=list)

    @property
    def is_own(self) -> bool:
        """Whether the session is known to have made the changes."""
        return bool(self.call) and not self.uncertain and not any(each.session for each in self.meanwhile)

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        for file in self.files if self.is_own else ():
            if file.after != "":  # or else its new hash is not known, and the old one stands
                marks.move(tx, session_id, SEEN, file.path, position)


class Unwatched(StoredEvent, frozen=True, kw_only=True):
    """A directory is not watched, so calls get no receipts there. `reason` goes on from "it"."""

    kind = "unwatched"
    root: str
    reason: str

    @property
    def notice(self) -> str:
        return f"{self.root} is not watched, so no command in it can be undone: it {self.reason}."

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        marks.put(tx, session_id, UNWATCHED, self.root, position)
