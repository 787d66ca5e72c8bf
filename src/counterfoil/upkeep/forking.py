"""Forks: a copy of a session's first events and its sub-agents', which shares their artifacts and calls."""

from typing import NamedTuple, cast

from counterfoil.context import opening
from counterfoil.context.events import Keyed
from counterfoil.context.policy import Policy
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.events import Opened
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger, checked_name
from counterfoil.upkeep.building import building, require_unaltered
from counterfoil.upkeep.events import Forked
from counterfoil.upkeep.families import Renaming, family
from counterfoil.upkeep.progress import Gauge, Progress
from counterfoil.workspace.moving import mark_forked

_BATCH = 200
_NEVER_MS = 2**62
_LAST_BEFORE = "SELECT MAX(position) FROM events WHERE session = ? AND at_ms <= ?"


class _Cut(NamedTuple):
    journal: Journal
    at: int
    head: int
    first: records.Record


def fork(
    ledger: Ledger, parent: Journal, name: str, at: int | None, policy: Policy, progress: Progress | None
) -> Journal:
    checked_name(name, "session")
    with ledger.db.read(snapshot=True) as tx:
        cuts = _cuts(ledger, tx, parent, at)
    renaming, gauge = Renaming(parent.name, name), Gauge(progress, lambda: sum(cut.at for cut in cuts))
    with building(ledger) as yard:
        for journal, until, _, first in cuts:
            opened = renaming.opening(journal.name, cast(Opened, first.event))
            site = yard.site(renaming.of(journal.name), opened, first.at_ms)
            for start in range(1, until, _BATCH):
                site.append(batch := list(journal.records(after=start, until=min(start + _BATCH, until))))
                gauge.advance(len(batch))
        opening.resume(yard.sites[0].journal, None, policy)
        with yard.showing() as writers:
            for writer, cut in zip(writers, cuts, strict=True):
                require_unaltered(writer.tx, cut.journal, cut.head)
                writer.append(Forked(parent=cut.journal.name, at=cut.at))
                mark_forked(writer)
    gauge.finish()
    return yard.shown()[0]


def _cuts(ledger: Ledger, tx: Transaction, parent: Journal, at: int | None) -> list[_Cut]:
    """How much to copy of the parent, and of each descendant: all that it did before the parent went on."""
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
    # Only the store's clock orders the events of two sessions. A tie is copied, since that repeats no effect.
    went_on_ms = records.at(tx, parent.id, at + 1).at_ms if at < head else _NEVER_MS
    cuts = {parent.name: _Cut(parent, at, head, records.at(tx, parent.id, 1))}
    for child in family(ledger, tx, parent)[1:]:
        ((until,),) = tx.all(_LAST_BEFORE, child.id, went_on_ms)
        first = records.at(tx, child.id, 1)
        if until and cast(Opened, first.event).parent in cuts:
            cuts[child.name] = _Cut(child, until, child.head(tx), first)
    return list(cuts.values())
