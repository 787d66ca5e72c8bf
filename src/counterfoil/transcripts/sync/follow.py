"""Bringing what is new in one log into its session."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from counterfoil.context.events import Said
from counterfoil.context.open_session import opened
from counterfoil.context.policy import Policy
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.formats import FORMATS
from counterfoil.ledger import records
from counterfoil.ledger.events import Labelled, Opened
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import SPENT_KEYS, Ledger, SessionRow, checked_name
from counterfoil.limits import MIB
from counterfoil.transcripts import places
from counterfoil.transcripts.log import Omissions
from counterfoil.transcripts.readers.base import About, Reader
from counterfoil.transcripts.readers.entries import Entry, Prompt, Reply, Started, calls_in, combined
from counterfoil.transcripts.sources import LogFile, SideChain, Source
from counterfoil.transcripts.sync import cursors
from counterfoil.transcripts.sync.append import Appender
from counterfoil.transcripts.sync.cursors import Cursors, Place, Synced
from counterfoil.transcripts.sync.labels import label
from counterfoil.transcripts.sync.outputs import LONGEST_INLINE_CHARS, LoggedOutputs, tools_by_id
from counterfoil.transcripts.sync.recorded import Recorded, Unmatched
from counterfoil.workspace.exclusions import is_marked, is_within

# Of one transaction, for which a hook may have to wait.
_BATCH_BYTES, _BATCH_ENTRIES = 4 * MIB, 1_000

OnWritten = Callable[[int, str, Sequence[Record]], None]  # a session's id and format, and what it has gained


@dataclass
class Gains:
    """What one log has brought, its side chains included."""

    sessions: dict[str, None] = field(default_factory=dict)
    messages: int = 0
    calls: int = 0
    is_excluded: bool = False
    omissions: Omissions = field(default_factory=Omissions)
    agents: set[str] = field(default_factory=set)


class _Added(NamedTuple):
    session: SessionRow
    records: list[Record]
    calls: int


class _Overtaken(Exception):
    """Another sync has brought in some of the same conversation."""


def session_of(about: About) -> str:
    return f"{about.conversation}/{about.agent}" if about.agent else str(about.conversation)


def _was_paused(conversation: str | None) -> bool:
    """The launcher marks one that has had a run under COUNTERFOIL_OFF."""
    mark = f"~/.counterfoil/status/paused.{conversation}"
    return os.path.exists(os.path.expanduser(mark))  # noqa: PTH110, PTH111 (they never raise)


class Follower:
    def __init__(
        self,
        ledger: Ledger,
        excluded: Sequence[str] = (),
        *,
        dry_run: bool = False,
        on_written: OnWritten | None = None,
    ) -> None:
        self.ledger, self.dry_run, self.cursors = ledger, dry_run, Cursors(ledger.tenant)
        self.on_written, self._excluded = on_written, excluded
        self._hashed = {hashlib.sha256(os.fsencode(project)).hexdigest() for project in excluded}

    def follow(
        self,
        source: Source,
        conversation: str | None = None,
        gains: Gains | None = None,
        on_batch: Callable[[], None] = lambda: None,
    ) -> Gains:
        """`conversation` outranks what the log calls it."""
        gains = gains or Gains()
        if (identity := source.identify()) is None:
            if not self.dry_run:
                with self.ledger.db.write(synced=False) as tx:
                    self.cursors.put(tx, source.key, Place(), source.stamp)
            return gains
        kind, about = identity
        about = about._replace(conversation=conversation or about.conversation or source.path.stem)
        if self.excludes(about) or self._excludes_parent(source):
            gains.is_excluded = True
            return gains
        while True:
            with suppress(_Overtaken):
                _Pass(self, source, kind, about, gains).run(on_batch)
                return gains

    def excludes(self, about: About) -> bool:
        if _was_paused(about.conversation):
            return True
        if not self._excluded:
            return False
        if is_marked(about.conversation):  # it started elsewhere, and the hooks saw it move there
            return True
        if about.directory is None or "\0" in about.directory:
            return about.directory_sha256 in self._hashed
        return is_within(about.directory, self._excluded)

    def _excludes_parent(self, source: Source) -> bool:
        parent = places.parents_log(source.path) if self._excluded else None
        identity = LogFile(parent, self.ledger.limits).identify() if parent and parent.is_file() else None
        return identity is not None and self.excludes(identity[1])


class _Pass:
    """From a log's mark to its end, unless a rival commits first."""

    def __init__(
        self, follower: Follower, source: Source, kind: type[Reader], about: About, gains: Gains
    ) -> None:
        self._follower, self._source, self._gains = follower, source, gains
        self._ledger, self._cursors = follower.ledger, follower.cursors
        self._name, self._parent = (
            checked_name(session_of(about), "session"),
            about.agent and about.conversation,
        )
        self._key = cursors.of_conversation(self._name)
        with self._ledger.db.read(snapshot=True) as tx:
            self._synced = self._cursors.get(tx, self._key, Synced)
            self._imported_until_ms = (
                self._synced.imported_until_ms if self._synced else self._last_said_ms(tx)
            )
            place, seen = self._cursors.get(tx, source.key, Place), self._cursors.seen(tx, self._key)
        is_same_log = place and self._synced and place.mark.offset and source.holds(place.mark)
        self._place = place if place and is_same_log else Place()
        self._reader = kind(about, source.path, gains.omissions, seen, self._place.memory)

    def _last_said_ms(self, tx: Transaction) -> int:
        """A session with messages and no cursor came by import or restore. Its times tell what it has."""
        row = self._ledger.named(tx, self._name)
        sql = "SELECT MAX(at_ms) FROM events WHERE session = ? AND kind = ?"
        return int(tx.all(sql, row.id, Said.kind)[0][0] or 0) if row else 0

    def run(self, on_batch: Callable[[], None]) -> None:
        source, reader = self._source, self._reader
        until = self._place.mark.offset + _BATCH_BYTES if isinstance(source, LogFile) else _BATCH_BYTES
        for line, record in source.records(self._place.mark, reader.omissions):
            reader.take(line, record)
            if source.read_bytes + reader.saved_bytes >= until or len(reader.entries) >= _BATCH_ENTRIES:
                self._flush(is_last=False)
                until = source.read_bytes + reader.saved_bytes + _BATCH_BYTES
                on_batch()
        self._flush(is_last=True)

    def _flush(self, *, is_last: bool) -> None:
        reader, gains = self._reader, self._gains
        if self._follower.excludes(reader.about):  # Codex's first releases name the directory in a message
            gains.is_excluded = True
            return
        # These go first. The mark then never passes a record that has not been committed.
        while reader.aside:
            agent = next(iter(reader.aside))
            about = reader.about._replace(agent=agent)
            chain = SideChain(self._source.path, type(reader), about, reader.aside.pop(agent))
            self._follower.follow(chain, gains=gains)
        since_ms = self._imported_until_ms
        entries = combined(entry for entry in reader.entries if not since_ms or (entry.at_ms or 0) > since_ms)
        first_ms = min((entry.at_ms for entry in reader.entries if entry.at_ms), default=None)
        reader.entries = []
        gains.agents |= reader.agents
        if self._follower.dry_run:
            format, depth = FORMATS[reader.format], self._ledger.limits.json_depth
            self._count(entries, sum(len(calls_in(entry, format, depth)) for entry in entries))
            return
        if not reader.is_waiting:
            self._place = Place(self._source.mark(), dict(reader.memory))
        with ExitStack() as drafts:
            outputs = LoggedOutputs(
                self._ledger.catalog, self._name, LONGEST_INLINE_CHARS, reader.omissions, drafts
            )
            outputs.take_in(entries, tools_by_id(entries, reader.format))
            with self._ledger.db.write(synced=False) as tx:
                tx.lock(b"log " + cursors.of_conversation(self._parent or self._name))
                if self._cursors.get(tx, self._key, Synced) != self._synced:
                    raise _Overtaken
                added = self._append(tx, entries, first_ms, outputs) if entries else None
                synced = self._save(tx, is_last=is_last)
        self._synced, reader.seen.new = synced, []
        if added:
            self._count(entries, added.calls)
            if self._follower.on_written:
                self._follower.on_written(added.session.id, added.session.format, added.records)

    def _count(self, entries: list[Entry], calls: int) -> None:
        if entries:
            self._gains.sessions[self._name] = None
            self._gains.messages += sum(isinstance(entry, Prompt | Reply) for entry in entries)
            self._gains.calls += calls

    def _save(self, tx: Transaction, *, is_last: bool) -> Synced:
        had_bytes, more = self._synced.seen_bytes if self._synced else 0, b"".join(self._reader.seen.new)
        synced = Synced(had_bytes + len(more), 0 if is_last else self._imported_until_ms)
        self._cursors.add_seen(tx, self._key, had_bytes, more)
        self._cursors.put(tx, self._key, synced)
        if self._source.key:
            self._cursors.put(tx, self._source.key, self._place, self._source.stamp if is_last else None)
        return synced

    def _append(
        self, tx: Transaction, entries: list[Entry], first_ms: int | None, outputs: LoggedOutputs
    ) -> _Added | None:
        """None if the entries belong to a session that was deleted."""
        ledger, reader = self._ledger, self._reader
        row, now_ms = ledger.named(tx, self._name), tx.now_ms()
        first_ms = min(first_ms or (row.updated_ms if row else now_ms), now_ms)
        if row is None and not any(isinstance(entry, Prompt | Reply | Started) for entry in entries):
            return None
        parent = self._session(tx, self._parent, None, first_ms) if self._parent else None
        row = self._session(tx, self._name, parent, first_ms)
        writer = ledger.writer(tx, row.id, row.name)
        if first_ms < row.created_ms:
            tx.queue("UPDATE sessions SET created_ms = ? WHERE id = ?", first_ms, row.id)
        recorded = [self._recorded(tx, row, writer.head)]
        if parent and not reader.names_agents:
            recorded.append(self._recorded(tx, parent, parent.head))
        appender = Appender(ledger, writer, row.format, type(reader), outputs, recorded, reader.omissions)
        writer.now_ms = first_ms
        label(writer, reader, entries)
        appender.append(entries)
        writer.finish()
        self._cursors.put(tx, cursors.of_unmatched(row.name), recorded[0].stored(writer.head, writer.now_ms))
        if parent and not reader.names_agents:
            self._cursors.put(tx, cursors.of_unmatched(parent.name), recorded[1].stored(parent.head, 0))
        return _Added(row, writer.appended, appender.calls)

    def _recorded(self, tx: Transaction, row: SessionRow, head: int) -> Recorded:
        return Recorded(tx, row.id, head, self._cursors.get(tx, cursors.of_unmatched(row.name), Unmatched))

    def _session(self, tx: Transaction, name: str, parent: SessionRow | None, at_ms: int) -> SessionRow:
        ledger, reader = self._ledger, self._reader
        row = ledger.named(tx, name)
        if row is None and name != SPENT_KEYS:
            first = opened(reader.format, Policy(), parent.name if parent else None)
            if (id := ledger.create(tx, name, first, at_ms)) is not None:
                writer = ledger.writer(tx, id, name)
                writer.now_ms = at_ms
                writer.append(Labelled(labels={"host": reader.host}))
                writer.finish()
            row = ledger.named(tx, name)
        is_stranger = row and parent and cast(Opened, records.at(tx, row.id, 1).event).parent != parent.name
        if (
            row is None
            or name == SPENT_KEYS
            or is_stranger
            or row.format not in (reader.format, "openai-chat")
        ):
            raise CounterfoilError(
                "name_taken",
                f"There is already a session {name!r}, and it is not this conversation's. Fork it under "
                "another name and delete it, or import the log under one.",
            )
        return row
