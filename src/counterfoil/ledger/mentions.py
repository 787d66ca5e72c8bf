"""Which sessions name which artifacts. An artifact that is not loose lasts for as long as one does."""

from collections.abc import Collection

from counterfoil.artifacts.catalog import check_handle, not_found
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger

_LARGEST_COUNT = 2**62

# A session's few handles are sorted. With many, a page is sooner found by going back from the tenant's
# newest. None of these is a join, which a planner that has no statistics starts with all of a tenant's rows.
_MANY = 500
_ITS_ARTIFACT = "FROM artifacts a WHERE a.tenant = ? AND a.handle = m.handle AND a.body IS NOT NULL"
_ALL = "artifacts a WHERE tenant = ? AND body IS NOT NULL"
_NEWEST_FIRST = f"""{_ALL}
    AND COALESCE((SELECT TRUE FROM mentions WHERE session = ? AND handle = a.handle), FALSE)"""
_SESSION_FIRST = f"""(SELECT handle, (SELECT created_ms {_ITS_ARTIFACT}) AS created_ms FROM mentions m
    WHERE session = ?) named WHERE created_ms IS NOT NULL"""

# Hidden sessions count. Other tenants' do not, though a snapshot can bring them the same handle.
_SESSIONS = """SELECT session FROM mentions m
    WHERE (SELECT tenant FROM sessions WHERE id = m.session) IN (?, ?, ?)"""
_MORTAL = "a.loose = 0 AND a.body IS NOT NULL"


def add(tx: Transaction, session_id: int, handle: str) -> None:
    """Keep an artifact that no event names yet."""
    tx.run("INSERT INTO mentions VALUES (?, ?)", session_id, handle)


def remove(tx: Transaction, session_id: int, handle: str) -> None:
    tx.run("DELETE FROM mentions WHERE session = ? AND handle = ?", session_id, handle)


def require(journal: Journal, handle: str) -> None:
    """A handle that no event of the session names looks as if it never existed."""
    check_handle(handle)
    with journal.db.read() as tx:
        if not tx.one("SELECT 1 FROM mentions WHERE session = ? AND handle = ?", journal.id, handle):
            raise not_found(handle)


def of_session(tx: Transaction, session_id: int, most: int = _LARGEST_COUNT) -> list[str]:
    found = tx.all("SELECT handle FROM mentions WHERE session = ? LIMIT ?", session_id, most)
    return [handle for (handle,) in found]


def sessions_of(ledger: Ledger, tx: Transaction, handle: str) -> set[int]:
    return {id for (id,) in tx.all(f"{_SESSIONS} AND m.handle = ?", *ledger.shown_or_hidden, handle)}


def is_orphan(ledger: Ledger, tx: Transaction, handle: str) -> bool:
    sql = f"SELECT 1 FROM artifacts a WHERE tenant = ? AND handle = ? AND {_MORTAL}"
    return bool(tx.one(sql, ledger.tenant, handle)) and not sessions_of(ledger, tx, handle)


def unnamed(ledger: Ledger, condition: str, *parameters: int) -> list[str]:
    """The working handles in no session, whose row `a` of `artifacts` meets a condition."""
    with ledger.db.read() as tx:
        found = tx.all(
            f"SELECT a.handle FROM artifacts a WHERE a.tenant = ? AND a.body IS NOT NULL AND {condition}"
            f" AND NOT EXISTS ({_SESSIONS} AND m.handle = a.handle) ORDER BY a.created_ms, a.handle",
            *(ledger.tenant, *parameters, *ledger.shown_or_hidden),
        )
    return [handle for (handle,) in found]


def only_in(ledger: Ledger, session_ids: Collection[int]) -> list[str]:
    """The artifacts that would go with these sessions."""
    sql = f"SELECT handle FROM mentions m WHERE session = ? AND (SELECT a.loose {_ITS_ARTIFACT}) = 0"
    going = set(session_ids)
    with ledger.db.read() as tx:
        named = {handle for id in going for (handle,) in tx.all(sql, id, ledger.tenant)}
        return [handle for handle in named if sessions_of(ledger, tx, handle) <= going]


def size_bytes(ledger: Ledger, tx: Transaction, session_id: int) -> int:
    """Of the bodies that a session names."""
    named = f"SELECT (SELECT a.body {_ITS_ARTIFACT}) FROM mentions m WHERE session = ?"
    sql = f"SELECT SUM(size_bytes) FROM bodies WHERE id IN ({named})"
    return int(tx.all(sql, ledger.tenant, session_id)[0][0] or 0)


def newest_handles(ledger: Ledger, session_id: int | None, offset: int, limit: int | None) -> list[str]:
    counts = (_LARGEST_COUNT if limit is None else limit, offset)
    if not all(type(count) is int and count >= 0 for count in counts):
        raise CounterfoilError("invalid_input", "`offset` and `limit` are whole numbers.")
    within = () if session_id is None else (session_id,)
    with ledger.db.read() as tx:
        source = _ALL
        if within:
            has_many = tx.one("SELECT 1 FROM mentions WHERE session = ? LIMIT 1 OFFSET ?", session_id, _MANY)
            source = _NEWEST_FIRST if has_many else _SESSION_FIRST
        rows = tx.all(
            f"SELECT handle FROM {source} ORDER BY created_ms DESC, handle DESC LIMIT ? OFFSET ?",
            *(ledger.tenant, *within, *(min(count, _LARGEST_COUNT) for count in counts)),
        )
    return [handle for (handle,) in rows]
