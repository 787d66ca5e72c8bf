"""A host's fork starts as a copy of another conversation's log. The calls that it copies ran only once."""

import msgspec

from counterfoil.calls.state import copy_in
from counterfoil.db import Transaction
from counterfoil.ledger import index
from counterfoil.ledger.sessions import Ledger
from counterfoil.transcripts.sync.cursors import Cursors
from counterfoil.values import digest

_SHORTEST_ID = 20  # a shorter one may be a counter's, which every conversation has
_MOST_RELATIVES = 8


class Kin(msgspec.Struct, array_like=True):
    """The sessions whose logs have the same first call as this one's, at its start or after a compaction."""

    relatives: list[int] = []
    awaits_first_call: bool = True


class Forks:
    def __init__(self, ledger: Ledger, tx: Transaction, session_id: int) -> None:
        self._ledger, self._tx, self._session_id = ledger, tx, session_id
        self._cursors, self._key = Cursors(ledger.tenant), digest("kin", session_id)
        self._kin = self._cursors.get(tx, self._key, Kin) or Kin()

    def note_call(self, id: str) -> None:
        if self._kin.awaits_first_call and len(id) >= _SHORTEST_ID:
            key = digest("first call", id)
            others = self._cursors.get(self._tx, key, list[int]) or []
            self._cursors.put(self._tx, key, [*others[: _MOST_RELATIVES - 1], self._session_id])
            relatives = dict.fromkeys(
                each for each in self._kin.relatives + others if each != self._session_id
            )
            self._save(Kin(list(relatives)[:_MOST_RELATIVES], awaits_first_call=False))

    def note_compaction(self) -> None:
        """A later fork may be copied from here on."""
        self._save(Kin(self._kin.relatives))

    def _save(self, kin: Kin) -> None:
        self._kin = kin
        self._cursors.put(self._tx, self._key, kin)

    def shared_call(self, id: str) -> str | None:
        """One that has no known end is not shared, since a log's word would then lift its hold."""
        for relative in self._kin.relatives if len(id) >= _SHORTEST_ID else ():
            ref = index.call_under(self._tx, relative, index.under_id(id))
            row = copy_in(self._ledger, self._tx, ref, relative) if ref else None
            if row and row.state in ("completed", "failed", "denied"):
                return row.ref
        return None
