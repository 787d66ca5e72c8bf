"""Making whole sessions at once. They are built out of sight, and then shown by one transaction or never."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from counterfoil.context import stretches
from counterfoil.context.timeline import Timeline
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.events import Opened, Scrubbed
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import REMNANTS, Ledger, checked_name
from counterfoil.upkeep import hidden


class Site:
    """A session being built. `inside` is the ledger of such sessions, with the tenant's own artifacts."""

    def __init__(self, ledger: Ledger, journal: Journal) -> None:
        self._ledger, self.journal = ledger, journal
        self.inside = copy.copy(ledger)
        self.inside.tenant = hidden.building(ledger.tenant)

    def append(self, batch: Iterable[Record]) -> None:
        with self.journal.write(synced=False) as writer:
            for _, at_ms, event in batch:
                if stretches.is_reply(event):
                    stretches.before_reply(writer, writer.folded(Timeline))
                writer.append(event, at_ms=at_ms)


class Yard:
    """Sessions that are to appear together."""

    def __init__(self, ledger: Ledger, token: int) -> None:
        self._ledger, self._token = ledger, token
        self.sites: list[Site] = []

    def site(self, name: str, opened: Opened, at_ms: int | None = None) -> Site:
        ledger = self._ledger
        require_free(ledger, name)
        with ledger.db.write(synced=False) as tx:
            now_ms = tx.now_ms()
            ((session_id,),) = tx.all(
                "INSERT INTO sessions (tenant, name, format, head, configured, created_ms, updated_ms)"
                " VALUES (?, ?, ?, 1, 1, ?, ?) RETURNING id",
                *(hidden.building(ledger.tenant), f"{self._token}/{len(self.sites)}"),
                *(opened.format, now_ms, now_ms),
            )
            records.insert(tx, session_id, Record(1, now_ms if at_ms is None else at_ms, opened))
        self.sites.append(Site(ledger, Journal(ledger.db, session_id, name)))
        return self.sites[-1]

    @contextmanager
    def showing(self) -> Iterator[list[Writer]]:
        """The last transaction, which syncs all before it. The sessions have their names once it commits."""
        ledger, writers = self._ledger, []
        with ledger.db.write() as tx:
            hidden.lock_upkeep(tx, ledger.tenant)
            for site in self.sites:
                tx.lock(b"session %d" % site.journal.id)
                writers.append(Writer(site.journal, tx))
                _require_free(tx, ledger, site.journal.name)
            yield writers
            for writer in writers:
                writer.finish()
                sql = "UPDATE sessions SET tenant = ?, name = ?, updated_ms = ? WHERE id = ?"
                tx.run(sql, ledger.tenant, writer.journal.name, writer.now_ms, writer.journal.id)

    def shown(self) -> list[Journal]:
        return [self._ledger.journal(site.journal.id, site.journal.name) for site in self.sites]


@contextmanager
def building(ledger: Ledger) -> Iterator[Yard]:
    """Unless the block gets through `Yard.showing`, all that it stored is removed again."""
    token = ledger.db.owners.claim()
    yard = Yard(ledger, token)
    try:
        yield yard
    except BaseException:
        with suppress(CounterfoilError):  # what cannot be removed now is left for gc
            for site in yard.sites:
                hidden.discard(ledger, site.journal.id)
            if yard.sites:
                ledger.catalog.collect()
                ledger.db.reclaim()
        raise
    finally:
        ledger.db.owners.release(token)


def require_free(ledger: Ledger, name: str) -> None:
    checked_name(name, "session")
    with ledger.db.read() as tx:
        _require_free(tx, ledger, name)


def _require_free(tx: Transaction, ledger: Ledger, name: str) -> None:
    if name == REMNANTS or tx.one(
        "SELECT 1 FROM sessions WHERE tenant = ? AND name = ?", ledger.tenant, name
    ):
        raise CounterfoilError(
            "name_taken",
            f"There is already a session {name!r}. Nothing was changed. Give another name.",
        )


def require_unaltered(tx: Transaction, source: Journal, since: int) -> None:
    """After copying a session that stood at `since`: neither a delete nor a scrub may have crossed it."""
    source.head(tx)
    sql = "SELECT 1 FROM events WHERE session = ? AND position > ? AND kind = ?"
    if tx.one(sql, source.id, since, Scrubbed.kind):
        raise CounterfoilError(
            "conflict", f"The session {source.name!r} was scrubbed meanwhile. No copy was made. Try again."
        )
