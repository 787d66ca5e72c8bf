"""The database: one small transaction interface, and a dialect behind it."""

import os
import re
from pathlib import Path

from counterfoil.db.interface import Claim, Database, Query, Transaction
from counterfoil.db.sqlite import SQLite
from counterfoil.errors import CounterfoilError, needing
from counterfoil.limits import Limits

__all__ = ["Claim", "Database", "Query", "Transaction", "connect", "is_postgres_url", "located"]


def connect(location: str | os.PathLike[str] | None, limits: Limits) -> Database:
    where = located(location)
    if is_postgres_url(where):
        with needing("postgres", "A store in PostgreSQL"):
            from counterfoil.db.postgres.database import Postgres
        return Postgres(where, limits)
    return SQLite(Path(where), limits)


def located(location: str | os.PathLike[str] | None) -> str:
    """The URL or the absolute path, which names the same store in any directory and environment."""
    where = os.fspath(location or "") or os.environ.get("COUNTERFOIL_STORE") or _state_directory()
    if is_postgres_url(where):
        return where.strip()
    if "://" in where or re.search(r"(^|\s)(host|dbname|password)=", where):
        raise CounterfoilError(
            "bad_location", "A store is a directory or a postgresql:// URL. Name one of those."
        )
    if "\x00" in where:
        raise CounterfoilError("bad_location", "A store's directory cannot have NUL in its name.")
    return str(Path(where).expanduser().resolve())


def is_postgres_url(where: object) -> bool:
    """SQLAlchemy's spelling, with a driver's name, counts too."""
    return isinstance(where, str) and bool(re.match(r"(?i)\s*postgres(ql)?(\+\w+)?://", where))


def _state_directory() -> str:
    import platformdirs

    return platformdirs.user_state_dir("counterfoil")
