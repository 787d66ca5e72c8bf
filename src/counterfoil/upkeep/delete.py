"""`delete`: sessions by name, label or age, and artifacts outside any session by age."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from counterfoil.calls.state import UNSTARTED, calls_in, owner_lives, state_of
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import index, mentions, records, removal
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.labels import Labels
from counterfoil.ledger.sessions import SPENT_KEYS, Ledger
from counterfoil.upkeep import gc, spent_keys
from counterfoil.upkeep.children import family

Age = float | timedelta | None


@dataclass(kw_only=True)
class DeleteReport:
    """What `delete` removed, or in a dry run would remove."""

    sessions: list[str] = field(default_factory=list)
    artifacts: int = 0
    busy: list[str] = field(default_factory=list)  # sessions that were left, since they have work under way
    unknown: list[str] = field(default_factory=list)  # the keys of their calls that nobody had settled
    withdrawn: list[str] = field(default_factory=list)  # and of those that waited to be approved, or run
    remembered: int = 0  # calls whose state is kept so that they are not repeated; 0 in a dry run
    wiped: bool = False  # whether the database's files were cleared of the deleted bytes


def delete(
    ledger: Ledger,
    names: Sequence[str],
    labels: Labels,
    older_than: Age,
    artifacts_older_than: Age,
    *,
    dry_run: bool,
    force: bool,
    wipe: bool,
) -> DeleteReport:
    if not names and not labels and older_than is None and artifacts_older_than is None:
        raise CounterfoilError(
            "invalid_input", "Name a session to delete, or give a label or an age. Nothing was deleted."
        )
    sessions_ms, artifacts_ms = _cutoff_ms(ledger, older_than), _cutoff_ms(ledger, artifacts_older_than)
    report = DeleteReport()
    try:
        chosen = _named(ledger, names, force)
    except CounterfoilError as error:  # running it again must end a killed one, whose names are gone
        if error.code == "not_found" and wipe and not dry_run and (owed := removal.being_removed(ledger)):
            gc.finish_removals(ledger, owed, wipe=True)
        raise
    found = _labelled(ledger, labels, sessions_ms) if labels else _idle_since(ledger, sessions_ms)
    chosen |= {journal: sessions_ms for journal in found if journal not in chosen}
    if dry_run:
        return _planned(ledger, list(chosen), artifacts_ms, force)
    lent = spent_keys.borrowed(ledger) if chosen else (set(), 0)
    for journal in sorted(chosen, key=lambda journal: journal.name != SPENT_KEYS):
        try:
            _hide(ledger, journal, chosen[journal], lent, force, report)
        except CounterfoilError as error:
            if error.code != "session_deleted":  # a rival came first
                raise
    hidden = set(report.sessions)
    ours = [journal.id for journal in chosen if journal.name in hidden]
    if loose := _loose(ledger, artifacts_ms):
        ours.append(removal.owe_a_wipe(ledger))
    report.artifacts = len(gc.end_handles(ledger, loose))
    # With no wipe, the rows of earlier removals must go on saying that they are owed one.
    going = removal.being_removed(ledger) if wipe else ours
    if going or loose:  # a rival's wipe may have come before the last of these was deleted
        removed = gc.finish_removals(ledger, going, wipe=wipe)
        report.artifacts, report.wiped = report.artifacts + removed.artifacts, removed.wiped
    else:
        report.wiped = wipe and bool(ours)  # by a rival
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


def _labelled(ledger: Ledger, labels: Labels, cutoff_ms: int | None) -> list[Journal]:
    """With their descendants, which may be older than the label, and which come first as in `_named`."""
    with ledger.db.read() as tx:
        rows = [row for row in ledger.newest(tx, labels) if cutoff_ms is None or row.updated_ms <= cutoff_ms]
        eldest = [ledger.journal(row.id, row.name) for row in rows]
        return [member for each in eldest for member in family(ledger, tx, each, past_damage=True)[::-1]]


def _idle_since(ledger: Ledger, cutoff_ms: int | None) -> list[Journal]:
    if cutoff_ms is None:
        return []
    idle = (row for row in ledger.rows() if row.updated_ms <= cutoff_ms and row.name != SPENT_KEYS)
    return [ledger.journal(row.id, row.name) for row in idle]


def _loose(ledger: Ledger, cutoff_ms: int | None, going: Collection[int] = ()) -> list[str]:
    if cutoff_ms is None:
        return []
    old = mentions.unnamed(ledger, "a.loose = 1 AND a.created_ms <= ?", cutoff_ms)
    return gc.unquoted(ledger, old, going)


def _planned(ledger: Ledger, chosen: list[Journal], artifacts_ms: int | None, force: bool) -> DeleteReport:
    with ledger.db.read() as tx:
        busy = {journal.id for journal in chosen if not force and _work_under_way(ledger, tx, journal.id)}
        going = {journal.id: journal.name for journal in chosen if journal.id not in busy}
        unknown = [ref for id in going for ref in _unknown(ledger, tx, id)]
        withdrawn = [ref for id in going for ref in _unstarted(ledger, tx, id)]
    return DeleteReport(
        unknown=list(dict.fromkeys(unknown)),
        withdrawn=list(dict.fromkeys(withdrawn)),
        sessions=list(going.values()),
        artifacts=len(mentions.only_in(ledger, going)) + len(_loose(ledger, artifacts_ms, going)),
        busy=[journal.name for journal in chosen if journal.id in busy],
    )


def _work_under_way(ledger: Ledger, tx: Transaction, session_id: int) -> str | None:
    for row in calls_in(ledger, tx, session_id, unended=True):
        if owner_lives(ledger, tx, row):
            return f"a call that is still running, {row.ref}"
    if index.open_receipts(tx, session_id):
        return "an unfinished edit, which opening its workspace finishes or rolls back"
    return None


def _unknown(ledger: Ledger, tx: Transaction, session_id: int) -> list[str]:
    states = (state_of(ledger, tx, row.ref) for row in calls_in(ledger, tx, session_id, unended=True))
    return [now.row.ref for now in states if now and now.status == "unknown"]


def _unstarted(ledger: Ledger, tx: Transaction, session_id: int) -> list[str]:
    rows = (row for row in calls_in(ledger, tx, session_id) if row.state in UNSTARTED)
    return [row.ref for row in rows if (now := state_of(ledger, tx, row.ref)) and now.status in UNSTARTED]


def _hide(
    ledger: Ledger,
    journal: Journal,
    cutoff_ms: int | None,
    lent: tuple[set[str], int],
    force: bool,
    report: DeleteReport,
) -> None:
    """The moment of deletion: one transaction takes the session's name away and keeps its spent keys."""
    requests, read_until = spent_keys.Requests(), 0
    # The bulk is read with no lock held. Whatever fails is tried again below.
    with suppress(CounterfoilError):
        with ledger.db.read() as tx:
            head = journal.head(tx)
        requests.note(journal.records(until=head, kinds=spent_keys.REQUESTS))
        read_until = head
    with ledger.db.write() as tx:
        ledger.lock(tx)
        head, row = ledger.writer(tx, journal.id, journal.name).head, ledger.row(tx, journal.id)
        if row and cutoff_ms is not None and row.updated_ms > cutoff_ms:
            return
        if not force and _work_under_way(ledger, tx, journal.id):
            report.busy.append(journal.name)
            return
        try:
            requests.note(records.read(tx, journal.id, read_until, head, spent_keys.REQUESTS))
        except CounterfoilError as error:
            if error.code != "damaged":
                raise
            requests.note_from_index(tx, journal.id)
        unknown, withdrawn = _unknown(ledger, tx, journal.id), _unstarted(ledger, tx, journal.id)
        if journal.name != SPENT_KEYS:
            report.remembered += spent_keys.keep(ledger, tx, journal.id, requests, *lent)
        ledger.hide(tx, journal.id)
    report.sessions.append(journal.name)
    report.unknown += [ref for ref in unknown if ref not in report.unknown]
    report.withdrawn += [ref for ref in withdrawn if ref not in report.withdrawn]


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
