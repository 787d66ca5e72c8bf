"""A session's steps and rounds for an observer, from the index of stretches and the events after it."""

from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import cast

from counterfoil.context import stretches
from counterfoil.context.events import Said, Transition
from counterfoil.context.formats.base import Format
from counterfoil.context.lazy import Lazy
from counterfoil.context.pieces import Change, Round
from counterfoil.context.timeline import Timeline
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.events import Notice
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.records import Record

_HAS_MESSAGES = f"SELECT 1 FROM events WHERE session = ? AND kind = '{Said.kind}' LIMIT 1"


class Outline(Timeline):
    """A timeline that reads an indexed round only when it is asked for. It is for `History` and `Steps`.

    It has no view, and does not follow the session any further.
    """

    def __init__(self, journal: Journal, format: Format) -> None:
        super().__init__()
        self.format, self._journal, self._indexed_until = format, journal, 0
        self._reaching: defaultdict[int, set[int]] = defaultdict(set)
        with journal.db.read(snapshot=True) as tx:
            self.position = journal.head(tx)
            for stretch in stretches.read(tx, journal.id, self.position):
                self._restore(tx, stretch)
            # A gateway's session can hold any number of calls, and with no message none is in a round.
            kinds = self.kinds if tx.one(_HAS_MESSAGES, journal.id) else [Notice.kind]
        self._indexed_rounds = len(self.counts) + 1
        if self._indexed_until:
            self._rendered, self._closed = [[]] * len(self.counts), None
            self.rounds = cast(list[Round], _Rounds(self._read_round, self._indexed_rounds))
            self.open = self.rounds[-1]
        for record in journal.records(after=self._indexed_until, until=self.position, kinds=kinds):
            self.apply(record)

    def _restore(self, tx: Transaction, stretch: stretches.Stretch) -> None:
        meter = self.meter
        meter.sent += stretch.sent
        meter.sizes += stretch.sizes
        for number, size in stretch.resized.items():
            meter.sizes[number] = size
        meter.total, meter.prefixes[stretch.prefixes_kept :] = stretch.total, stretch.prefixes
        self.counts += stretch.counts
        for position, number in stretch.reaching:
            self._reaching[number].add(position)
        for position in stretch.summaries:
            summary = cast(Transition, records.at(tx, self._journal.id, position).event)
            self.summaries.append(Change(position, summary, self.format.notice(summary.value)))
        self._indexed_until = stretch.until

    def _summarize(self, position: int, event: Transition) -> None:
        self.first = self.number_at(event.target)  # or every round that it replaces is read, for its effects
        super()._summarize(position, event)

    def _read_round(self, number: int) -> Round:
        """As it stood at the end of the index."""
        sent, alone = self.meter.sent, Timeline()
        alone.format = self.format
        start = sent[number - 1].position if number else 1
        # The next reply takes with it the notices that it had not seen.
        end = sent[number].position if number + 1 < self._indexed_rounds else self._indexed_until
        for record in self._records(start, end, self._reaching[number]):
            alone.apply(record)
        self.signed += alone.signed
        round = alone.rounds[min(number, 1)]
        round.number = number
        return round

    def _records(self, start: int, end: int, reaching: set[int]) -> list[Record]:
        journal = self._journal
        with journal.db.read() as tx:
            try:
                own = records.read(tx, journal.id, start - 1, end, self.kinds - {Transition.kind})
                found = [*own, *(records.at(tx, journal.id, position) for position in reaching)]
            except CounterfoilError:
                journal.head(tx)  # so that a deletion is not taken for damage
                raise
        return sorted(found, key=attrgetter("position"))


class _Rounds(Lazy[Round]):
    def __init__(self, read: Callable[[int], Round], count: int) -> None:
        self._read, self._count = read, count
        self._known: dict[int, Round] = {}

    def __len__(self) -> int:
        return self._count

    def _item(self, index: int) -> Round:
        if index not in self._known:
            self._known[index] = self._read(index)
        return self._known[index]

    def append(self, round: Round) -> None:
        self._known[self._count] = round
        self._count += 1
