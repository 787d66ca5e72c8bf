"""Filling the search index with what sessions have gained. No call waits for this."""

import hashlib
import math
import posixpath
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain

from counterfoil.artifacts.bodies.read import read_text
from counterfoil.db import Transaction
from counterfoil.db.interface import Row
from counterfoil.db.scratch import Scratch
from counterfoil.errors import CounterfoilError
from counterfoil.formats import format_named
from counterfoil.ledger import records, text_index
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import SPENT_KEYS, Ledger
from counterfoil.ledger.text_index import among
from counterfoil.search.engines import FTS5, Engine, engine_of
from counterfoil.search.texts import KINDS, Text, Texts, files_in, with_slashes
from counterfoil.search.words import indexed
from counterfoil.values import to_bytes

# A long text is indexed in pieces that overlap. PostgreSQL counts at most 16,383 words in one.
PIECE_CHARS, _STEP_CHARS = 16_000, 15_700
_MOST_CHARS = 4_000_000  # of one text: its start and its end
_BATCH_CHARS, _PAGE = 2_000_000, 200
_REMEMBERED = 500  # texts, among which a log's copy of what a hook recorded is looked for
_DAY_MS = 86_400_000
_WEIGHTS = {"prompt": 6, "reply": 5, "summary": 4, "call": 4}
_LEAST_WEIGHT, _WORD_CHARS = 3, 6


@lru_cache(1_024)
def number_of(name: str) -> int:
    return int.from_bytes(hashlib.sha256(to_bytes(name)).digest()[:8], signed=True)


def file_number(path: str) -> int:
    return number_of(posixpath.basename(with_slashes(path).rstrip("/")))


@dataclass
class _Gain:
    """The index's rows for a session's events past `after`, up to and including `until`."""

    session: int
    after: int
    until: int
    texts: list[tuple[Row, str]] = field(default_factory=list)
    files: set[Row] = field(default_factory=set)
    chars: int = 0


class Indexer:
    """Writes in batches. What cannot be written now is left for the next time."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._engine = ledger, engine_of(ledger.db)
        self._batch: list[_Gain] = []
        self._reader: _Reader | None = None
        self._has_left_some = self._is_unwritable = False
        with ledger.db.read() as tx:
            self._epoch = text_index.epoch(tx)

    def follow(self, session_id: int, format: str, written: Sequence[Record]) -> None:
        """Given events that were committed since this was made, it need not read them back."""
        after = next((gain.until for gain in reversed(self._batch) if gain.session == session_id), None)
        if after is None:
            with self._ledger.db.read() as tx:
                after = _cursor(self._ledger, tx, session_id)
        if after is not None and written and after < written[-1].position:
            self._add(session_id, format, after, written[-1].position, written)

    def catch_up(self, session_ids: Sequence[int] | None = None) -> bool:
        """Index these sessions, or all. Return whether the index now has all of them."""
        self._flush()
        for session_id, format, after, head in _behind(self._ledger, session_ids):
            self._add(session_id, format, after, head)
        self._flush()
        return not self._has_left_some

    def _add(self, session_id: int, format: str, after: int, head: int, known: Sequence[Record] = ()) -> None:
        if self._is_unwritable:
            return
        if not (self._reader and self._reader.id == session_id and self._batch):
            self._reader = _Reader(self._ledger, session_id, format)
        for gain in self._reader.gains(after, head, known):
            self._batch.append(gain)
            if sum(each.chars for each in self._batch) >= _BATCH_CHARS or len(self._batch) >= _PAGE:
                self._flush()
            if self._is_unwritable:
                return

    def _flush(self) -> None:
        batch, self._batch = self._batch, []
        if not batch:
            return
        try:
            with self._ledger.db.write(synced=False) as tx:
                text_index.lock(tx)
                gains = list(self._next_ones(tx, batch)) if text_index.epoch(tx) == self._epoch else []
                _insert(tx, self._engine, gains)
            self._has_left_some |= len(gains) < len(batch)
        except CounterfoilError as error:
            if error.code not in text_index.UNWRITABLE:
                raise
            self._has_left_some = self._is_unwritable = True

    def _next_ones(self, tx: Transaction, batch: list[_Gain]) -> Iterator[_Gain]:
        """Not one of which a rival has indexed some, or whose session has been deleted."""
        reached = {id: _cursor(self._ledger, tx, id) for id in {gain.session for gain in batch}}
        for gain in batch:
            if reached[gain.session] == gain.after:
                reached[gain.session] = gain.until
                yield gain


def catch_up(ledger: Ledger, session_ids: Sequence[int] | None = None) -> bool:
    return Indexer(ledger).catch_up(session_ids)


def unindexed(
    ledger: Ledger, session_ids: Sequence[int] | None, deadline: float = math.inf
) -> Scratch | None:
    """An index in memory of what the store's own lacks, from the newest until the monotonic `deadline`."""
    if not (behind := _behind(ledger, session_ids)):
        return None
    scratch = Scratch()
    scratch.run("BEGIN")
    for session_id, format, after, head in reversed(behind):
        if time.monotonic() <= deadline:
            for gain in _Reader(ledger, session_id, format, deadline).gains(after, head):
                _insert(scratch, FTS5, [gain])
    scratch.run("COMMIT")
    return scratch


