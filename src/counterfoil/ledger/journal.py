"""One session's events: appending them, and folding them into whatever is derived from them."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, ClassVar, TypeVar, cast

import msgspec

from counterfoil.db import Database, Query, Transaction
from counterfoil.db.interface import Row
from counterfoil.db.schema import COMMON_KINDS
from counterfoil.db.waiting import Deadline, busy
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import checkpoints, index, records
from counterfoil.ledger.checkpoints import Checkpoint
from counterfoil.ledger.events import Scrubbed, StoredEvent
from counterfoil.ledger.records import Record
from counterfoil.system.interrupts import Hold, always, contextmanager
from counterfoil.system.processes import around_fork
from counterfoil.values import pack, unpack

_PAGE, _LONG_PAGE = 200, 2_000
_EVENTS_BETWEEN_CHECKPOINTS = 256  # at least
_SPARSE_PAGE = 20_000  # for kinds that have an index
_LAST_WRITTEN = 32
_TIP = "SELECT head, updated_ms FROM sessions WHERE id = ?"


# Gives a session's events of some kinds, past one position and up to another.
Read = Callable[[int, int, Collection[str]], list[Record]]


class Fold:
    """State derived from a session's events of some `kinds`. It can be dropped and made again at any time.

    A new process resumes it from a checkpoint. That may leave out what is seldom needed, provided that the
    fold then reads it from the events, and so gives every answer that it would have given.
    """

    kinds: ClassVar[frozenset[str]]
    checkpoint: ClassVar[str]  # its name. Once released, it needs a new one for any change to `Saved`.
    Saved: ClassVar[type]
    position = saved_at = 0  # the journal keeps these
    read: Read | None = None  # set for as long as it lacks what its checkpoint left out

    def apply(self, record: Record) -> None:
        raise NotImplementedError

    def saved(self) -> Any:
        """A `Saved`, which depends on the events alone: not on whether this fold was itself resumed."""
        raise NotImplementedError

    def resume(self, saved: Any, read: Read) -> None:
        raise NotImplementedError

    @property
    def weight(self) -> int:
        """For how many events a checkpoint of this size must spare a new process, to be worth its writing."""
        raise NotImplementedError

    def complete(self) -> None:
        """Fold from the start after all, if the checkpoint left anything out. Its parts are then new ones."""
        if self.read:
            whole = type(self)()
            for after in range(0, self.position, _LONG_PAGE):
                for record in self.read(after, min(after + _LONG_PAGE, self.position), self.kinds):
                    whole.apply(record)
            vars(self).update(vars(whole), read=None, saved_at=0)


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
        self._tx: Transaction | None = None  # of the lock's holder, while it is writing or catching up
        self._tip = (0, 0)  # the head when it was last seen, and when it was written
        self._written: deque[Record] = deque(maxlen=_LAST_WRITTEN)  # by this journal, with no gap

    def just_written(self, after: int, until: int) -> list[Record] | None:
        """These events, if this journal has just committed all of them, and so need not read them back."""
        written = self._written.copy()
        if not (written and written[0].position <= after + 1 and written[-1].position == until):
            return None
        return [record for record in written if record.position > after]

    def head(self, tx: Transaction) -> int:
        return int(self._read_tip(tx)[0])

    def _read_tip(self, tx: Transaction) -> Row:
        row = tx.one(_TIP, self.id)
        if row is None or row[0] == 0:  # 0 while its events are being removed
            raise CounterfoilError(
                "session_deleted", f"The session {self.name!r} was deleted. Open it again to start anew."
            )
        return row

    def _follow(self, tx: Transaction) -> int:
        """Return the head. A process can outlive its server's last events: a crash, a failover, a restore."""
        (position, at_ms), tip = self._tip, self._read_tip(tx)
        if tip != self._tip:
            sql = "SELECT 1 FROM events WHERE session = ? AND position = ? AND at_ms = ?"
            if self._folds and not tx.one(sql, self.id, position, at_ms):
                self._folds.clear()
            self._tip = tip
            self._written.clear()
        return int(tip[0])

    @contextmanager
    def write(
        self,
        *,
        synced: bool = True,
        locks: Iterable[bytes] = (),
        prefetch: Iterable[Query] = (),
        deadline: Deadline | None = None,
    ) -> Iterator["Writer"]:
        """Append all or nothing, with every other writer of this session, or of one of `locks`, waiting.

        The queries to `prefetch` travel with the locks, so the block can ask them without a round trip.
        """
        deadline = deadline or self.db.deadline()
        with _Locked(self, deadline):
            writer = None
            try:
                with self.db.write(synced=synced, deadline=deadline) as tx:
                    records.lock(tx, self.id)
                    for name in locks:
                        tx.lock(name)
                    tx.prefetch([(_TIP, self.id), *prefetch])
                    writer = Writer(self, tx)
                    yield writer
                    writer.finish()
            except BaseException:
                if writer and writer.appended:
                    self._folds.clear()  # they hold events that were rolled back
                raise
            finally:
                self._tx = None
            if writer.appended:
                self._written.extend(writer.appended)
                if any(isinstance(record.event, Scrubbed) for record in writer.appended):
                    self._written.clear()
                self._tip = writer.head, writer.now_ms

    @contextmanager
    def folded(self, kind: type[F]) -> Iterator[F]:
        """The fold, up to date and still for as long as the block lasts."""
        with _Locked(self, self.db.deadline()):
            outer = self._tx
            try:
                with self.db.read() as self._tx:
                    fold = self._caught_up(kind, self._tx, self._follow(self._tx))
            finally:
                self._tx = outer
            yield fold

    def holds(self, kind: type[Fold]) -> bool:
        """Whether `folded` has only to catch up, and lacks nothing."""
        fold = self._folds.get(kind)
        return fold is not None and fold.read is None

    def _caught_up(self, kind: type[F], tx: Transaction, head: int) -> F:
        held = self._folds.pop(kind, None)  # put back only if it is left whole
        fold = held or self._resumed(kind, tx)
        if fold.position > head:  # a rival has just written that checkpoint
            head = self._follow(tx)
        if fold.position > head or not self._advance(fold, tx, head):
            if held:
                return self._caught_up(kind, tx, head)
            self._advance(fold := kind(), tx, head)
        self._folds[kind] = fold
        return cast(F, fold)

    def _advance(self, fold: Fold, tx: Transaction, head: int) -> bool:
        """Return False if a scrub has rewritten what the fold had taken in."""
        if fold.position < head:
            is_new = fold.position == 0
            for record in records.read(tx, self.id, fold.position, head, [*fold.kinds, Scrubbed.kind]):
                if not isinstance(record.event, Scrubbed):
                    fold.position = record.position - 1
                    fold.apply(record)
                elif not is_new:
                    return False
            fold.position = head
        return True

    def _resumed(self, kind: type[Fold], tx: Transaction) -> Fold:
        fold = kind()
        if found := checkpoints.read(tx, self.id, kind.checkpoint):
            try:
                saved: Any = msgspec.convert(unpack(found.state), kind.Saved, builtin_types=(bytes,))
            except msgspec.ValidationError:  # a fold takes in any event, whatever its annotations say
                return fold
            fold.resume(saved, partial(Journal._read, weakref.proxy(self)))
            fold.position = fold.saved_at = found.position
        return fold

    def _read(self, after: int, until: int, kinds: Collection[str]) -> list[Record]:
        with nullcontext(self._tx) if self._tx else self.db.read(snapshot=True) as tx:
            if not self._tx:
                self.head(tx)  # so that a deletion is not taken for damage
            return list(records.read(tx, self.id, after, until, kinds))

    def records(
        self, *, after: int = 0, until: int | None = None, kinds: Collection[str] | None = None
    ) -> Iterator[Record]:
        """Holds no connection while the caller works on a record."""
        with self.db.read() as tx:
            head = self.head(tx)
        until = head if until is None else min(until, head)
        is_sparse = kinds is not None and not any(kind in kinds for kind in COMMON_KINDS)
        size = _SPARSE_PAGE if is_sparse else _PAGE
        for start in range(after, until, size):
            with self.db.read(snapshot=True) as tx:
                self.head(tx)  # so that a deletion is not taken for damage
                page = list(records.read(tx, self.id, start, min(start + size, until), kinds))
            yield from page


