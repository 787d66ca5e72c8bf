"""An empty database in memory with the store's schema, in which to work out what an index should hold."""

import apsw

from counterfoil.db.migrations import MIGRATIONS
from counterfoil.db.schema import WORDS_IN_SQLITE
from counterfoil.db.sqlite.connection import Statements

_SPELLINGS = {"id": "INTEGER PRIMARY KEY", "blob": "BLOB", "clustered": "", "search_words": WORDS_IN_SQLITE}


class Scratch(Statements):
    def __init__(self) -> None:
        self.raw = apsw.Connection(":memory:")
        for migration in MIGRATIONS:
            for statement in migration:
                self.run(statement.format_map(_SPELLINGS))

    def close(self) -> None:
        self.raw.close(force=True)
