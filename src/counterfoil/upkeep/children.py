"""A session with the sessions of its sub-agents. They are deleted, forked and moved together."""

from typing import NamedTuple, cast

from msgspec.structs import replace

from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.events import Opened
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger


def family(ledger: Ledger, tx: Transaction, eldest: Journal, *, past_damage: bool = False) -> list[Journal]:
    """The session, then its descendants, each after its parent."""
    members = {eldest.name: eldest}
    found = ledger.starting_with(tx, f"{eldest.name}/")
    for id, name, *_ in sorted(found, key=lambda row: (len(row.name), row.name)):
        try:
            parent = cast(Opened, records.at(tx, id, 1).event).parent
        except CounterfoilError as error:
            if error.code == "damaged" and past_damage:
                continue
            raise
        if parent in members:  # the name proves nothing, since people use slashes too
            members[name] = ledger.journal(id, name)
    return list(members.values())


class Renaming(NamedTuple):
    """The eldest's name, and that of its copy. Descendants keep the rest of theirs."""

    old: str
    new: str

    def of(self, name: str) -> str:
        return self.new + name.removeprefix(self.old)

    def opening(self, name: str, opened: Opened) -> Opened:
        if name == self.old or opened.parent is None:
            return opened
        return replace(opened, parent=self.of(opened.parent))
