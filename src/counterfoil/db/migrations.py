"""Bringing a store up to date. Its format version is how many migrations it has had."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from counterfoil.db.interface import Database, Transaction
from counterfoil.db.schema import FORMAT_1, FORMAT_2
from counterfoil.errors import CounterfoilError

Step = Callable[[Transaction], None]
S = TypeVar("S", bound=Step)

MIGRATIONS = [FORMAT_1, FORMAT_2]
FORMAT_VERSION = len(MIGRATIONS)

# What an older process is told at its next write.
UPGRADED = f"this store has been upgraded to format {FORMAT_VERSION}. Upgrade Counterfoil and start it again"
# It may still write these, so its lease goes on saying that its tools are running.
_UNFENCED = ("leases", "commits")

_META = "CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)"
_fills: dict[int, Step] = {}


class Dialect(NamedTuple):
    spellings: Mapping[str, str]
    fence: Callable[[Transaction, str], None]  # makes an older process's every write to a table fail
    finish: Step = lambda tx: None


def fills(version: int) -> Callable[[S], S]:
    """Marks what fills a format's new tables from an older store's events, which only the ledger can read."""

    def mark(fill: S) -> S:
        _fills[version] = fill
        return fill

    return mark


def stored_version(tx: Transaction, location: str) -> int:
    row = tx.one("SELECT value FROM meta WHERE name = 'format'")
    if row is None:
        return 0
    if not row[0].isdecimal():
        raise CounterfoilError(
            "damaged", f"The format version of the store at {location} is unreadable. Restore a backup."
        )
    if int(row[0]) > FORMAT_VERSION:
        raise CounterfoilError(
            "newer_format",
            f"The store at {location} has format {row[0]}, and this Counterfoil knows up to "
            f"{FORMAT_VERSION}. Nothing was changed. Upgrade Counterfoil.",
        )
    return int(row[0])


def migrate(db: Database, dialect: Dialect) -> None:
    """Bring a database to the current format.

    It is one transaction, so a kill at any step leaves the old format whole, and a rival who has waited for
    the lock finds the work done. The fence comes first, so that the new tables miss no older process's write.
    """
    with db.write() as tx:
        tx.lock(b"migrate")
        tx.run(_META)
        if (found := stored_version(tx, db.location)) == FORMAT_VERSION:
            return
        for table in _tables_of(found):
            if table not in _UNFENCED:
                dialect.fence(tx, table)
        for migration in MIGRATIONS[found:]:
            for statement in migration:
                tx.run(statement.format_map(dialect.spellings))
        for version in range(found + 1, FORMAT_VERSION + 1) if found else ():
            if version in _fills:
                _fills[version](tx)
        dialect.finish(tx)
        tx.run(
            "INSERT INTO meta VALUES ('format', ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            str(FORMAT_VERSION),
        )


def _tables_of(version: int) -> list[str]:
    statements = "\n".join(statement for migration in MIGRATIONS[:version] for statement in migration)
    return re.findall(r"CREATE TABLE (\w+)", statements)


TABLES = ("meta", "search_words", *_tables_of(FORMAT_VERSION))  # a schema may hold another program's too


def not_upgraded(location: str, found: int, error: CounterfoilError, advice: str = "") -> CounterfoilError:
    return CounterfoilError(
        error.code,
        f"The store at {location} has format {found}, and must be upgraded to format {FORMAT_VERSION} before "
        f"this Counterfoil can read it. {advice or error.message}",
    )
