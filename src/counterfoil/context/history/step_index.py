"""The index of a session's steps, with which an observer finds any step without folding all before it.

It holds numbers alone: what the fold has counted, noted once in each stretch of events.
"""

import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import cast

import msgspec

from counterfoil.context.events import Said, Transition
from counterfoil.context.fold import state
from counterfoil.context.fold.meter import Sent
from counterfoil.context.fold.rounds import Replacement, Round
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.fold.timeline import is_reply as is_reply
from counterfoil.context.history.lazy import Lazy
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Format
from counterfoil.ledger import records
from counterfoil.ledger.events import Notice
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.records import Record


class Stretch(msgspec.Struct, array_like=True):
    """How the fold's counts moved with the events past `after`, up to `until`. A reply comes next."""

    after: int
    until: int
    sent: list[Sent]
    counts: list[int]
    sizes: list[int]
    resized: dict[int, int]  # earlier rounds, by number
    total: int
    prefixes_kept: int
    prefixes: list[tuple[int, int]]
    reaching: list[
        tuple[int, int]
    ]  # positions of transitions and unseen messages, each with its round's number
    summaries: list[int]


_decode = msgspec.msgpack.Decoder(Stretch).decode


def before_reply(writer: Writer, timeline: Timeline) -> None:
    """Call it just before a reply is appended."""
    if _ends_before(timeline, writer.head + 1):
        _note(writer.tx, writer.journal.id, writer.folded(Timeline), writer.head)


def _ends_before(timeline: Timeline, position: int) -> bool:
    return position // state.STRETCH_EVENTS != timeline.open.start // state.STRETCH_EVENTS


def _note(tx: Transaction, session_id: int, timeline: Timeline, until: int) -> None:
    """Index the stretch that ends at `until`, which is as far as the timeline has come."""

    def in_session(number: int) -> int:
        return number and number + timeline.skipped

    meter, (first, after) = timeline.meter, timeline.stretch()
    rewrites = timeline.rewrites_after(after)
    notices = [
        (line.position, each.number) for each in timeline.rounds[first + 1 :] for line in each.carried()
    ]
    kept = bisect_left(meter.prefixes, (first + 1,))
    stretch = Stretch(
        after=after,
        until=until,
        sent=meter.sent[first:],
        counts=timeline.counts[first:],
        sizes=meter.sizes[first:],
        resized={in_session(number): meter.sizes[number] for _, number in rewrites if number < first},
        total=meter.total,
        prefixes_kept=kept,
        prefixes=[(in_session(rounds), size) for rounds, size in meter.prefixes[kept:]],
        reaching=[(position, in_session(number)) for position, number in rewrites + notices],
        summaries=[change.position for change in timeline.summaries if change.position > after],
    )
    data = msgspec.msgpack.encode(stretch)
    tx.queue("INSERT INTO stretches VALUES (?, ?, ?, ?)", session_id, until, zlib.crc32(data), data)


def read(tx: Transaction, session_id: int, head: int) -> Iterator[Stretch]:
    """From the start, for as far as they are whole. What they leave out can be folded."""
    sql = "SELECT checksum, data FROM stretches WHERE session = ? AND position < ? ORDER BY position"
    until = 0
    for checksum, data in tx.all(sql, session_id, head):
        if not isinstance(data, bytes) or zlib.crc32(data) != checksum:
            return
        if (stretch := _decode(data)).after != until:
            return
        until = stretch.until
        yield stretch


def follow(tx: Transaction, session_id: int, timeline: Timeline, record: Record) -> None:
    """Index a session from its stored events. Give each in turn, and a timeline that began empty."""
    if is_reply(record.event) and _ends_before(timeline, record.position):
        _note(tx, session_id, timeline, record.position - 1)
    if record.event.kind in timeline.kinds:
        timeline.apply(record)


def drop(tx: Transaction, session_id: int) -> None:
    tx.run("DELETE FROM stretches WHERE session = ?", session_id)


def rebuild(tx: Transaction, session_id: int, head: int) -> None:
    drop(tx, session_id)
    timeline = Timeline()
    for record in records.read(tx, session_id, 0, head, timeline.kinds):
        follow(tx, session_id, timeline, record)


class IndexedTimeline(Timeline):
    """A timeline that reads an indexed round only when it is asked for. It is for `History` and `Steps`.

    It has no view, and does not follow the session any further.
    """

    def __init__(self, journal: Journal, format: Format) -> None:
        super().__init__()
        self.format, self._journal, self._indexed_until = format, journal, 0
        self._reaching: defaultdict[int, set[int]] = defaultdict(set)
        with journal.db.read(snapshot=True) as tx:
            self.position = journal.head(tx)
            for stretch in read(tx, journal.id, self.position):
                self._restore(tx, stretch)
            # A gateway's session can hold any number of calls, and with no message none is in a round.
            kinds = self.kinds if records.any_of_kind(tx, journal.id, Said.kind) else [Notice.kind]
        self._indexed_rounds = len(self.counts) + 1
        if self._indexed_until:
            self._rendered, self._closed = [[]] * len(self.counts), None
            self.rounds = cast(list[Round], _Rounds(self._read_round, self._indexed_rounds))
            self.open = self.rounds[-1]
        for record in journal.records(after=self._indexed_until, until=self.position, kinds=kinds):
            self.apply(record)

    def _restore(self, tx: Transaction, stretch: Stretch) -> None:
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
            self.summaries.append(Replacement(position, summary, self.summary_in(summary)))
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
