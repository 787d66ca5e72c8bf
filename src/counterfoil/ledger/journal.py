"""One session's events: appending them, and folding them into whatever is derived from them."""

import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, TypeVar, cast

from counterfoil import disk
from counterfoil.db import Database, Transaction, WrongGuess
from counterfoil.db.interface import Row
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import index, records
from counterfoil.ledger.events import Event, Scrubbed
from counterfoil.ledger.records import Record

_PAGE = 200
_CALM_WRITES = 4  # so many in a row without a surprise, and the next one guesses
_MOVED = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE id = ? AND head = ? AND updated_ms = ?)"


class Fold:
    """State derived from a session's events of some `kinds`. It can be dropped and made again at any time."""

    kinds: ClassVar[frozenset[str]]
    position = 0  # the journal keeps this

    def apply(self, record: Record) -> None:
        raise NotImplementedError


F = TypeVar("F", bound=Fold)
T = TypeVar("T")


class Journal:
    """Take its lock before the database's, never after: `write` and `folded` do."""

    def __init__(self, db: Database, id: int, name: str) -> None:
        self.db, self.id, self.name = db, id, name
        self._reset()
        _journals.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._folds: dict[type[Fold], Fold] = {}
        self._tip = (0, 0)  # the head when it was last seen, and when it was written
        self._calm = 0

    def head(self, tx: Transaction) -> int:
        return int(self._read_tip(tx)[0])

    def _read_tip(self, tx: Transaction) -> Row:
        row = tx.one("SELECT head, updated_ms FROM sessions WHERE id = ?", self.id)
        if row is None or row[0] == 0:  # 0 while its events are being removed
            raise CounterfoilError(
                "session_deleted", f"The session {self.name!r} was deleted. Open it again to start anew."
            )
        return row

    def _follow(self, tx: Transaction) -> int:
        """Return the head. A process can outlive its server's last events: a crash, a failover, a restore."""
        (position, at_ms), tip = self._tip, self._read_tip(tx)
        if tip != self._tip:
            self._calm = 0
            sql = "SELECT 1 FROM events WHERE session = ? AND position = ? AND at_ms = ?"
            if self._folds and not tx.one(sql, self.id, position, at_ms):
                self._folds.clear()
            self._tip = tip
        return int(tip[0])

    @contextmanager
    def write(self, *, synced: bool = True, guessing: bool = False) -> Iterator["Writer"]:
        """Append all or nothing, with every other writer of this session waiting."""
        with self._lock:
            writer = None
            try:
                with self.db.write(synced=synced) as tx:
                    tx.lock(b"session %d" % self.id)
                    writer = Writer(self, tx, guessing)
                    yield writer
                    writer.finish()
                writer.fold_in()
            except BaseException:
                self._calm = 0
                if writer and writer.has_folded_in:
                    self._folds.clear()  # they hold events that were rolled back
                raise
            self._calm += 1
            if writer.appended:
                self._tip = writer.head, writer.now_ms

    def change(self, work: Callable[["Writer"], T], *, synced: bool = True) -> T:
        """`write`, for work that may be run twice, and asks for a fold again after it has appended.

        While nobody else writes and nothing `rare` turns up, it guesses that this goes on. The guesses are
        then checked with the commit, which makes it one round trip to a server.
        """
        if self._calm >= _CALM_WRITES:
            with suppress(WrongGuess), self.write(synced=synced, guessing=True) as writer:
                return work(writer)
        with self.write(synced=synced) as writer:
            return work(writer)

    @contextmanager
    def folded(self, kind: type[F]) -> Iterator[F]:
        """The fold, up to date and still for as long as the block lasts."""
        with self._lock:
            with self.db.read() as tx:
                fold = self._caught_up(kind, tx, self._follow(tx))
            yield fold

    def holds(self, kind: type[Fold]) -> bool:
        """Whether `folded` has only to catch up."""
        return kind in self._folds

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
    def __init__(self, journal: Journal, tx: Transaction, guessing: bool = False) -> None:
        self.journal, self.tx, self._is_guessing = journal, tx, guessing
        if guessing:
            tx.guess_empty(_MOVED, journal.id, *journal._tip)
        self.head: int = journal._tip[0] if guessing else journal._follow(tx)
        self.now_ms = tx.now_ms()
        self.appended = self.has_folded_in = False
        self._unfolded: list[Record] = []

    def rare(self, sql: str, *parameters: Any) -> list[Row]:
        """The rows of a query that seldom has any."""
        if self._is_guessing:
            self.tx.guess_empty(sql, *parameters)
            return []
        if rows := self.tx.all(sql, *parameters):
            self.journal._calm = 0
        return rows

    def append(self, event: Event, *, at_ms: int | None = None) -> int:
        """Return the event's position. Folds keep the event, so nothing may change it afterwards."""
        record = Record(self.head + 1, self.now_ms if at_ms is None else at_ms, event)
        self.appended = True
        records.insert(self.tx, self.journal.id, record)
        index.apply(self.tx, self.journal.id, record)
        self._unfolded.append(record)
        if not self._is_guessing:  # a wrong guess must not cost the folds
            self.fold_in()
        self.head += 1
        return self.head

    def fold_in(self) -> None:
        folds = self.journal._folds
        while self._unfolded:
            position, _, event = record = self._unfolded.pop(0)
            self.has_folded_in = True
            if isinstance(event, Scrubbed):
                folds.clear()
            for fold in folds.values():
                if fold.position == position - 1:
                    if event.kind in fold.kinds:
                        fold.apply(record)
                    fold.position = position

    def folded(self, kind: type[F]) -> F:
        """The fold, which from here on follows each `append`."""
        self.fold_in()
        return self.journal._caught_up(kind, self.tx, self.head)

    def finish(self) -> None:
        if self.appended:
            sql = "UPDATE sessions SET head = ?, updated_ms = ? WHERE id = ?"
            self.tx.queue(sql, self.head, self.now_ms, self.journal.id)


_journals: weakref.WeakSet[Journal] = weakref.WeakSet()


def _free_locks_of_lost_threads() -> None:
    for journal in _journals:
        if journal._lock.acquire(blocking=False):
            journal._lock.release()
        else:
            journal._reset()


disk.around_fork(in_child=_free_locks_of_lost_threads)