class _Locked(Hold):
    def __init__(self, journal: Journal, deadline: Deadline) -> None:
        super().__init__(journal._lock)
        self._location, self._deadline = journal.db.location, deadline

    def __enter__(self) -> None:
        if not self.take(self._deadline.for_threads):
            raise busy(self._location)

    @always
    def __exit__(self, *_: object) -> None:
        self.let_go()


class Writer:
    def __init__(self, journal: Journal, tx: Transaction) -> None:
        self.journal, self.tx, journal._tx = journal, tx, tx
        self.head = journal._follow(tx)
        self.now_ms = tx.now_ms()
        self.appended: list[Record] = []

    def append(self, event: StoredEvent, *, at_ms: int | None = None) -> int:
        """Return the event's position. Folds keep the event, so nothing may change it afterwards."""
        record = Record(self.head + 1, self.now_ms if at_ms is None else at_ms, event)
        records.insert(self.tx, self.journal.id, record)
        index.apply(self.tx, self.journal.id, record)
        self.appended.append(record)
        if isinstance(event, Scrubbed):
            self.journal._folds.clear()
            checkpoints.drop(self.tx, self.journal.id)
        for fold in self.journal._folds.values():
            if fold.position == self.head:
                if event.kind in fold.kinds:
                    fold.apply(record)
                fold.position = record.position
        self.head += 1
        return self.head

    def folded(self, kind: type[F]) -> F:
        """The fold, which from here on follows each `append`."""
        return self.journal._caught_up(kind, self.tx, self.head)

    def finish(self) -> None:
        if self.appended:
            sql = "UPDATE sessions SET head = ?, updated_ms = ? WHERE id = ?"
            self.tx.queue(sql, self.head, self.now_ms, self.journal.id)
            self._save_due_checkpoints()
        self.journal._tx = None

    def _save_due_checkpoints(self) -> None:
        due = [kind for kind, fold in self.journal._folds.items() if self._is_due(fold)]
        if not due or checkpoints.are_stale(self.tx, self.journal.id):
            return
        for kind in due:
            try:
                self._save(self.folded(kind))
            except CounterfoilError as error:  # another's damaged event must not cost this write
                if error.code != "damaged":
                    raise

    def _is_due(self, fold: Fold) -> bool:
        """One that rivals' events have left a little behind is brought along."""
        spared = self.head - fold.saved_at - _EVENTS_BETWEEN_CHECKPOINTS
        return spared >= 0 and self.head - fold.position <= _PAGE and spared >= fold.weight

    def _save(self, fold: Fold) -> None:
        checkpoints.write(self.tx, self.journal.id, fold.checkpoint, _checkpoint_of(fold))
        fold.saved_at = fold.position

    def rebuild_checkpoints(self, kinds: Iterable[type[Fold]]) -> None:
        checkpoints.drop(self.tx, self.journal.id)
        self.journal._folds.clear()
        for fold in filter(self._is_due, map(self.folded, kinds)):
            self._save(fold)


def _checkpoint_of(fold: Fold) -> Checkpoint:
    return Checkpoint(fold.position, pack(fold.saved()))


def has_true_checkpoints(tx: Transaction, session_id: int, head: int, kinds: Iterable[type[Fold]]) -> bool:
    """Whether each that the session has is what folding from the start gives."""
    stored = checkpoints.of_session(tx, session_id)
    for fold in (kind() for kind in kinds if kind.checkpoint in stored):
        found = checkpoints.read(tx, session_id, fold.checkpoint)
        if found is None or found.position > head:
            return False
        for record in records.read(tx, session_id, 0, found.position, fold.kinds):
            fold.apply(record)
        fold.position = found.position
        if _checkpoint_of(fold) != found:
            return False
    return True


_journals: weakref.WeakSet[Journal] = weakref.WeakSet()


def _free_locks_of_lost_threads() -> None:
    for journal in _journals:
        if journal._lock.acquire(blocking=False):
            journal._lock.release()
        else:
            journal._reset()


around_fork(in_child=_free_locks_of_lost_threads)
