"""The embedded database."""

from counterfoil.db.sqlite.database import SQLite

__all__ = ["SQLite"]
