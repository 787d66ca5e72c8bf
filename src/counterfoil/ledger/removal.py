"""Removing hidden sessions in small transactions, so that no writer waits long and a kill loses no work."""

from counterfoil.ledger import index, mentions, records
from counterfoil.ledger.events import Opened
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import random_name

_BATCH = 50


def being_removed(ledger: Ledger) -> list[int]:
    return [row.id for row in ledger.rows(ledger.removing)]


def abandoned(ledger: Ledger) -> list[int]:
    """The sessions whose builders have died."""
    builders = [(row.id, int(row.name.partition("/")[0]), row.head) for row in ledger.rows(ledger.building)]
    with ledger.db.read() as tx:
        return [id for id, token, head in builders if not (head and ledger.db.owners.lives(tx, token))]


def discard(ledger: Ledger, session_id: int) -> None:
    """Remove a session that was being built, unless it has been shown after all."""
    with ledger.db.write(synced=False) as tx:
        ledger.lock(tx)
        records.lock(tx, session_id)
        sql = "UPDATE sessions SET head = 0 WHERE id = ? AND tenant = ?"  # stops a builder that only froze
        if not tx.run(sql, session_id, ledger.building):
            return
    empty(ledger, [session_id], was_shown=False)
    drop(ledger, [session_id])


def empty(ledger: Ledger, session_ids: list[int], *, was_shown: bool) -> int:
    """Remove all but the sessions' own rows. Return how many artifacts went, which only they named."""
    released = 0
    for session_id in session_ids:
        released += _release_artifacts(ledger, session_id, was_shown)
        _remove_events(ledger, session_id)
        for table in index.TABLES:
            ledger.db.remove(table, "session = ?", session_id)
    return released


def owe_a_wipe(ledger: Ledger) -> int:
    """For a removal of no session: an empty one that says so, as theirs would."""
    with ledger.db.write() as tx:
        id = ledger.of_drafts().create(tx, random_name(16), Opened(format="openai-chat", tools=[], policy={}))
        assert id is not None
        ledger.hide(tx, id)
    return id


def drop(ledger: Ledger, session_ids: list[int]) -> None:
    for start in range(0, len(session_ids), _BATCH):
        with ledger.db.write() as tx:
            tx.run_many("DELETE FROM sessions WHERE id = ?", [(id,) for id in session_ids[start:][:_BATCH]])


def _release_artifacts(ledger: Ledger, session_id: int, was_shown: bool) -> int:
    released = 0
    while True:
        with ledger.db.step() as tx:
            ledger.lock(tx)
            named = mentions.of_session(tx, session_id, _BATCH)
            for handle in named:
                mentions.remove(tx, session_id, handle)
                if not mentions.is_orphan(ledger, tx, handle):
                    continue
                released += 1
                if was_shown:
                    ledger.catalog.delete(tx, handle)
                else:
                    ledger.catalog.forget(tx, handle)
        if len(named) < _BATCH:
            return released


def _remove_events(ledger: Ledger, session_id: int) -> None:
    some = f"SELECT position FROM events WHERE session = ? ORDER BY position LIMIT {_BATCH}"
    removed = _BATCH
    while removed == _BATCH:
        with ledger.db.step() as tx:
            ledger.lock(tx)
            sql = f"DELETE FROM events WHERE session = ? AND position IN ({some})"
            removed = tx.run(sql, session_id, session_id)


def outlast_writers(ledger: Ledger) -> None:
    """Wait for the writes now under way. One may be replaying a result from a session just hidden."""
    if ledger.db.directory:  # which has one writer at a time, so they ended before the hiding began
        return
    rows = ledger.rows()
    for start in range(0, len(rows), _BATCH):
        with ledger.db.write(synced=False) as tx:
            for row in rows[start : start + _BATCH]:
                records.lock(tx, row.id)
