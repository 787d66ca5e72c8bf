"""Taking a snapshot: a session and its sub-agents' as of one moment, and every artifact that they reach."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from counterfoil.artifacts.bodies import Body
from counterfoil.artifacts.catalog import DETAILS
from counterfoil.context.opening import resume
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Event, Output
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.standing import intent_of, knowledge, outcome_of, rows, standing
from counterfoil.upkeep import remnants, user_files
from counterfoil.upkeep.building import require_unaltered
from counterfoil.upkeep.collecting import quoted_in
from counterfoil.upkeep.events import Carried
from counterfoil.upkeep.families import family
from counterfoil.upkeep.progress import EVENT_BYTES, Gauge, Progress
from counterfoil.upkeep.snapshots import frames
from counterfoil.upkeep.snapshots.frames import Contents, Entry, Header, Label
from counterfoil.values import pack
from counterfoil.workspace.moving import mount_table

_BYTES_NAMED = """
    SELECT SUM(size_bytes) FROM bodies WHERE id IN (
        SELECT a.body FROM mentions m JOIN artifacts a ON a.handle = m.handle
        WHERE m.session = ? AND a.tenant = ?)"""


@dataclass(kw_only=True)
class SnapshotReport:
    """What a snapshot holds. `size` is the file's, in bytes."""

    position: int = 0
    children: list[str] = field(default_factory=list)  # the sessions of its sub-agents, and of theirs
    artifacts: int = 0
    size: int = 0
    unchecked: list[str] = field(default_factory=list)  # mounts whose files have no fingerprints


class _Member(NamedTuple):
    journal: Journal
    head: int
    from_elsewhere: list[tuple[int, Event]]


def snapshot(
    ledger: Ledger, journal: Journal, file: user_files.File, *, quoted: bool, progress: Progress | None
) -> SnapshotReport:
    """With `quoted`, it also takes the artifacts whose handles merely stand in the sessions' text."""
    with ledger.db.read(snapshot=True) as tx:
        now_ms = tx.now_ms()
        members = [
            _Member(each, each.head(tx), list(_known_elsewhere(ledger, tx, each.id)))
            for each in family(ledger, tx, journal)
        ]
    report = SnapshotReport(position=members[0].head, children=[each.journal.name for each in members[1:]])
    gauge = Gauge(progress, lambda: _work(ledger, members))

    def pieces() -> Iterator[bytes]:
        for piece in frames.written(weighed()):
            report.size += len(piece)
            yield piece

    def weighed() -> Iterator[tuple[bytes, bytes]]:
        for type, content in _frames(ledger, members, now_ms, quoted, report):
            yield type, content
            gauge.advance(frames.work(type, len(content)))

    user_files.write(file, pieces(), ledger.db.directory)
    gauge.finish()
    return report


def _work(ledger: Ledger, members: list[_Member]) -> int:
    with ledger.db.read() as tx:
        sizes = [tx.all(_BYTES_NAMED, each.journal.id, ledger.tenant)[0][0] for each in members]
    return sum(each.head for each in members) * EVENT_BYTES + sum(int(size or 0) for size in sizes)


def _frames(
    ledger: Ledger, members: list[_Member], now_ms: int, with_quoted: bool, report: SnapshotReport
) -> Iterator[tuple[bytes, bytes]]:
    cargo = _Cargo(ledger)
    for journal, head, from_elsewhere in members:
        workspace = mount_table(journal)
        report.unchecked = sorted({*report.unchecked, *workspace["unchecked"]})
        yield frames.HEADER, pack(Header(name=journal.name, taken_ms=now_ms, workspace=workspace))
        if journal is not members[0].journal:  # a child has a policy of its own
            with_quoted = not resume(journal, None, None)[1].own_handles_only
        named, quoted = set[str](), set[str]()
        own = (record[1:] for record in journal.records(until=head))
        for at_ms, event in chain(own, from_elsewhere):
            named.update(event.handles())
            quoted.update(quoted_in(event) if with_quoted else ())
            yield _event(at_ms, event)
        cargo.gone.update(handle for handle in sorted(named) if not cargo.take(handle))
        if carried := [handle for handle in sorted(quoted - named) if cargo.take(handle)]:
            yield _event(now_ms, Carried(artifacts=carried))
    report.artifacts = sum(map(len, cargo.bodies.values()))
    for labels in cargo.bodies.values():
        yield from _body(ledger.catalog.open(labels[0].handle)[1], labels)
    if cargo.gone:
        yield frames.GONE, pack(sorted(cargo.gone))
    with ledger.db.read() as tx:
        for journal, head, _ in members:
            require_unaltered(tx, journal, head)


def _event(at_ms: int, event: Event) -> tuple[bytes, bytes]:
    return frames.EVENT, pack(Entry(kind=event.kind, at_ms=max(at_ms, 0), data=event))


def _body(body: Body, labels: list[Label]) -> Iterator[tuple[bytes, bytes]]:
    yield frames.BODY, pack(Contents(sha256=body.sha256, size=body.size_bytes, artifacts=labels))
    for piece in body.stream():
        yield frames.DATA, piece


def _known_elsewhere(ledger: Ledger, tx: Transaction, session_id: int) -> Iterator[tuple[int, Event]]:
    """The calls that this session relies on and another holds. Without them they would run again."""
    own = {row.ref: row for row in rows(ledger, tx, "c.session = ?", session_id)}
    named = {ref for (ref,) in tx.all("SELECT ref FROM identities WHERE session = ?", session_id)}
    unended = {ref for ref, row in own.items() if row.state not in ("completed", "failed", "denied")}
    for ref in sorted(named - own.keys() | unended):
        now = standing(ledger, tx, ref)
        if now is None or (ref in own and knowledge(now.row) <= knowledge(own[ref])):
            continue
        row = now.row
        yield row.updated_ms, replace(intent_of(tx, row), ask=None, id=None, key_digest=None, id_digests=[])
        output = Output(text="") if row.state in ("running", "suspended") else outcome_of(tx, row)[1]
        yield from ((row.updated_ms, event) for event in remnants.ending(row, output))


class _Cargo:
    """The labels of each body to be taken, and the handles that events name and the owner has deleted."""

    def __init__(self, ledger: Ledger) -> None:
        self._catalog = ledger.catalog
        self._is_there: dict[str, bool] = {}
        self.bodies: dict[str, list[Label]] = defaultdict(list)
        self.gone: set[str] = set()

    def take(self, handle: str) -> bool:
        if handle not in self._is_there:
            self._is_there[handle] = self._label(handle)
        return self._is_there[handle]

    def _label(self, handle: str) -> bool:
        try:
            artifact = self._catalog.open(handle)[0]
        except CounterfoilError as error:
            if error.code not in ("deleted", "not_found"):
                raise
            return False
        details = {name: value for name in DETAILS if (value := getattr(artifact, name)) is not None}
        created_ms = round(artifact.created.timestamp() * 1000)
        self.bodies[artifact.sha256].append(Label(handle=handle, created_ms=created_ms, details=details))
        return True
