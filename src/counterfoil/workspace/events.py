"""The events of a workspace. Their kinds and fields are the stored format: add, never change."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from counterfoil.db import Transaction
from counterfoil.ledger.events import Event

CheckStatus = Literal["passed", "failed", "timed_out"]
DriftPolicy = Literal["strict", "warn", "off"]


class MountRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`location` holds no credentials. Unless the mount `reopens`, it takes more than that to open it."""

    prefix: str
    location: str
    read_only: bool = False
    live: bool = False
    reopens: bool = False


class Mounted(Event, frozen=True, kw_only=True):
    """Where these prefixes are from here on. Relative paths start at the first."""

    kind = "mounted"
    mounts: list[MountRecord]


class Restored(Event, frozen=True, kw_only=True):
    """All before this came from a snapshot, so no location or command in it is trusted."""

    kind = "restored"
    on_drift: DriftPolicy


class FileRead(Event, frozen=True, kw_only=True):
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

    def handles(self) -> Iterable[str]:
        return [self.handle] if self.handle else ()


class FileWritten(Event, frozen=True, kw_only=True):
    """Another tool of the session changed this file or directory."""

    kind = "file_written"
    path: str
    mount: str | None = None


class Unpinned(Event, frozen=True, kw_only=True):
    kind = "unpinned"
    paths: list[str]


class DriftTold(Event, frozen=True, kw_only=True):
    """The notice before this one named the changes that have this digest."""

    kind = "drift_told"
    digest: bytes


class DriftAccepted(Event, frozen=True, kw_only=True):
    """Each path's hash from here on, or None for one that is no longer watched."""

    kind = "drift_accepted"
    sha256: dict[str, str | None]


class DriftCleared(Event, frozen=True, kw_only=True):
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


class EditIntent(Event, frozen=True, kw_only=True):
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
    unseen: bool = False  # made behind the agent's back, so it permits nothing

    def handles(self) -> Iterable[str]:
        return [version.handle for file in self.files for version in (file.before, file.after) if version]

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        tx.run("INSERT INTO open_edits VALUES (?, ?, ?)", session_id, self.receipt, position)


class _EditEnded(Event, frozen=True, kw_only=True):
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


class EditKeyed(Event, frozen=True, kw_only=True):
    """A retry came under a new key, which from here on names the same receipt."""

    kind = "edit_keyed"
    receipt: str
    key: bytes


class MatchFailed(Event, frozen=True, kw_only=True):
    kind = "match_failed"
    path: str


class Checked(Event, frozen=True, kw_only=True):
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
