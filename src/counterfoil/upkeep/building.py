"""Making a whole session at once. It is built out of sight, and then shown by one transaction or never."""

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
    """A session being built. `inside` is a ledger that holds it alone, with the tenant's own artifacts."""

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

    @contextmanager
    def showing(self) -> Iterator[Writer]:
        """The last transaction, which syncs all before it. The session has its name once that commits."""
        ledger, journal = self._ledger, self.journal
        with ledger.db.write() as tx:
            hidden.lock_upkeep(tx, ledger.tenant)
            tx.lock(b"session %d" % journal.id)
            writer = Writer(journal, tx)
            _require_free(tx, ledger, journal.name)
            yield writer
            writer.finish()
            sql = "UPDATE sessions SET tenant = ?, name = ?, updated_ms = ? WHERE id = ?"
            tx.run(sql, ledger.tenant, journal.name, writer.now_ms, journal.id)


@contextmanager
def building(ledger: Ledger, name: str, opened: Opened, at_ms: int | None = None) -> Iterator[Site]:
    """Unless the block gets through `Site.showing`, all that it stored is removed again."""
    require_free(ledger, name)
    token, session_id = ledger.db.owners.claim(), None
    try:
        with ledger.db.write(synced=False) as tx:
            now_ms = tx.now_ms()
            ((session_id,),) = tx.all(
                "INSERT INTO sessions (tenant, name, format, head, configured, created_ms, updated_ms)"
                " VALUES (?, ?, ?, 1, 1, ?, ?) RETURNING id",
                *(hidden.building(ledger.tenant), str(token), opened.format, now_ms, now_ms),
            )
            records.insert(tx, session_id, Record(1, now_ms if at_ms is None else at_ms, opened))
        yield Site(ledger, Journal(ledger.db, session_id, name))
    except BaseException:
        with suppress(CounterfoilError):  # what cannot be removed now is left for gc
            if session_id is not None:
                hidden.discard(ledger, session_id)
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
