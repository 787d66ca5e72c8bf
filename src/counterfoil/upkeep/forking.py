"""Forks: a copy of a session's first events, which shares its artifacts and its calls."""

from typing import cast

from counterfoil.context import opening
from counterfoil.context.events import Keyed
from counterfoil.context.policy import Policy
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.events import Opened
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.upkeep.building import building, require_unaltered
from counterfoil.upkeep.events import Forked
from counterfoil.workspace.moving import mark_forked

_BATCH = 200


def fork(ledger: Ledger, parent: Journal, name: str, at: int | None, policy: Policy) -> Journal:
    with ledger.db.read(snapshot=True) as tx:
        head = parent.head(tx)
        at = head if at is None else at
        if type(at) is not int or not 1 <= at <= head:
            raise CounterfoilError(
                "out_of_range",
                f"The session {parent.name!r} has events 1 to {head}, so it cannot be forked at {at!r}. "
                "`counterfoil show` numbers them.",
            )
        # Messages that came without their key would be added a second time.
        if at < head and isinstance(records.at(tx, parent.id, at + 1).event, Keyed):
            at += 1
        first = records.at(tx, parent.id, 1)
    with building(ledger, name, cast(Opened, first.event), first.at_ms) as site:
        for start in range(1, at, _BATCH):
            site.append(list(parent.records(after=start, until=min(start + _BATCH, at))))
        opening.resume(site.journal, None, policy)
        with site.showing() as writer:
            require_unaltered(writer.tx, parent, head)
            writer.append(Forked(parent=parent.name, at=at))
            mark_forked(writer)
    return ledger.journal(site.journal.id, name)
