"""`gc`: plan from the ledger what nothing can reach, remove it, and give the space back."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil.artifacts.catalog import HANDLE
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import mentions, removal, text_index
from counterfoil.ledger.events import StoredEvent
from counterfoil.ledger.sessions import Ledger
from counterfoil.upkeep import wiping
from counterfoil.values import pack

_BATCH = 50


@dataclass(kw_only=True)
class GcReport:
    """What `gc` removed, or in a dry run would remove. `size` is the bodies' bytes, uncompressed."""

    expired: list[str] = field(default_factory=list)  # handles whose lifetime has ended
    orphans: list[str] = field(default_factory=list)  # handles that no session names
    unfinished: int = 0  # sessions that a killed import, restore, fork or delete left behind
    receipts: list[str] = field(default_factory=list)  # of commands, which can no longer be undone
    bodies: int = 0
    size: int = 0
    wipe_owed: bool = False  # a reader or a full disk still holds up the wipe after an earlier `delete`


def collect(ledger: Ledger, *, dry_run: bool = False) -> GcReport:
    abandoned, removing = removal.abandoned(ledger), removal.being_removed(ledger)
    report = GcReport(expired=_expired(ledger), orphans=_orphans(ledger))
    report.unfinished = len(abandoned) + len(removing)
    if dry_run:
        doomed = [*report.expired, *report.orphans, *mentions.only_in(ledger, [*abandoned, *removing])]
        sizes = _bodies_only_under(ledger, doomed)
        bodies, size = ledger.catalog.collect(dry_run=True)
        report.receipts, kept_bytes = _collect_kept(ledger, dry_run=True)
        report.bodies, report.size = bodies + len(sizes), size + sum(sizes) + kept_bytes
        return report
    for session_id in abandoned:
        removal.discard(ledger, session_id)
    report.expired, report.orphans = end_handles(ledger, report.expired), end_handles(ledger, report.orphans)
    removed = finish_removals(ledger, removing, wipe=bool(removing))
    report.bodies, report.size, report.receipts = removed.bodies, removed.size, removed.receipts
    report.wipe_owed = bool(removing) and not removed.wiped
    return report


class Removed(NamedTuple):
    artifacts: int
    bodies: int
    size: int
    wiped: bool
    receipts: list[str]


def _collect_kept(ledger: Ledger, *, dry_run: bool = False) -> tuple[list[str], int]:
    from counterfoil.workspace.watch import upkeep

    return upkeep.collect(ledger, dry_run=dry_run)


def finish_removals(ledger: Ledger, session_ids: list[int], *, wipe: bool) -> Removed:
    """Remove hidden sessions, and every body that has no handle left."""
    if session_ids:
        removal.outlast_writers(ledger)
    text_index.forget(ledger, session_ids)
    artifacts = removal.empty(ledger, session_ids, was_shown=True)
    text_index.forget_deleted_artifacts(ledger)
    bodies, size = ledger.catalog.collect()
    receipts, kept_bytes = _collect_kept(ledger)
    if not wipe:
        removal.drop(ledger, session_ids)
    wiped = wipe and wiping.wipe(ledger, session_ids)
    if not wiped:
        ledger.db.reclaim()
    return Removed(artifacts, bodies, size + kept_bytes, wiped, receipts)


def end_handles(ledger: Ledger, handles: list[str]) -> list[str]:
    """Delete those that still no session names, and return them."""
    ended = []
    for start in range(0, len(handles), _BATCH):
        with ledger.db.write() as tx:
            ledger.lock(tx)
            for handle in handles[start : start + _BATCH]:
                if not mentions.sessions_of(ledger, tx, handle) and ledger.catalog.delete(tx, handle):
                    ended.append(handle)
    return ended


def unquoted(ledger: Ledger, handles: list[str], going: Collection[int] = ()) -> list[str]:
    """Those that stand in no event at all. This reads the ledger itself, and trusts no index."""
    left = set(handles)
    for session_id, name, *_ in ledger.rows():
        if not left or session_id in going:
            continue
        try:
            for record in ledger.journal(session_id, name).records():
                left.difference_update(quoted_in(record.event))
        except CounterfoilError as error:
            if error.code != "session_deleted":
                raise
    return [handle for handle in handles if handle in left]


def quoted_in(event: StoredEvent) -> Iterable[str]:
    """The handles that an event names, and those that stand anywhere in its text."""
    found = HANDLE.findall(pack(event).decode("latin-1"))
    return {*event.handles(), *found}


def _expired(ledger: Ledger) -> list[str]:
    with ledger.db.read() as tx:
        now_ms = tx.now_ms()
    return mentions.unnamed(ledger, "a.expires_ms <= ?", now_ms)


def _orphans(ledger: Ledger) -> list[str]:
    try:
        return unquoted(ledger, mentions.unnamed(ledger, "a.loose = 0"))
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
