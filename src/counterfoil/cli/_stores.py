"""Opening a store, so that a mistyped directory does not answer as if all were fine."""

import os
from pathlib import Path

import counterfoil
from counterfoil import CounterfoilError, Limits
from counterfoil.cli._output import note, one_line


def open_existing(location: str | None, tenant: str) -> "counterfoil.Store":
    """For a command that only makes sense on a store that exists."""
    if named := _absent(location):
        raise CounterfoilError(
            "no_store", f"There is no store at {named}. Check --store and $COUNTERFOIL_STORE."
        )
    return counterfoil.open(location, tenant=tenant)


def open_or_create(location: str | None, tenant: str, limits: Limits | None = None) -> "counterfoil.Store":
    named = _absent(location)
    store = counterfoil.open(location, tenant=tenant, limits=limits)
    if named:
        note(f"There was no store at {one_line(named)}, so a new one was made.")
    return store


def _absent(location: str | None) -> str | None:
    named = location or os.environ.get("COUNTERFOIL_STORE")
    return named if named and "://" not in named and _holds_no_store(Path(named).expanduser()) else None


def _holds_no_store(path: Path) -> bool:
    """An empty directory counts as an empty store. What is no directory gets its refusal from `open`."""
    if not path.is_dir():
        return not os.path.lexists(path)
    return not (path / "counterfoil.db").exists() and any(path.iterdir())