def _behind(ledger: Ledger, session_ids: Sequence[int] | None) -> list[Row]:
    """The last to change comes last. The tenant is in an expression, since its index only slows this."""
    sql = f"""SELECT s.id, s.format, COALESCE(c.position, 0), s.head
        FROM sessions s LEFT JOIN search_cursors c ON c.session = s.id
        WHERE s.head > COALESCE(c.position, 0){among("s.id", session_ids)}
        AND s.tenant || '' = ? AND s.name <> ? ORDER BY s.updated_ms, s.id"""
    with ledger.db.read() as tx:
        return tx.all(sql, ledger.tenant, SPENT_KEYS)


def _cursor(ledger: Ledger, tx: Transaction, session_id: int) -> int | None:
    sql = """SELECT COALESCE(c.position, 0) FROM sessions s LEFT JOIN search_cursors c ON c.session = s.id
        WHERE s.id = ? AND s.tenant = ?"""
    row = tx.one(sql, session_id, ledger.tenant)
    return row[0] if row else None


def _insert(tx: Transaction, engine: Engine, gains: list[_Gain]) -> None:
    ((last_id,),) = tx.all("SELECT COALESCE(MAX(id), 0) FROM search_texts")
    texts = list(enumerate((text for gain in gains for text in gain.texts), last_id + 1))
    tx.run_many(f"INSERT INTO search_texts VALUES (?{', ?' * 9})", [(id, *row) for id, (row, _) in texts])
    tx.run_many("INSERT INTO search_files VALUES (?, ?, ?, ?)", [row for gain in gains for row in gain.files])
    tx.run_many(
        "INSERT INTO search_cursors VALUES (?, ?)"
        " ON CONFLICT (session) DO UPDATE SET position = excluded.position",
        [(gain.session, gain.until) for gain in gains],
    )
    tx.run_many(engine.insert, [(id, engine.prepared(words)) for id, (_, words) in texts])


class _Reader:
    """Damage is passed over, for `check` to name."""

    def __init__(self, ledger: Ledger, session_id: int, format: str, deadline: float = math.inf) -> None:
        self.id, self._db, self._deadline = session_id, ledger.db, deadline
        self._texts = Texts(ledger, session_id, format_named(format))
        with self._db.read() as tx:
            sql = "SELECT digest FROM search_texts WHERE session = ? ORDER BY id DESC LIMIT ?"
            self._seen = {digest for (digest,) in tx.all(sql, session_id, _REMEMBERED)}

    def gains(self, after: int, head: int, known: Sequence[Record] = ()) -> Iterator[_Gain]:
        """`known` are the last of the events. Each gain but the last fills a batch."""
        gain, unknown = _Gain(self.id, after, head), known[0].position - 1 if known else head
        for record in chain(self._read(after, unknown), known[max(after - unknown, 0) :]):
            if time.monotonic() > self._deadline:
                break
            if record.event.kind in KINDS:
                self._take(gain, record)
            if gain.chars >= _BATCH_CHARS and record.position < head:
                gain.until = record.position
                yield gain
                gain = _Gain(self.id, record.position, head)
        yield gain

    def _read(self, after: int, until: int) -> Iterator[Record]:
        while after < until:
            with self._db.read() as tx:
                rows = records.undecoded(tx, self.id, after, min(_PAGE, until - after))
            for row in rows:
                try:
                    if row[0] <= until and row[1] in KINDS:
                        yield records.decode(*row)
                except CounterfoilError:
                    continue
            after = rows[-1][0] if rows else until

    def _take(self, gain: _Gain, record: Record) -> None:
        try:
            for file in files_in(record):
                gain.files.add((file_number(file.path), self.id, record.position, record.at_ms))
            for part, text in enumerate(self._texts.of(record)):
                self._take_text(gain, record, part, text)
        except CounterfoilError as error:
            if error.code != "damaged":
                raise

    def _take_text(self, gain: _Gain, record: Record, part: int, text: Text) -> None:
        digest = 0
        if text.kind in ("call", "result"):
            data = to_bytes(text.handle or text.text)
            about_it = f"{record.at_ms // _DAY_MS} {text.kind} {text.tool}"
            digest = len(data) % 2**15 << 32 | zlib.crc32(data, zlib.crc32(to_bytes(about_it)))
            if digest in self._seen:
                return
            self._seen.add(digest)
        body = self._texts.body(text.handle) if text.handle else None
        tool = number_of(text.tool) if text.tool else None
        for start in _starts(body.chars if body else len(text.text)):
            end = start + PIECE_CHARS
            piece = read_text(body, start, end)[0] if body else text.text[start:end]
            row = (
                self.id,
                record.position,
                part,
                start,
                record.at_ms,
                _weight(text, piece),
                tool,
                text.handle,
                digest,
            )
            gain.texts.append((row, indexed(piece)))
            gain.chars += len(piece)


def _weight(text: Text, piece: str) -> int:
    """Among results of many pages, an engine's own ranking hardly tells a sentence from a paragraph."""
    return round(100 * _WEIGHTS.get(text.kind, _LEAST_WEIGHT) / math.log2(8 + len(piece) / _WORD_CHARS))


def _starts(chars: int) -> list[int]:
    starts, half = range(0, chars, _STEP_CHARS), _MOST_CHARS // _STEP_CHARS // 2 + 1
    if len(starts) > 1 and chars <= starts[-2] + PIECE_CHARS:
        starts = starts[:-1]
    return [*starts] if len(starts) <= 2 * half else [*starts[:half], *starts[-half:]]
