"""A tenant's handles, a page at a time."""

from counterfoil.artifacts.catalog import Catalog
from counterfoil.errors import CounterfoilError

_LARGEST_COUNT = 2**62


def newest_handles(catalog: Catalog, session_id: int | None, offset: int, limit: int | None) -> list[str]:
    counts = (_LARGEST_COUNT if limit is None else limit, offset)
    if not all(type(count) is int and count >= 0 for count in counts):
        raise CounterfoilError("invalid_input", "`offset` and `limit` are whole numbers.")
    named = "AND handle IN (SELECT handle FROM mentions WHERE session = ?)"
    within = () if session_id is None else (session_id,)
    with catalog.db.read() as tx:
        rows = tx.all(
            f"SELECT handle FROM artifacts WHERE tenant = ? AND body IS NOT NULL {named if within else ''}"
            " ORDER BY created_ms DESC, handle LIMIT ? OFFSET ?",
            *(catalog.tenant, *within, *(min(count, _LARGEST_COUNT) for count in counts)),
        )
    return [handle for (handle,) in rows]
