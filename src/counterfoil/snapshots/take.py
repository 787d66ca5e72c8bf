"""Taking a snapshot: a session and its sub-agents' as of one moment, and every artifact that they reach."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from counterfoil.artifacts.bodies.read import Body
from counterfoil.artifacts.catalog import details_of
from counterfoil.calls.events import ApprovalAsked
from counterfoil.calls.state import UNSTARTED, calls_in, intent_of, knowledge, outcome_of, state_of
from counterfoil.context.open_session import resume
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import index, mentions
from counterfoil.ledger.events import Output, StoredEvent
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.snapshots import container
from counterfoil.snapshots.container import Contents, Entry, Header, Label
from counterfoil.upkeep import spent_keys, user_files
from counterfoil.upkeep.children import family
from counterfoil.upkeep.events import Carried
from counterfoil.upkeep.gc import quoted_in
from counterfoil.upkeep.hidden_sessions import require_unaltered
from counterfoil.upkeep.progress import EVENT_BYTES, Gauge, Progress
from counterfoil.values import pack
from counterfoil.workspace.portable import mount_table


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
    from_elsewhere: list[tuple[int, StoredEvent]]


def snapshot(
    ledger: Ledger, journal: Journal, file: user_files.File, *, quoted: bool, progress: Progress | None
) -> SnapshotReport:
    """With `quoted`, it also takes the artifacts whose handles merely stand in the sessions' text."""
    with ledger.db.read(snapshot=True) as tx:
        now_ms = tx.now_ms()
        members = [
            _Member(
                each,
                each.head(tx),
                [*_known_elsewhere(ledger, tx, each.id), *_grants_withheld(ledger, tx, each.id)],
            )
            for each in family(ledger, tx, journal)
        ]
    report = SnapshotReport(position=members[0].head, children=[each.journal.name for each in members[1:]])
    gauge = Gauge(progress, lambda: _work(ledger, members))

    def pieces() -> Iterator[bytes]:
        for piece in container.written(weighed()):
            report.size += len(piece)
            yield piece

    def weighed() -> Iterator[tuple[bytes, bytes]]:
        for type, content in _frames(ledger, members, now_ms, quoted, report):
            yield type, content
            gauge.advance(container.work(type, len(content)))

    user_files.write(file, pieces(), ledger.db.directory)
    gauge.finish()
    return report


def _work(ledger: Ledger, members: list[_Member]) -> int:
    with ledger.db.read() as tx:
        return sum(
            each.head * EVENT_BYTES + mentions.size_bytes(ledger, tx, each.journal.id) for each in members
        )


def _frames(
    ledger: Ledger, members: list[_Member], now_ms: int, with_quoted: bool, report: SnapshotReport
) -> Iterator[tuple[bytes, bytes]]:
    outgoing = _OutgoingArtifacts(ledger)
    for journal, head, from_elsewhere in members:
        workspace = mount_table(journal)
        report.unchecked = sorted({*report.unchecked, *workspace["unchecked"]})
        yield container.HEADER, pack(Header(name=journal.name, taken_ms=now_ms, workspace=workspace))
        if journal is not members[0].journal:  # a child has a policy of its own
            with_quoted = not resume(journal, None, None)[1].own_handles_only
        named, quoted = set[str](), set[str]()
        own = (record[1:] for record in journal.records(until=head))
        for at_ms, event in chain(own, from_elsewhere):
            named.update(event.handles())
            quoted.update(quoted_in(event) if with_quoted else ())
            yield _event(at_ms, event)
        outgoing.gone.update(handle for handle in sorted(named) if not outgoing.take(handle))
        if carried := [handle for handle in sorted(quoted - named) if outgoing.take(handle)]:
            yield _event(now_ms, Carried(artifacts=carried))
    report.artifacts = sum(map(len, outgoing.bodies.values()))
    for labels in outgoing.bodies.values():
        yield from _body(ledger.catalog.open(labels[0].handle)[1], labels)
    if outgoing.gone:
        yield container.GONE, pack(sorted(outgoing.gone))
    with ledger.db.read() as tx:
        for journal, head, _ in members:
            require_unaltered(tx, journal, head)


def _event(at_ms: int, event: StoredEvent) -> tuple[bytes, bytes]:
    return container.EVENT, pack(Entry(kind=event.kind, at_ms=max(at_ms, 0), data=event))


def _body(body: Body, labels: list[Label]) -> Iterator[tuple[bytes, bytes]]:
    yield container.BODY, pack(Contents(sha256=body.sha256, size=body.size_bytes, artifacts=labels))
    for piece in body.stream():
        yield container.DATA, piece


def _known_elsewhere(ledger: Ledger, tx: Transaction, session_id: int) -> Iterator[tuple[int, StoredEvent]]:
    """The calls that this session relies on and another holds. Without them they would run again."""
    own = {row.ref: row for row in calls_in(ledger, tx, session_id)}
    named = {ref for _, ref, _, _ in index.identities(tx, session_id)}
    unended = {ref for ref, row in own.items() if row.state not in ("completed", "failed", "denied")}
    for ref in sorted(named - own.keys() | unended):
        now = state_of(ledger, tx, ref)
        if now is None or (ref in own and knowledge(now.row) <= knowledge(own[ref])):
            continue
        row = now.row
        yield row.updated_ms, replace(intent_of(tx, row), ask=None, id=None, key_digest=None, id_digests=[])
        output = (
            Output(text="") if row.state in ("running", "suspended", *UNSTARTED) else outcome_of(tx, row)[1]
        )
        yield from ((row.updated_ms, event) for event in spent_keys.ending(row, output))


def _grants_withheld(ledger: Ledger, tx: Transaction, session_id: int) -> list[tuple[int, StoredEvent]]:
    """Or each store that restores the snapshot would run the call. In this one the grant still counts."""
    approved = (row for row in calls_in(ledger, tx, session_id) if row.state == "approved")
    # Where a fork has gone on with the call, `_known_elsewhere` has said so.
    return [
        (row.updated_ms, ApprovalAsked(ref=row.ref))
        for row in approved
        if (now := state_of(ledger, tx, row.ref)) and now.row.state == "approved"
    ]


class _OutgoingArtifacts:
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
        details = details_of(artifact)
        created_ms = round(artifact.created.timestamp() * 1000)
        self.bodies[artifact.sha256].append(Label(handle=handle, created_ms=created_ms, details=details))
        return True
