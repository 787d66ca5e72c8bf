"""`gc`: plan from the ledger what nothing can reach, remove it, and give the space back."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil.artifacts.catalog import HANDLE
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Event
from counterfoil.ledger.sessions import Ledger
from counterfoil.upkeep import hidden
from counterfoil.values import pack

_BATCH = 200


@dataclass(kw_only=True)
class GcReport:
    """What `gc` removed, or in a dry run would remove. `size` is the bodies' bytes, uncompressed."""

    expired: list[str] = field(default_factory=list)  # handles whose lifetime has ended
    orphans: list[str] = field(default_factory=list)  # handles that no session names
    unfinished: int = 0  # sessions that a killed import, restore, fork or delete left behind
    bodies: int = 0
    size: int = 0


def collect(ledger: Ledger, *, dry_run: bool = False) -> GcReport:
    abandoned, removing = hidden.abandoned(ledger), hidden.being_removed(ledger)
    report = GcReport(expired=_expired(ledger), orphans=_orphans(ledger))
    report.unfinished = len(abandoned) + len(removing)
    if dry_run:
        doomed = [*report.expired, *report.orphans, *named_only_by(ledger, [*abandoned, *removing])]
        sizes = _bodies_only_under(ledger, doomed)
        bodies, size = ledger.catalog.collect(dry_run=True)
        report.bodies, report.size = bodies + len(sizes), size + sum(sizes)
        return report
    for session_id in abandoned:
        hidden.discard(ledger, session_id)
    report.expired, report.orphans = end_handles(ledger, report.expired), end_handles(ledger, report.orphans)
    removed = finish_removals(ledger, removing, wipe=bool(removing))
    report.bodies, report.size = removed.bodies, removed.size
    return report


class Removed(NamedTuple):
    artifacts: int
    bodies: int
    size: int
    wiped: bool


def finish_removals(ledger: Ledger, session_ids: list[int], *, wipe: bool) -> Removed:
    """Remove hidden sessions, and every body that has no handle left."""
    if session_ids:
        hidden.outlast_writers(ledger)
    artifacts = hidden.empty(ledger, session_ids, was_shown=True)
    bodies, size = ledger.catalog.collect()
    ledger.db.reclaim()
    wiped = wipe and _wipe(ledger)
    if session_ids and wiped == wipe:  # until then their empty rows say that a wipe is owed
        hidden.drop(ledger, session_ids)
    return Removed(artifacts, bodies, size, wiped)


def _wipe(ledger: Ledger) -> bool:
    try:
        return ledger.db.wipe(thorough=True)
    except CounterfoilError as error:
        if error.code not in ("disk_full", "busy"):
            raise
        return False


def end_handles(ledger: Ledger, handles: list[str]) -> list[str]:
    """Delete those that still no session names, and return them."""
    ended = []
    for start in range(0, len(handles), _BATCH):
        with ledger.db.write() as tx:
            hidden.lock_upkeep(tx, ledger.tenant)
            for handle in handles[start : start + _BATCH]:
                if not hidden.named_by(tx, ledger.tenant, handle) and ledger.catalog.delete(tx, handle):
                    ended.append(handle)
    return ended


def unnamed(ledger: Ledger, condition: str, *parameters: int) -> list[str]:
    """The working handles that meet a condition, and that the index shows in no session."""
    tenants = (ledger.tenant, hidden.building(ledger.tenant), hidden.removing(ledger.tenant))
    with ledger.db.read() as tx:
        found = tx.all(
            f"SELECT a.handle FROM artifacts a WHERE a.tenant = ? AND a.body IS NOT NULL AND {condition}"
            " AND NOT EXISTS (SELECT 1 FROM mentions m JOIN sessions s ON s.id = m.session"
            " WHERE m.handle = a.handle AND s.tenant IN (?, ?, ?)) ORDER BY a.created_ms, a.handle",
            *(ledger.tenant, *parameters, *tenants),
        )
    return [handle for (handle,) in found]


def unquoted(ledger: Ledger, handles: list[str], going: Collection[int] = ()) -> list[str]:
    """Those that stand in no event at all. This reads the ledger itself, and trusts no index."""
    with ledger.db.read() as tx:
        sessions = tx.all("SELECT id, name FROM sessions WHERE tenant = ?", ledger.tenant)
    left = set(handles)
    for session_id, name in sessions:
        if not left or session_id in going:
            continue
        try:
            for record in ledger.journal(session_id, name).records():
                left.difference_update(quoted_in(record.event))
        except CounterfoilError as error:
            if error.code != "session_deleted":
                raise
    return [handle for handle in handles if handle in left]


def quoted_in(event: Event) -> Iterable[str]:
    """The handles that an event names, and those that stand anywhere in its text."""
    found = HANDLE.findall(pack(event).decode("latin-1"))
    return {*event.handles(), *found}


def named_only_by(ledger: Ledger, session_ids: Collection[int]) -> list[str]:
    """The artifacts that would go with these sessions."""
    sql = (
        "SELECT a.handle FROM mentions m JOIN artifacts a ON a.tenant = ? AND a.handle = m.handle"
        " WHERE m.session = ? AND a.loose = 0 AND a.body IS NOT NULL"
    )
    going = set(session_ids)
    with ledger.db.read() as tx:
        named = {handle for id in going for (handle,) in tx.all(sql, ledger.tenant, id)}
        return [handle for handle in named if hidden.named_by(tx, ledger.tenant, handle) <= going]


def _expired(ledger: Ledger) -> list[str]:
    with ledger.db.read() as tx:
        now_ms = tx.now_ms()
    return unnamed(ledger, "a.expires_ms <= ?", now_ms)


def _orphans(ledger: Ledger) -> list[str]:
    try:
        return unquoted(ledger, unnamed(ledger, "a.loose = 0"))
    except CounterfoilError as error:
        if error.code != "damaged":
            raise
        return []  # the event that cannot be read may name any of them


def _bodies_only_under(ledger: Ledger, handles: list[str]) -> list[int]:
    """The size of each body that has no other handle."""
    sql = (
        "SELECT b.size_bytes, b.id, (SELECT COUNT(*) FROM artifacts o WHERE o.body = b.id)"
        " FROM artifacts a JOIN bodies b ON b.id = a.body WHERE a.tenant = ? AND a.handle = ?"
    )
    with ledger.db.read() as tx:
        going = Counter(row for handle in set(handles) for row in tx.all(sql, ledger.tenant, handle))
    return [size for (size, _, all_handles), count in going.items() if count == all_handles]
