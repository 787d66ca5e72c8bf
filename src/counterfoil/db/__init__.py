"""The database: one small transaction interface, and a dialect behind it."""

import os
from pathlib import Path

from counterfoil.db.interface import Database, Transaction
from counterfoil.db.sqlite import SQLite
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits

__all__ = ["Database", "Transaction", "connect"]


def connect(location: str | os.PathLike[str] | None, limits: Limits) -> Database:
    where = os.fspath(location or "") or os.environ.get("COUNTERFOIL_STORE") or _state_directory()
    scheme, is_url, _ = where.partition("://")
    if is_url:
        raise CounterfoilError("bad_location", f"A store cannot be at a {scheme}:// URL. Name a directory.")
    if "\x00" in where:
        raise CounterfoilError("bad_location", "A store's directory cannot have NUL in its name.")
    return SQLite(Path(where).expanduser().resolve(), limits)


def _state_directory() -> str:
    import platformdirs

    return platformdirs.user_state_dir("counterfoil")
