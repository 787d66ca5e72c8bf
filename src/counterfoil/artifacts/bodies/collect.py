"""Removing bodies, beside writers that may want the same bytes.

A body is staged (it has a stager), published (it has a hash) or condemned (it has neither). Nothing leads
back from condemned, so such a body can be taken apart at leisure, and by several at once.
"""

from counterfoil.artifacts.bodies.chunk_store import ChunkStore
from counterfoil.db import Transaction

_UNNAMED = "NOT EXISTS (SELECT 1 FROM artifacts a WHERE a.body = bodies.id)"
_PAGE = 100


def lock_body(tx: Transaction, sha256: bytes) -> None:
    """Who takes several must take them in the order of their hashes.

    Bodies share 4,096 locks, since one transaction may publish more than a server has room for.
    """
    tx.lock(b"body " + sha256.hex()[:3].encode())


def supersede(tx: Transaction, old_id: int, new_id: int) -> None:
    """Point a body's handles at another, and condemn it. `collect` then removes it."""
    for (sha256,) in tx.all("SELECT sha256 FROM bodies WHERE id = ? AND sha256 IS NOT NULL", old_id):
        lock_body(tx, sha256)
    tx.run("UPDATE artifacts SET body = ? WHERE body = ?", new_id, old_id)
    tx.run("UPDATE bodies SET sha256 = NULL WHERE id = ?", old_id)


def collect(chunk_store: ChunkStore, tenant: str, dry_run: bool) -> tuple[int, int]:
    count = size_bytes = last = 0
    while True:
        with chunk_store.db.read() as tx:
            rows = tx.all(
                f"SELECT id, sha256, stager, size_bytes FROM bodies WHERE tenant = ? AND id > ?"
                f" AND {_UNNAMED} ORDER BY id LIMIT ?",
                *(tenant, last, _PAGE),
            )
            unwanted = [row for row in rows if row[2] is None or not chunk_store.db.owners.lives(tx, row[2])]
        if not rows:
            break
        last = rows[-1][0]
        for body_id, sha256, stager, size in unwanted:
            if dry_run or remove(chunk_store, body_id, stager, sha256):
                count, size_bytes = count + 1, size_bytes + size
    if not dry_run:
        chunk_store.discard_strays()
    return count, size_bytes


def remove(chunk_store: ChunkStore, body_id: int, stager: int | None, sha256: bytes | None = None) -> bool:
    """Remove a body that no handle names, if it still has this stager or this hash, or is condemned."""
    as_seen = f"id = ? AND (sha256 IS NULL OR sha256 = ?) AND (stager IS NULL OR stager = ?) AND {_UNNAMED}"
    with chunk_store.db.read() as tx:
        if not tx.one(f"SELECT 1 FROM bodies WHERE {as_seen}", body_id, sha256, stager):
            return False
    # A power loss must not bring back a body whose objects are gone.
    with chunk_store.db.write(synced=chunk_store.is_external) as tx:
        if sha256:
            lock_body(tx, sha256)
        if not tx.run(
            f"UPDATE bodies SET sha256 = NULL, stager = NULL WHERE {as_seen}", body_id, sha256, stager
        ):
            return False
    chunk_store.discard(body_id)
    some = "SELECT first_byte FROM chunks WHERE body = ? ORDER BY first_byte LIMIT 4"
    while True:
        with chunk_store.db.step() as tx:
            tx.run(f"DELETE FROM chunks WHERE body = ? AND first_byte IN ({some})", body_id, body_id)
            emptied = "NOT EXISTS (SELECT 1 FROM chunks WHERE body = ?)"
            tx.run(f"DELETE FROM bodies WHERE id = ? AND {emptied}", body_id, body_id)
            is_left = tx.one("SELECT 1 FROM bodies WHERE id = ?", body_id)
        if not is_left:
            return True
