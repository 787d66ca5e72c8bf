"""The index of a session's steps: what the fold has counted, noted once in each stretch of events.

It holds numbers alone. With it, `outline.py` finds any step or round without folding all before it.
"""

import zlib
from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter

import msgspec

from counterfoil.context.events import Said
from counterfoil.context.meter import Sent
from counterfoil.context.timeline import Timeline
from counterfoil.db import Transaction
from counterfoil.ledger import records
from counterfoil.ledger.events import Event
from counterfoil.ledger.journal import Writer
from counterfoil.ledger.records import Record

_EVENTS = 256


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
    reaching: list[tuple[int, int]]  # positions of transitions and late notices, each with its round's number
    summaries: list[int]


_decode = msgspec.msgpack.Decoder(Stretch).decode


def before_reply(writer: Writer, timeline: Timeline) -> None:
    """Call it just before a reply is appended."""
    if _ends_before(timeline, writer.head + 1):
        _note(writer.tx, writer.journal.id, writer.folded(Timeline), writer.head)


def _ends_before(timeline: Timeline, position: int) -> bool:
    return position // _EVENTS != timeline.open.start // _EVENTS


def is_reply(event: Event) -> bool:
    return isinstance(event, Said) and event.by_model and not event.continues


def _note(tx: Transaction, session_id: int, timeline: Timeline, until: int) -> None:
    """Index the stretch that ends at `until`, which is as far as the timeline has come."""
    meter, boundary = timeline.meter, timeline.open.start // _EVENTS * _EVENTS
    first = bisect_left(meter.sent, boundary, key=attrgetter("position"))
    after = meter.sent[first].position - 1 if boundary else 0
    rewrites = timeline.rewrites[bisect_left(timeline.rewrites, (after + 1,)) :]
    notices = [
        (line.position, round.number)
        for round in timeline.rounds[first + 1 :]
        for line in round.asides
        if line.position < round.start
    ]
    kept = bisect_left(meter.prefixes, (first + 1,))
    stretch = Stretch(
        after=after,
        until=until,
        sent=meter.sent[first:],
        counts=timeline.counts[first:],
        sizes=meter.sizes[first:],
        resized={number: meter.sizes[number] for _, number in rewrites if number < first},
        total=meter.total,
        prefixes_kept=kept,
        prefixes=meter.prefixes[kept:],
        reaching=rewrites + notices,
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
