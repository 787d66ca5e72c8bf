"""Taking a snapshot: the ledger up to one position, and every artifact that it reaches."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from counterfoil.artifacts.bodies import Body
from counterfoil.artifacts.catalog import DETAILS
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
from counterfoil.upkeep.snapshots import frames
from counterfoil.upkeep.snapshots.frames import Contents, Entry, Header, Label
from counterfoil.values import pack
from counterfoil.workspace.moving import mount_table


@dataclass(kw_only=True)
class SnapshotReport:
    """What a snapshot holds. `size` is the file's, in bytes."""

    position: int = 0
    artifacts: int = 0
    size: int = 0
    unchecked: list[str] = field(default_factory=list)  # mounts whose files have no fingerprints


def snapshot(ledger: Ledger, journal: Journal, file: user_files.File, *, quoted: bool) -> SnapshotReport:
    """With `quoted`, it also takes the artifacts whose handles merely stand in the session's text."""
    report = SnapshotReport()

    def pieces() -> Iterator[bytes]:
        for piece in frames.written(_frames(ledger, journal, quoted, report)):
            report.size += len(piece)
            yield piece

    user_files.write(file, pieces(), ledger.db.directory)
    return report


def _frames(
    ledger: Ledger, journal: Journal, with_quoted: bool, report: SnapshotReport
) -> Iterator[tuple[bytes, bytes]]:
    with ledger.db.read(snapshot=True) as tx:
        report.position, now_ms = journal.head(tx), tx.now_ms()
        from_elsewhere = list(_known_elsewhere(ledger, tx, journal.id))
    workspace = mount_table(journal)
    report.unchecked = workspace["unchecked"]
    yield frames.HEADER, pack(Header(name=journal.name, taken_ms=now_ms, workspace=workspace))
    named, quoted = set[str](), set[str]()
    own = (record[1:] for record in journal.records(until=report.position))
    for at_ms, event in chain(own, from_elsewhere):
        named.update(event.handles())
        quoted.update(quoted_in(event) if with_quoted else ())
        yield _event(at_ms, event)
    bodies, gone = _artifacts(ledger, named, quoted - named)
    handles = {label.handle for labels in bodies.values() for label in labels}
    report.artifacts = len(handles)
    if carried := sorted(handles - named):
        yield _event(now_ms, Carried(artifacts=carried))
    for labels in bodies.values():
        yield from _body(ledger.catalog.open(labels[0].handle)[1], labels)
    if gone:
        yield frames.GONE, pack(gone)
    with ledger.db.read() as tx:
        require_unaltered(tx, journal, report.position)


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
        yield row.updated_ms, replace(intent_of(tx, row), ask=None, id=None, identities=[])
        output = Output(text="") if row.state in ("running", "suspended") else outcome_of(tx, row)[1]
        yield from ((row.updated_ms, event) for event in remnants.ending(row, output))


def _artifacts(ledger: Ledger, named: set[str], quoted: set[str]) -> tuple[dict[str, list[Label]], list[str]]:
    """The labels of each body, and the handles that the owner has deleted."""
    bodies, gone = defaultdict(list), []
    for handle in sorted(named | quoted):
        try:
            artifact = ledger.catalog.open(handle)[0]
        except CounterfoilError as error:
            if error.code not in ("deleted", "not_found"):
                raise
            gone += [handle] if handle in named else []
            continue
        details = {name: value for name in DETAILS if (value := getattr(artifact, name)) is not None}
        created_ms = round(artifact.created.timestamp() * 1000)
        bodies[artifact.sha256].append(Label(handle=handle, created_ms=created_ms, details=details))
    return bodies, gone
