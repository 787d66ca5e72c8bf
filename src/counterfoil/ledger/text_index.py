"""Taking sessions out of the search index and the usage totals, which are filled some time after the events.

An indexer reads events with no lock held. So under the lock it checks that their session still stands, and
that the index has not been cleared since it began: it may hold text from before a scrub.
"""

from collections.abc import Sequence

from counterfoil.db import Transaction
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import random_name

UNWRITABLE = ("read_only", "disk_full", "busy")  # a query then does without

_BATCH, _TEXTS_PER_STEP = 5, 200
_EPOCH = "search_epoch"


def among(column: str, ids: Sequence[int] | None) -> str:
    return "" if ids is None else f" AND {column} IN ({', '.join(f'{id:d}' for id in ids) or 'NULL'})"


def lock(tx: Transaction) -> None:
    tx.lock(b"search")


def epoch(tx: Transaction) -> str | None:
    """It changes whenever the index is cleared."""
    row = tx.one("SELECT value FROM meta WHERE name = ?", _EPOCH)
    return row[0] if row else None


def clear(ledger: Ledger) -> None:
    """All of the tenant's. The next query builds it again."""
    with ledger.db.write(synced=False) as tx:
        lock(tx)
        sql = "INSERT INTO meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        tx.run(sql, _EPOCH, random_name(13))
    forget(ledger, [row.id for row in ledger.rows(*ledger.shown_or_hidden)])


def forget(ledger: Ledger, session_ids: Sequence[int]) -> None:
    for start in range(0, len(session_ids), _BATCH):
        some = ", ".join(f"{id:d}" for id in session_ids[start : start + _BATCH])
        # Nobody searches a deleted session any more, so its texts need not go all at once.
        _remove_in_steps(ledger, f"session IN (SELECT id FROM sessions WHERE id IN ({some}) AND head = 0)")
        with ledger.db.step() as tx:
            lock(tx)
            _remove_texts(tx, f"session IN ({some})")
            shared = f"SELECT identity FROM usage_requests WHERE session IN ({some})"
            count_again(tx, f"SELECT session FROM usage_requests WHERE identity IN ({shared})")
            for table in ("search_files", "search_cursors", "usage_requests", "usage_totals"):
                tx.run(f"DELETE FROM {table} WHERE session IN ({some})")


def count_again(tx: Transaction, sessions: str) -> None:
    """For the sessions that a query gives, since one of their requests has another original now."""
    tx.queue(f"UPDATE usage_totals SET position = 0 WHERE position > 0 AND session IN ({sessions})")


def forget_deleted_artifacts(ledger: Ledger) -> None:
    deleted = "handle IN (SELECT handle FROM artifacts WHERE tenant = ? AND body IS NULL)"
    where = f"{deleted} AND session IN (SELECT id FROM sessions WHERE tenant = ?)"
    if _remove_in_steps(ledger, where, ledger.tenant, ledger.tenant):
        ledger.db.drop_deleted_words()  # since no wipe may follow


def _remove_in_steps(ledger: Ledger, where: str, *parameters: str) -> bool:
    """Say whether there were any. An id can be given anew, so each text is matched with its session too."""
    with ledger.db.read() as tx:
        found = tx.all(f"SELECT id, session, position FROM search_texts WHERE {where}", *parameters)
    for start in range(0, len(found), _TEXTS_PER_STEP):
        with ledger.db.step() as tx:
            lock(tx)
            texts, which = found[start : start + _TEXTS_PER_STEP], "id = ? AND session = ? AND position = ?"
            words = f"DELETE FROM search_words WHERE rowid = (SELECT id FROM search_texts WHERE {which})"
            tx.run_many(words, texts)
            tx.run_many(f"DELETE FROM search_texts WHERE {which}", texts)
    return bool(found)


def _remove_texts(tx: Transaction, where: str) -> None:
    tx.run(f"DELETE FROM search_words WHERE rowid IN (SELECT id FROM search_texts WHERE {where})")
    tx.run(f"DELETE FROM search_texts WHERE {where}")
