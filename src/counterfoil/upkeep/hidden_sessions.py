"""Building sessions out of sight, so that a fork, a restore or an import appears whole or not at all."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.history import step_index
from counterfoil.db import Claim, Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import checkpoints, index, records, removal
from counterfoil.ledger.events import Opened, Scrubbed
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import SPENT_KEYS, Ledger, checked_name
from counterfoil.system.interrupts import contextmanager


class DraftSession:
    """A session being built. `inside` is the ledger that holds it until it is shown."""

    def __init__(self, inside: Ledger, journal: Journal) -> None:
        self.inside, self.journal = inside, journal

    def append(self, batch: Iterable[Record]) -> None:
        with self.journal.write(synced=False) as writer:
            for _, at_ms, event in batch:
                if step_index.is_reply(event):
                    step_index.before_reply(writer, writer.folded(Timeline))
                writer.append(event, at_ms=at_ms)


class Batch:
    """Sessions that are to appear together. Until then each is named by its builder's token and a number."""

    def __init__(self, ledger: Ledger, token: int) -> None:
        self._ledger, self._inside, self._token = ledger, ledger.of_drafts(), token
        self.drafts: list[DraftSession] = []

    def draft(self, name: str, opened: Opened, at_ms: int | None = None) -> DraftSession:
        require_free(self._ledger, name)
        with self._ledger.db.write(synced=False) as tx:
            id = self._inside.create(tx, f"{self._token}/{len(self.drafts)}", opened, at_ms)
        assert id is not None, "no two builders have one token"
        self.drafts.append(DraftSession(self._inside, Journal(self._ledger.db, id, name)))
        return self.drafts[-1]

    @contextmanager
    def showing(self) -> Iterator[list[Writer]]:
        """The last transaction, which syncs all before it. The sessions have their names once it commits."""
        ledger, writers = self._ledger, []
        with ledger.db.write() as tx:
            ledger.lock(tx)
            for draft in self.drafts:
                records.lock(tx, draft.journal.id)
                writers.append(Writer(draft.journal, tx))
                _require_free(tx, ledger, draft.journal.name)
                if checkpoints.are_stale(tx, draft.journal.id):
                    _index_again(writers[-1])
            yield writers
            for writer in writers:
                ledger.show(writer)

    def shown(self) -> list[Journal]:
        return [self._ledger.journal(draft.journal.id, draft.journal.name) for draft in self.drafts]


def _index_again(writer: Writer) -> None:
    """A scrub has rewritten some of its events, and the builder went on from the old ones."""
    index.rebuild(writer.tx, writer.journal.id, writer.head)
    step_index.rebuild(writer.tx, writer.journal.id, writer.head)
    writer.rebuild_checkpoints([Timeline])


@contextmanager
def new_batch(ledger: Ledger) -> Iterator[Batch]:
    """Unless the block gets through `Batch.showing`, all that it stored is removed again."""
    with Claim(ledger.db.owners) as token:
        batch = Batch(ledger, token)
        try:
            yield batch
        except BaseException:
            with suppress(CounterfoilError):  # what cannot be removed now is left for gc
                for draft in batch.drafts:
                    removal.discard(ledger, draft.journal.id)
                if batch.drafts:
                    ledger.catalog.collect()
                    ledger.db.reclaim()
            raise


def require_free(ledger: Ledger, name: str) -> None:
    checked_name(name, "session")
    with ledger.db.read() as tx:
        _require_free(tx, ledger, name)


def _require_free(tx: Transaction, ledger: Ledger, name: str) -> None:
    if name == SPENT_KEYS or ledger.named(tx, name):
        raise CounterfoilError(
            "name_taken",
            f"There is already a session {name!r}. Nothing was changed. Give another name.",
        )


def require_unaltered(tx: Transaction, source: Journal, since: int) -> None:
    """After copying a session that stood at `since`: neither a delete nor a scrub may have crossed it."""
    source.head(tx)
    if records.any_of_kind(tx, source.id, Scrubbed.kind, since):
        raise CounterfoilError(
            "conflict", f"The session {source.name!r} was scrubbed meanwhile. No copy was made. Try again."
        )
