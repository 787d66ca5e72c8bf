"""The events of a workspace. Their kinds and fields are the stored format: add, never change."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from counterfoil.db import Transaction
from counterfoil.ledger.events import Event

CheckStatus = Literal["passed", "failed", "timed_out"]


class Mounted(Event, frozen=True, kw_only=True):
    """Where each prefix is from here on."""

    kind = "mounted"
    mounts: dict[str, str]
    read_only: list[str] = msgspec.field(default_factory=list)


class FileRead(Event, frozen=True, kw_only=True):
    """The session saw a file with this hash or, with none, saw that there is no such file."""

    kind = "file_read"
    path: str
    sha256: str | None = None


class Version(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A file's content. A scrub may rewrite what `handle` holds, and never changes `sha256`."""

    sha256: str
    handle: str
    is_link: bool = False
    mode: int | None = None


class FileChange(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    path: str
    location: str
    before: Version | None = None
    after: Version | None = None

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
