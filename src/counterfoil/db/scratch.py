"""An empty database in memory with the store's schema, in which to work out what an index should hold."""

import apsw

from counterfoil.db.migrations import MIGRATIONS
from counterfoil.db.sqlite import Connection


class Scratch(Connection):
    def __init__(self) -> None:
        self.raw = apsw.Connection(":memory:")
        for migration in MIGRATIONS:
            for statement in migration:
                self.run(statement.format(id="INTEGER PRIMARY KEY", blob="BLOB", clustered=""))
