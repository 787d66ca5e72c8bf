"""`delete`: sessions by name or age, and artifacts outside any session by age."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import REMNANTS, Ledger
from counterfoil.ledger.standing import rows
from counterfoil.upkeep import collecting, hidden, remnants
from counterfoil.upkeep.families import family

Age = float | timedelta | None


@dataclass(kw_only=True)
class DeleteReport:
    """What `delete` removed, or in a dry run would remove."""

    sessions: list[str] = field(default_factory=list)
    artifacts: int = 0
    busy: list[str] = field(default_factory=list)  # sessions that were left, since they have work under way
    remembered: int = 0  # calls whose state is kept so that they are not repeated; 0 in a dry run
    wiped: bool = False  # whether the database's files were cleared of the deleted bytes


def delete(
    ledger: Ledger,
    names: Sequence[str],
    older_than: Age,
    artifacts_older_than: Age,
    *,
    dry_run: bool,
    force: bool,
    wipe: bool,
) -> DeleteReport:
    if not names and older_than is None and artifacts_older_than is None:
        raise CounterfoilError(
            "invalid_input", "Name a session to delete, or give an age. Nothing was deleted."
        )
    sessions_ms, artifacts_ms = _cutoff_ms(ledger, older_than), _cutoff_ms(ledger, artifacts_older_than)
    if not dry_run and (owed := hidden.being_removed(ledger)):  # so that running it again ends a killed one
        collecting.finish_removals(ledger, owed, wipe=wipe)
    report = DeleteReport()
    chosen = _named(ledger, names, force)
    chosen |= {journal: sessions_ms for journal in _idle_since(ledger, sessions_ms) if journal not in chosen}
    if dry_run:
        return _planned(ledger, list(chosen), artifacts_ms, force)
    lent = remnants.borrowed(ledger) if chosen else (set(), 0)
    for journal in sorted(chosen, key=lambda journal: journal.name != REMNANTS):
        try:
            _hide(ledger, journal, chosen[journal], lent, force, report)
        except CounterfoilError as error:
            if error.code != "session_deleted":  # a rival came first
                raise
    report.artifacts = len(collecting.end_handles(ledger, _loose(ledger, artifacts_ms)))
    if report.sessions or report.artifacts:
        removed = collecting.finish_removals(ledger, hidden.being_removed(ledger), wipe=wipe)
        report.artifacts, report.wiped = report.artifacts + removed.artifacts, removed.wiped
    return report


def _named(ledger: Ledger, names: Sequence[str], force: bool) -> dict[Journal, int | None]:
    """Descendants come first, so that a delete that is killed can be run again by the same name."""
    eldest = [ledger.get(name) for name in names]
    with ledger.db.read() as tx:
        journals = [member for each in eldest for member in family(ledger, tx, each, past_damage=True)[::-1]]
        for journal in () if force else journals:
            if work := _work_under_way(ledger, tx, journal.id):
                raise CounterfoilError(
                    "session_busy",
                    f"The session {journal.name!r} has {work}. Nothing was deleted. "
                    "Let that end first, or delete it by force.",
                )
    return dict.fromkeys(journals)


def _idle_since(ledger: Ledger, cutoff_ms: int | None) -> list[Journal]:
    if cutoff_ms is None:
        return []
    sql = "SELECT id, name FROM sessions WHERE tenant = ? AND name <> ? AND updated_ms <= ? ORDER BY id"
    with ledger.db.read() as tx:
        return [ledger.journal(id, name) for id, name in tx.all(sql, ledger.tenant, REMNANTS, cutoff_ms)]


def _loose(ledger: Ledger, cutoff_ms: int | None, going: Collection[int] = ()) -> list[str]:
    if cutoff_ms is None:
        return []
    old = collecting.unnamed(ledger, "a.loose = 1 AND a.created_ms <= ?", cutoff_ms)
    return collecting.unquoted(ledger, old, going)


def _planned(ledger: Ledger, chosen: list[Journal], artifacts_ms: int | None, force: bool) -> DeleteReport:
    with ledger.db.read() as tx:
        busy = {journal.id for journal in chosen if not force and _work_under_way(ledger, tx, journal.id)}
    going = {journal.id: journal.name for journal in chosen if journal.id not in busy}
    return DeleteReport(
        sessions=list(going.values()),
        artifacts=len(collecting.named_only_by(ledger, going)) + len(_loose(ledger, artifacts_ms, going)),
        busy=[journal.name for journal in chosen if journal.id in busy],
    )


def _work_under_way(ledger: Ledger, tx: Transaction, session_id: int) -> str | None:
    for row in rows(ledger, tx, "c.session = ? AND c.state IN ('running', 'unknown')", session_id):
        if row.owner is not None and ledger.db.owners.lives(tx, row.owner):
            return f"a call that is still running, {row.ref}"
    if tx.one("SELECT 1 FROM open_edits WHERE session = ?", session_id):
        return "an unfinished edit, which opening its workspace finishes or rolls back"
    return None


def _hide(
    ledger: Ledger,
    journal: Journal,
    cutoff_ms: int | None,
    lent: tuple[set[str], int],
    force: bool,
    report: DeleteReport,
) -> None:
    """The moment of deletion: one transaction takes the session's name away and writes its remnants."""
    requests, read_until = remnants.Requests(), 0
    with suppress(
        CounterfoilError
    ):  # the bulk is read with no lock held; whatever fails is tried again below
        with ledger.db.read() as tx:
            head = journal.head(tx)
        requests.note(journal.records(until=head, kinds=remnants.REQUESTS))
        read_until = head
    with ledger.db.write() as tx:
        hidden.lock_upkeep(tx, ledger.tenant)
        head = hidden.writer_in(tx, ledger, journal.id, journal.name).head
        ((updated_ms,),) = tx.all("SELECT updated_ms FROM sessions WHERE id = ?", journal.id)
        if cutoff_ms is not None and updated_ms > cutoff_ms:
            return
        if not force and _work_under_way(ledger, tx, journal.id):
            report.busy.append(journal.name)
            return
        try:
            requests.note(records.read(tx, journal.id, read_until, head, remnants.REQUESTS))
        except CounterfoilError as error:
            if error.code != "damaged":
                raise
            requests.note_from_index(tx, journal.id)
        if journal.name != REMNANTS:
            report.remembered += remnants.keep(ledger, tx, journal.id, requests, *lent)
        sql = "UPDATE sessions SET tenant = ?, name = ?, head = 0 WHERE id = ?"
        tx.run(sql, hidden.removing(ledger.tenant), str(journal.id), journal.id)
    report.sessions.append(journal.name)


def _cutoff_ms(ledger: Ledger, age: Age) -> int | None:
    if age is None:
        return None
    seconds = age.total_seconds() if isinstance(age, timedelta) else age
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        raise CounterfoilError(
            "invalid_input", f"An age is 0 or more seconds, or a timedelta, not {age!r}. Nothing was deleted."
        )
    with ledger.db.read() as tx:
        return int(max(tx.now_ms() - seconds * 1000, -1))
