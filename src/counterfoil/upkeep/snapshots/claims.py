"""Keys and calls count across a tenant's sessions, so a snapshot may add to them and never overrule them."""

from msgspec.structs import replace

from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Event, Requested
from counterfoil.ledger.index import KEY_HOLDERS
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.standing import CallRow, Standing, intent_of, knowledge, outcome_of, rows, standing
from counterfoil.ledger.table import State
from counterfoil.upkeep.building import Site


class Claims:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._adopted: dict[bytes, tuple[str, bytes]] = {}
        self.yielded: set[bytes] = set()

    def yielding(self, event: Event) -> Event:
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

    def require_no_clash(self, tx: Transaction, sites: list[Site]) -> None:
        if any(self._is_taken(tx, name, meaning) for name, meaning in self._adopted.items()):
            raise CounterfoilError(
                "conflict",
                "One of the snapshot's keys was used here meanwhile. Nothing was restored. Try again.",
            )
        shared = (
            "c.session = ? AND EXISTS (SELECT 1 FROM calls o WHERE o.ref = c.ref AND o.session <> c.session)"
        )
        for theirs in (row for site in sites for row in rows(site.inside, tx, shared, site.journal.id)):
            ours = standing(self._ledger, tx, theirs.ref)
            if ours and _overrules(tx, theirs, ours):
                raise CounterfoilError(
                    "call_clash",
                    f"The snapshot contradicts what this store knows of the call {theirs.ref}. "
                    "Nothing was restored. Restore it in another store or tenant.",
                )


def _overrules(tx: Transaction, theirs: CallRow, ours: Standing) -> bool:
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
