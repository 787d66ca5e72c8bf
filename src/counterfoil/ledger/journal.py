"""One session's events: appending them, and folding them into whatever is derived from them."""

import threading
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import ClassVar, TypeVar, cast

from counterfoil import disk
from counterfoil.db import Database, Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import index, records
from counterfoil.ledger.events import Event, Scrubbed
from counterfoil.ledger.records import Record

_PAGE = 200


class Fold:
    """State derived from a session's events of some `kinds`. It can be dropped and made again at any time."""

    kinds: ClassVar[frozenset[str]]
    position = 0  # the journal keeps this

    def apply(self, record: Record) -> None:
        raise NotImplementedError


F = TypeVar("F", bound=Fold)


class Journal:
    """Take its lock before the database's, never after: `write` and `folded` do."""

    def __init__(self, db: Database, id: int, name: str) -> None:
        self.db, self.id, self.name = db, id, name
        self._reset()
        _journals.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._folds: dict[type[Fold], Fold] = {}

    def head(self, tx: Transaction) -> int:
        row = tx.one("SELECT head FROM sessions WHERE id = ?", self.id)
        if row is None or row[0] == 0:  # 0 while its events are being removed
            raise CounterfoilError(
                "session_deleted", f"The session {self.name!r} was deleted. Open it again to start anew."
            )
        return int(row[0])

    @contextmanager
    def write(self, *, synced: bool = True) -> Iterator["Writer"]:
        """Append all or nothing, with every other writer of this session waiting."""
        with self._lock:
            writer = None
            try:
                with self.db.write(synced=synced) as tx:
                    tx.lock(b"session %d" % self.id)
                    writer = Writer(self, tx)
                    yield writer
                    writer.finish()
            except BaseException:
                if writer and writer.appended:
                    self._folds.clear()  # they hold events that were rolled back
                raise

    @contextmanager
    def folded(self, kind: type[F]) -> Iterator[F]:
        """The fold, up to date and still for as long as the block lasts."""
        with self._lock:
            with self.db.read() as tx:
                fold = self._caught_up(kind, tx, self.head(tx))
            yield fold

    def _caught_up(self, kind: type[F], tx: Transaction, head: int) -> F:
        fold = self._folds.pop(kind, None) or kind()  # put back only if it is left whole
        is_new = fold.position == 0
        if fold.position < head:
            for record in records.read(tx, self.id, fold.position, head, [*kind.kinds, Scrubbed.kind]):
                if not isinstance(record.event, Scrubbed):
                    fold.apply(record)
                elif not is_new:
                    return self._caught_up(kind, tx, head)
            fold.position = head
        self._folds[kind] = fold
        return cast(F, fold)

    def records(
        self, *, after: int = 0, until: int | None = None, kinds: Collection[str] | None = None
    ) -> Iterator[Record]:
        """Holds no connection while the caller works on a record."""
        with self.db.read() as tx:
            head = self.head(tx)
        until = head if until is None else min(until, head)
        for start in range(after, until, _PAGE):
            with self.db.read(snapshot=True) as tx:
                self.head(tx)  # so that a deletion is not taken for damage
                page = list(records.read(tx, self.id, start, min(start + _PAGE, until), kinds))
            yield from page


class Writer:
    def __init__(self, journal: Journal, tx: Transaction) -> None:
        self.journal, self.tx = journal, tx
        self.head = journal.head(tx)
        self.now_ms = tx.now_ms()
        self.appended = False

    def append(self, event: Event, *, at_ms: int | None = None) -> int:
        """Return the event's position. Folds keep the event, so nothing may change it afterwards."""
        record = Record(self.head + 1, self.now_ms if at_ms is None else at_ms, event)
        self.appended = True
        records.insert(self.tx, self.journal.id, record)
        index.apply(self.tx, self.journal.id, record)
        if isinstance(event, Scrubbed):
            self.journal._folds.clear()
        for fold in self.journal._folds.values():
            if fold.position == self.head:
                if event.kind in fold.kinds:
                    fold.apply(record)
                fold.position += 1
        self.head += 1
        return self.head

    def folded(self, kind: type[F]) -> F:
        """The fold, which from here on follows each `append`."""
        return self.journal._caught_up(kind, self.tx, self.head)

    def finish(self) -> None:
        if self.appended:
            sql = "UPDATE sessions SET head = ?, updated_ms = ? WHERE id = ?"
            self.tx.run(sql, self.head, self.now_ms, self.journal.id)


_journals: weakref.WeakSet[Journal] = weakref.WeakSet()


def _free_locks_of_lost_threads() -> None:
    for journal in _journals:
        if journal._lock.acquire(blocking=False):
            journal._lock.release()
        else:
            journal._reset()


disk.around_fork(in_child=_free_locks_of_lost_threads)
