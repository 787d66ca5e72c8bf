"""Opening a store for a command that only makes sense on one that exists."""

import os
from pathlib import Path

import counterfoil
from counterfoil import CounterfoilError


def open_existing(location: str | None, tenant: str) -> "counterfoil.Store":
    """A mistyped directory is refused, since a new and empty store there would answer as if all were fine."""
    named = location or os.environ.get("COUNTERFOIL_STORE")
    if named and "://" not in named and _holds_no_store(Path(named).expanduser()):
        raise CounterfoilError(
            "no_store", f"There is no store at {named}. Check --store and $COUNTERFOIL_STORE."
        )
    return counterfoil.open(location, tenant=tenant)


def _holds_no_store(path: Path) -> bool:
    """An empty directory counts as an empty store. What is no directory gets its refusal from `open`."""
    if not path.is_dir():
        return not os.path.lexists(path)
    return not (path / "counterfoil.db").exists() and any(path.iterdir())
