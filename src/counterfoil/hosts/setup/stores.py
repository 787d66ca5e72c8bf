"""The store that a host records into: where it is, and whether it can be written."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import counterfoil
from counterfoil import CounterfoilError, Limits
from counterfoil.db import is_postgres_url
from counterfoil.db import located as located
from counterfoil.db.sqlite.files import DATABASE_FILE
from counterfoil.errors import needing
from counterfoil.limits import MIB
from counterfoil.workspace.watch.upkeep import room

_LEAST_FREE_BYTES = MIB


@dataclass
class StoreHealth:
    path: str
    problem: str | None = None
    undo_bytes: int = 0  # of the copies that are kept for `undo`
    watched: list[str] = field(default_factory=list)  # the directories that they are of


def shown(location: str) -> str:
    """Without any password."""
    if not is_postgres_url(location):
        return location
    with needing("postgres", "A store in PostgreSQL"):
        from counterfoil.db.postgres.address import parse
    return parse(location).location


def prove(location: str, limits: Limits) -> None:
    """Create the store if there is none, and refuse one that takes no writes."""
    if Path(location).is_dir() and shutil.disk_usage(location).free < _LEAST_FREE_BYTES:
        raise CounterfoilError("disk_full", f"The store at {location} is on a full disk. Free some space.")
    with counterfoil.open(location, limits=limits) as store, store._ledger.db.write() as tx:
        tx.run("UPDATE meta SET value = value WHERE 0 = 1")  # which only a writer may say


def examine(location: str, limits: Limits, again: str) -> StoreHealth:
    """`again` is the command that would make a new one."""
    health = StoreHealth(shown(location))
    if not is_postgres_url(location) and not (Path(location) / DATABASE_FILE).exists():
        health.problem = f"It is gone. Run {again} for a new one, with --store if it has moved."
        return health
    try:
        prove(location, limits)
        with counterfoil.open(location, limits=limits) as store:
            health.undo_bytes, health.watched, _ = room(store._ledger)
    except CounterfoilError as error:
        health.problem = error.message.replace(f"The store at {health.path}", "It")
    return health
