"""Opening a store for a command that only makes sense on one that exists."""

import os
from pathlib import Path

import counterfoil
from counterfoil import CounterfoilError


def open_existing(location: str | None, tenant: str) -> "counterfoil.Store":
    """A mistyped directory is refused, since a new and empty store there would answer as if all were fine."""
    named = location or os.environ.get("COUNTERFOIL_STORE")
    if named and "://" not in named and not os.path.lexists(Path(named).expanduser()):
        raise CounterfoilError(
            "no_store", f"There is no store at {named}. Check --store and $COUNTERFOIL_STORE."
        )
    return counterfoil.open(location, tenant=tenant)
