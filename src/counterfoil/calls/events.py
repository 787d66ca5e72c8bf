"""The events of approvals, and of calls that a host runs. They are the stored format: add, never change."""

from counterfoil.db import Transaction
from counterfoil.ledger import index, marks
from counterfoil.ledger.events import StoredEvent

_CALL = "ref = ? AND session = ?"


class ApprovalAsked(StoredEvent, frozen=True, kw_only=True):
    """The call's last intent started nothing. It waits for a person to approve it."""

    kind = "approval_asked"
    ref: str

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        tx.queue(f"UPDATE calls SET state = 'awaiting_approval' WHERE {_CALL}", self.ref, session_id)


class Decided(StoredEvent, frozen=True, kw_only=True):
    """Who granted or denied an approval, and why. A denial follows the outcome that it caused.

    It is `untold` if no message asked for the call, so that the model can learn of it only by asking again.
    """

    kind = "decided"
    ref: str
    granted: bool
    by: str
    note: str | None = None
    untold: bool = False

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        marks.put(tx, session_id, self.kind, self.ref, position)
        if self.granted:
            tx.queue(f"UPDATE calls SET state = 'approved' WHERE {_CALL}", self.ref, session_id)
        elif self.untold:
            tx.queue(f"UPDATE calls SET undelivered = 1, watched = 1 WHERE {_CALL}", self.ref, session_id)


class Postponed(StoredEvent, frozen=True, kw_only=True):
    """The conversation has gone on while a call waits for a person. The model is owed a notice of its end."""

    kind = "postponed"
    ref: str

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        tx.queue("INSERT INTO unfinished VALUES (?, ?) ON CONFLICT DO NOTHING", session_id, self.ref)


class FollowedUp(StoredEvent, frozen=True, kw_only=True):
    """The model has been told how a postponed call ended, or that this is `unknown`."""

    kind = "followed_up"
    ref: str
    unknown: bool = False

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        tx.queue(f"DELETE FROM unfinished WHERE {_CALL}", self.ref, session_id)
        tx.queue(
            "INSERT INTO unfinished VALUES (?, '') ON CONFLICT DO NOTHING", session_id
        )  # until it replies
        if self.unknown:
            tx.queue(f"UPDATE calls SET told = 1 WHERE {_CALL}", self.ref, session_id)


class Backgrounded(StoredEvent, frozen=True, kw_only=True):
    """The host has stopped waiting for a call, which goes on.

    If the host will report its end, that is under the name `task`. Its output goes to `file`.
    """

    kind = "backgrounded"
    ref: str
    task: str | None = None
    file: str | None = None

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        marks.put(tx, session_id, self.kind, self.ref, position)


class PermissionAsked(StoredEvent, frozen=True, kw_only=True):
    """While these calls were open, their host waited for the person."""

    kind = "permission_asked"
    refs: list[str]

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        for ref in self.refs:
            marks.put(tx, session_id, self.kind, ref, position)


class Missed(StoredEvent, frozen=True, kw_only=True):
    """These calls completed, and the host's log shows that the model never got their results."""

    kind = "missed"
    refs: list[str]

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        for ref in self.refs:
            marks.put(tx, session_id, self.kind, ref, position)
            index.disown(tx, session_id, ref)


class Warned(StoredEvent, frozen=True, kw_only=True):
    """A call was refused, and the model was told that it is identical to this one."""

    kind = "warned"
    ref: str

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        marks.put(tx, session_id, self.kind, self.ref, position)
        index.report(tx, session_id, self.ref)


class Briefed(StoredEvent, frozen=True, kw_only=True):
    """The model was told the facts that have these digests, and may settle the calls in `refs`."""

    kind = "briefed"
    facts: list[bytes]
    refs: list[str]

    def index(self, tx: Transaction, session_id: int, position: int) -> None:
        for fact in self.facts:
            marks.put(tx, session_id, self.kind, fact, position)
        for ref in self.refs:
            index.report(tx, session_id, ref)
