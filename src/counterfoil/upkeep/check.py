"""Verifying a store, or a tenant's part: every checksum, every reference, and that the indexes agree."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from counterfoil.access.chat_records import damaged_records
from counterfoil.artifacts.bodies.read import StoredBody
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.history import step_index
from counterfoil.db.interface import Transaction
from counterfoil.db.scratch import Scratch
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import index, labels, records, text_index
from counterfoil.ledger.journal import Fold, has_true_checkpoints
from counterfoil.ledger.sessions import Ledger
from counterfoil.upkeep.progress import EVENT_BYTES, Gauge, Progress
from counterfoil.workspace.edit_log import EditLog
from counterfoil.workspace.fingerprints import Fingerprints
from counterfoil.workspace.watch import upkeep as kept_for_undo

FOLDS: tuple[type[Fold], ...] = (Timeline, Fingerprints, EditLog)

_PAGE = 200


@dataclass(kw_only=True)
class CheckReport:
    """How much was verified, and one line for each thing that is damaged."""

    sessions: int = 0
    events: int = 0
    artifacts: int = 0
    problems: list[str] = field(default_factory=list)


def _work(ledger: Ledger) -> int:
    sql = "SELECT SUM(size_bytes) FROM bodies WHERE id IN (SELECT body FROM artifacts WHERE tenant = ?)"
    with ledger.db.read() as tx:
        ((size_bytes,),) = tx.all(sql, ledger.tenant)
    return sum(row.head for row in ledger.rows()) * EVENT_BYTES + int(size_bytes or 0)


def check(ledger: Ledger, progress: Progress | None = None, *, all_tenants: bool = False) -> CheckReport:
    report, ledgers = CheckReport(), [ledger]
    with _noting_damage(report):
        report.problems += [f"database: {problem}" for problem in ledger.db.problems()]
    with _noting_damage(report):
        ledgers = ledger.of_every_tenant() if all_tenants else ledgers
    work = Gauge(progress, lambda: sum(map(_work, ledgers)))
    for each in ledgers:
        first = len(report.problems)
        with _noting_damage(report):
            _check_sessions(each, report, work)
        with _noting_damage(report):
            _check_artifacts(each, report, work)
        with _noting_damage(report):
            _check_conversations(each, report)
        with _noting_damage(report):
            report.problems += kept_for_undo.problems(each)
        if each is not ledger:
            report.problems[first:] = [f"tenant {each.tenant!r}: {line}" for line in report.problems[first:]]
    return report


@contextmanager
def _noting_damage(report: CheckReport) -> Iterator[None]:
    try:
        yield
    except CounterfoilError as error:
        if error.code != "damaged":
            raise
        report.problems.append(error.message)


def rebuild_indexes(ledger: Ledger) -> None:
    """A session whose own events are damaged keeps the indexes that it has."""
    text_index.clear(ledger)
    for session_id, name, *_ in ledger.rows():
        try:
            with ledger.journal(session_id, name).write() as writer:
                index.rebuild(writer.tx, session_id, writer.head)
                step_index.rebuild(writer.tx, session_id, writer.head)
                writer.rebuild_checkpoints(FOLDS)
        except CounterfoilError as error:
            if error.code not in ("damaged", "session_deleted"):
                raise


def _check_conversations(ledger: Ledger, report: CheckReport) -> None:
    for key, id in damaged_records(ledger.db, ledger.tenant):
        report.problems.append(f"conversation {id} under {key}: it fails its checksum")


def _check_sessions(ledger: Ledger, report: CheckReport, work: Gauge) -> None:
    with closing(Scratch()) as scratch:
        for session_id, name, *_ in ledger.rows():
            scratch.run("BEGIN")
            with ledger.db.read(snapshot=True) as tx:  # writers may be at work
                if (row := ledger.row(tx, session_id)) and (head := row.head) > 0:
                    report.sessions += 1
                    report.events += head
                    problems = _session_problems(tx, scratch, ledger.tenant, session_id, head, work)
                    report.problems += [f"session {name!r}: {problem}" for problem in problems]
            scratch.roll_back()


def _session_problems(
    tx: Transaction, scratch: Transaction, tenant: str, session_id: int, head: int, work: Gauge
) -> Iterator[str]:
    handles: dict[str, int] = {}
    is_whole, timeline = True, Timeline()
    for found in _events(tx, session_id, head, work):
        if isinstance(found, str):
            is_whole = False
            yield found
        else:
            handles |= dict.fromkeys(found.event.handles(), found.position)
            index.apply(scratch, session_id, found)
            if is_whole:
                step_index.follow(scratch, session_id, timeline, found)
    for handle, position in handles.items():
        if not tx.one("SELECT 1 FROM artifacts WHERE tenant = ? AND handle = ?", tenant, handle):
            yield f"event {position} names the artifact {handle}, which is missing"
    for table in index.TABLES if is_whole else ():
        if table == "checkpoints":  # where they stand depends on who wrote them
            agrees = has_true_checkpoints(tx, session_id, head, FOLDS)
        else:
            agrees = _agrees(tx, scratch, table, session_id)
        if not agrees:
            yield f"the index of {table} disagrees with the events; `counterfoil check --reindex` rebuilds it"


def _agrees(tx: Transaction, scratch: Transaction, table: str, session_id: int) -> bool:
    names = scratch.all("SELECT name FROM pragma_table_info(?)", table)
    # Whoever is about to deliver an outcome makes itself the call's owner, with no event.
    columns = ", ".join(name for (name,) in names if name != "owner")
    sql = f"SELECT {columns} FROM {table} WHERE session = ?"
    stored, rebuilt = set(tx.all(sql, session_id)), set(scratch.all(sql, session_id))
    # A sync does not fold, so it leaves a host's steps to be counted by whoever looks at them.
    may_lack = table == "stretches" and "host" in labels.of_session(scratch, session_id)
    return stored <= rebuilt if may_lack else stored == rebuilt


def _events(tx: Transaction, session_id: int, head: int, work: Gauge) -> Iterator[records.Record | str]:
    """Each event, or what is wrong in its place."""
    last = 0
    while rows := records.undecoded(tx, session_id, last, _PAGE):
        for row in rows:
            if row[0] > last + 1:
                yield _missing(last + 1, row[0] - 1)
            last = row[0]
            try:
                yield records.decode(*row)
            except CounterfoilError:
                yield f"event {last} fails its checksum"
        work.advance(len(rows) * EVENT_BYTES)
    if last < head:
        yield _missing(last + 1, head)
    elif last > head:
        yield f"it ends at event {head}, but events up to {last} are stored"


def _missing(first: int, last: int) -> str:
    return f"event {first} is missing" if first == last else f"events {first} to {last} are missing"


def _check_artifacts(ledger: Ledger, report: CheckReport, work: Gauge) -> None:
    verdicts: dict[int, str | None] = {}  # by body, since handles share bodies
    last = ""
    while True:
        with ledger.db.read() as tx:
            sql = "SELECT handle FROM artifacts WHERE tenant = ? AND handle > ? AND body IS NOT NULL"
            rows = tx.all(f"{sql} ORDER BY handle LIMIT ?", ledger.tenant, last, _PAGE)
        if not rows:
            return
        for (last,) in rows:
            report.artifacts += 1
            if problem := _artifact_problem(ledger, last, verdicts, work):
                report.problems.append(f"artifact {last}: {problem}")


def _artifact_problem(
    ledger: Ledger, handle: str, verdicts: dict[int, str | None], work: Gauge
) -> str | None:
    try:
        _, body = ledger.catalog.open(handle)
        if body.id not in verdicts:
            verdicts[body.id] = _body_problem(body, work)
        if verdicts[body.id]:
            ledger.catalog.open(handle)  # it may have been collected while it was being read
        return verdicts[body.id]
    except CounterfoilError as error:
        return None if error.code in ("deleted", "not_found") else error.message


def _body_problem(body: StoredBody, work: Gauge) -> str | None:
    hashed = hashlib.sha256()
    try:
        for piece in body.stream():
            hashed.update(piece)
            work.advance(len(piece))
    except CounterfoilError as error:
        return error.message
    return None if hashed.digest() == body.sha256 else "its bytes do not have its SHA-256"
