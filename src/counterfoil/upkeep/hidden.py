"""Sessions that nobody can see, because they are still being built or are being removed.

Each is filed under a tenant that cannot be named. So one small transaction shows or hides a session of any
size, the rest of the work holds up no writer, and whatever a kill leaves behind is found again.
"""

from counterfoil.db import Transaction
from counterfoil.ledger import index
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger

_BATCH = 200


def building(tenant: str) -> str:
    """A session's name here is the token of its builder, a slash and a number."""
    return f"\x1fbuilding\x1f{tenant}"


def removing(tenant: str) -> str:
    return f"\x1fremoving\x1f{tenant}"


def lock_upkeep(tx: Transaction, tenant: str) -> None:
    """Held, before any session's lock, by all who show or hide a session, or end a handle."""
    tx.lock(b"upkeep " + tenant.encode())


def writer_in(tx: Transaction, ledger: Ledger, session_id: int, name: str) -> Writer:
    """For a transaction that spans sessions. It shares no folds, so a rollback spoils none."""
    tx.lock(b"session %d" % session_id)
    return Writer(Journal(ledger.db, session_id, name), tx)


def being_removed(ledger: Ledger) -> list[int]:
    with ledger.db.read() as tx:
        return [id for (id,) in tx.all("SELECT id FROM sessions WHERE tenant = ?", removing(ledger.tenant))]


def abandoned(ledger: Ledger) -> list[int]:
    """The sessions whose builders have died."""
    with ledger.db.read() as tx:
        found = tx.all("SELECT id, name, head FROM sessions WHERE tenant = ?", building(ledger.tenant))
        builders = ((id, int(name.partition("/")[0]), head) for id, name, head in found)
        return [id for id, token, head in builders if not (head and ledger.db.owners.lives(tx, token))]


def discard(ledger: Ledger, session_id: int) -> None:
    """Remove a session that was being built, unless it has been shown after all."""
    with ledger.db.write(synced=False) as tx:
        lock_upkeep(tx, ledger.tenant)
        tx.lock(b"session %d" % session_id)
        sql = (
            "UPDATE sessions SET head = 0 WHERE id = ? AND tenant = ?"  # stops a builder that was only frozen
        )
        if not tx.run(sql, session_id, building(ledger.tenant)):
            return
    empty(ledger, [session_id], was_shown=False)
    drop(ledger, [session_id])


def empty(ledger: Ledger, session_ids: list[int], *, was_shown: bool) -> int:
    """Remove all but the sessions' own rows. Return how many artifacts went, which only they named."""
    released = 0
    for session_id in session_ids:
        released += _release_artifacts(ledger, session_id, was_shown)
        _remove_events(ledger, session_id)
    for start in range(0, len(session_ids), _BATCH):  # together, since some tables must be scanned
        some = ", ".join(f"{id:d}" for id in session_ids[start : start + _BATCH])
        for table in index.TABLES:
            with ledger.db.write(synced=False) as tx:
                tx.run(f"DELETE FROM {table} WHERE session IN ({some})")
    return released


def drop(ledger: Ledger, session_ids: list[int]) -> None:
    with ledger.db.write() as tx:
        tx.run_many("DELETE FROM sessions WHERE id = ?", [(id,) for id in session_ids])


def _release_artifacts(ledger: Ledger, session_id: int, was_shown: bool) -> int:
    released = 0
    while True:
        with ledger.db.write(synced=False) as tx:
            lock_upkeep(tx, ledger.tenant)
            named = tx.all("SELECT handle FROM mentions WHERE session = ? LIMIT ?", session_id, _BATCH)
            for (handle,) in named:
                tx.run("DELETE FROM mentions WHERE session = ? AND handle = ?", session_id, handle)
                if not is_orphan(tx, ledger.tenant, handle):
                    continue
                released += 1
                if was_shown:
                    ledger.catalog.delete(tx, handle)
                else:
                    tx.run("DELETE FROM artifacts WHERE tenant = ? AND handle = ?", ledger.tenant, handle)
        if len(named) < _BATCH:
            return released


def _remove_events(ledger: Ledger, session_id: int) -> None:
    some = f"SELECT position FROM events WHERE session = ? ORDER BY position LIMIT {_BATCH}"
    removed = _BATCH
    while removed == _BATCH:
        with ledger.db.write(synced=False) as tx:
            lock_upkeep(tx, ledger.tenant)
            sql = f"DELETE FROM events WHERE session = ? AND position IN ({some})"
            removed = tx.run(sql, session_id, session_id)


def is_orphan(tx: Transaction, tenant: str, handle: str) -> bool:
    sql = "SELECT 1 FROM artifacts WHERE tenant = ? AND handle = ? AND loose = 0 AND body IS NOT NULL"
    return bool(tx.one(sql, tenant, handle)) and not named_by(tx, tenant, handle)


def named_by(tx: Transaction, tenant: str, handle: str) -> set[int]:
    """The tenant's sessions, hidden or not, that name a handle. A snapshot can bring it to other tenants."""
    sql = "SELECT s.id FROM mentions m JOIN sessions s ON s.id = m.session WHERE m.handle = ?"
    found = tx.all(f"{sql} AND s.tenant IN (?, ?, ?)", handle, tenant, building(tenant), removing(tenant))
    return {id for (id,) in found}


def outlast_writers(ledger: Ledger) -> None:
    """Wait for the writes now under way. One may be replaying a result from a session just hidden."""
    with ledger.db.read() as tx:
        ids = tx.all("SELECT id FROM sessions WHERE tenant = ? ORDER BY id", ledger.tenant)
    for start in range(0, len(ids), _BATCH):
        with ledger.db.write(synced=False) as tx:
            for (id,) in ids[start : start + _BATCH]:
                tx.lock(b"session %d" % id)
