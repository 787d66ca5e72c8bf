"""Keys and calls count across a tenant's sessions, so a snapshot may add to them and never overrule them."""

from itertools import chain

from msgspec.structs import replace

from counterfoil.calls.state import CallRow, CallState, calls_in, intent_of, knowledge, outcome_of, state_of
from counterfoil.calls.table import State
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Requested, StoredEvent
from counterfoil.ledger.index import KEY_HOLDERS
from counterfoil.ledger.sessions import Ledger
from counterfoil.upkeep.hidden_sessions import DraftSession


class IncomingKeys:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._adopted: dict[bytes, tuple[str, bytes]] = {}
        self.yielded: set[bytes] = set()

    def yielding(self, event: StoredEvent) -> StoredEvent:
        """The event, less its key if that already names another call here. First commit wins."""
        if not isinstance(event, Requested) or not (name := event.key_digest):
            return event
        meaning = event.ref, event.request
        with self._ledger.db.read() as tx:
            if self._is_taken(tx, name, meaning):
                self.yielded.add(name)
                return replace(event, key_digest=None)
        self._adopted[name] = meaning
        return event

    def _is_taken(self, tx: Transaction, name: bytes, meaning: tuple[str, bytes]) -> bool:
        return any(holder != meaning for holder in tx.all(KEY_HOLDERS, name, self._ledger.tenant))

    def require_no_clash(self, tx: Transaction, drafts: list[DraftSession]) -> None:
        if any(self._is_taken(tx, name, meaning) for name, meaning in self._adopted.items()):
            raise CounterfoilError(
                "conflict",
                "One of the snapshot's keys was used here meanwhile. Nothing was restored. Try again.",
            )
        shared = (calls_in(draft.inside, tx, draft.journal.id, shared=True) for draft in drafts)
        for theirs in chain.from_iterable(shared):
            ours = state_of(self._ledger, tx, theirs.ref)
            if ours and _overrules(tx, theirs, ours):
                raise CounterfoilError(
                    "call_clash",
                    f"The snapshot contradicts what this store knows of the call {theirs.ref}. "
                    "Nothing was restored. Restore it in another store or tenant.",
                )


def _overrules(tx: Transaction, theirs: CallRow, ours: CallState) -> bool:
    """A session that went on elsewhere may say how an open call ended, but not undo one that completed."""
    if knowledge(theirs) <= knowledge(ours.row):
        return False
    if intent_of(tx, theirs).request != intent_of(tx, ours.row).request or theirs.effect != ours.row.effect:
        return True
    if ours.row.state != "completed" or ours.row.settled_by == "model":
        return ours.state in (State.RUNNING, State.ABANDONED)
    if theirs.state != "completed":
        return True
    recorded = outcome_of(tx, ours.row)[1]
    return ours.row.writes and recorded.code != "deleted" and recorded.text != outcome_of(tx, theirs)[1].text
