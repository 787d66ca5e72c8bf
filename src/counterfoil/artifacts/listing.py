"""A tenant's handles, a page at a time."""

from counterfoil.artifacts.catalog import Catalog
from counterfoil.errors import CounterfoilError

_LARGEST_COUNT = 2**62

# A session's few handles are sorted. With many, a page is sooner found by going back from the tenant's
# newest. SQLite joins in the order in which a CROSS JOIN is written.
_MANY = 500
_OF_SESSION = "WHERE m.session = ? AND m.handle = a.handle AND"
_ALL = "artifacts a WHERE"
_SESSION_FIRST = f"mentions m CROSS JOIN artifacts a {_OF_SESSION}"
_NEWEST_FIRST = f"artifacts a CROSS JOIN mentions m {_OF_SESSION}"


def newest_handles(catalog: Catalog, session_id: int | None, offset: int, limit: int | None) -> list[str]:
    counts = (_LARGEST_COUNT if limit is None else limit, offset)
    if not all(type(count) is int and count >= 0 for count in counts):
        raise CounterfoilError("invalid_input", "`offset` and `limit` are whole numbers.")
    within = () if session_id is None else (session_id,)
    with catalog.db.read() as tx:
        source = _ALL
        if within:
            has_many = tx.one("SELECT 1 FROM mentions WHERE session = ? LIMIT 1 OFFSET ?", session_id, _MANY)
            source = _NEWEST_FIRST if has_many else _SESSION_FIRST
        rows = tx.all(
            f"SELECT a.handle FROM {source} a.tenant = ? AND a.body IS NOT NULL"
            " ORDER BY a.created_ms DESC, a.handle DESC LIMIT ? OFFSET ?",
            *(*within, catalog.tenant, *(min(count, _LARGEST_COUNT) for count in counts)),
        )
    return [handle for (handle,) in rows]
