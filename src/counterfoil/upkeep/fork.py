"""Forks: a copy of a session's first events and its sub-agents', which shares their artifacts and calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

from counterfoil.context import open_session
from counterfoil.context.events import Keyed
from counterfoil.context.policy import Policy
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import labels, records
from counterfoil.ledger.events import Intent, Opened
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import SPENT_KEYS, Ledger, checked_name
from counterfoil.upkeep.children import Renaming, family
from counterfoil.upkeep.events import Forked
from counterfoil.upkeep.hidden_sessions import new_batch, require_unaltered
from counterfoil.upkeep.progress import Gauge, Progress
from counterfoil.workspace.portable import mark_forked

_BATCH = 200
_NEVER_MS = 2**62
# Not a join, which a planner that has no statistics starts with all of the tenant's sessions.
_NAMED = """
    SELECT * FROM (SELECT (SELECT name FROM sessions WHERE id = f.session AND tenant || '' = ?) AS name, f.*
    FROM ({}) f) named WHERE name <> ? ORDER BY session"""
_FORKED = _NAMED.format(
    "SELECT session, MAX(position) FROM events WHERE kind = 'forked' AND session >= ? GROUP BY session"
)
_SHARING = _NAMED.format(
    """SELECT other.session, MAX(own.intent) AS own, MAX(other.intent) AS other
    FROM calls own CROSS JOIN calls other
    WHERE own.session = ? AND other.ref = own.ref AND other.session <> own.session GROUP BY other.session"""
)


@dataclass(frozen=True, kw_only=True)
class Fork:
    """Another session, which is like this one up to this one's `position` and its own `other_position`.

    A host does not say which of two conversations it copied, so each is the other's `twin`, and the
    positions are those of the last call that they share.
    """

    name: str
    relation: Literal["origin", "fork", "twin"]
    position: int
    other_position: int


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
    with new_batch(ledger) as batch:
        for journal, until, _, first in cuts:
            opened = renaming.opening(journal.name, cast(Opened, first.event))
            draft = batch.draft(renaming.of(journal.name), opened, first.at_ms)
            for start in range(1, until, _BATCH):
                draft.append(page := list(journal.records(after=start, until=min(start + _BATCH, until))))
                gauge.advance(len(page))
        open_session.resume(batch.drafts[0].journal, None, policy)
        with batch.showing() as writers:
            for writer, cut in zip(writers, cuts, strict=True):
                require_unaltered(writer.tx, cut.journal, cut.head)
                writer.append(Forked(parent=cut.journal.name, at=cut.at))
                mark_forked(writer)
    gauge.finish()
    return batch.shown()[0]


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
        until = records.position_at(tx, child.id, went_on_ms)
        first = records.at(tx, child.id, 1)
        if until and cast(Opened, first.event).parent in cuts:
            cuts[child.name] = _Cut(child, until, child.head(tx), first)
    return list(cuts.values())


def forks_of(ledger: Ledger, journal: Journal) -> list[Fork]:
    with ledger.db.read(snapshot=True) as tx:
        found = list(_made_here(ledger, tx, journal))
        if "host" in labels.of_session(tx, journal.id) and not any(f.relation == "origin" for f in found):
            made = {each.name for each in found}
            found += [twin for twin in _twins(ledger, tx, journal) if twin.name not in made]
    return found


def _made_here(ledger: Ledger, tx: Transaction, journal: Journal) -> Iterator[Fork]:
    """A fork of a fork holds both their events, and the last is its own. An origin is older than its fork."""
    for name, id, position in tx.all(_FORKED, ledger.tenant, journal.id, SPENT_KEYS):
        event = cast(Forked, records.at(tx, id, position).event)
        if id == journal.id and (origin := ledger.named(tx, event.parent)) and origin.id < id:
            yield Fork(name=event.parent, relation="origin", position=position, other_position=event.at)
        elif id != journal.id and event.parent == journal.name:
            yield Fork(name=name, relation="fork", position=event.at, other_position=position)


def _twins(ledger: Ledger, tx: Transaction, journal: Journal) -> Iterator[Fork]:
    """A call that another conversation only asked for again has another id there."""
    for name, id, position, other_position in tx.all(_SHARING, ledger.tenant, journal.id, SPENT_KEYS):
        own, other = records.at(tx, journal.id, position).event, records.at(tx, id, other_position).event
        if isinstance(own, Intent) and isinstance(other, Intent) and own.id and own.id == other.id:
            yield Fork(name=name, relation="twin", position=position, other_position=other_position)
