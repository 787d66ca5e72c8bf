"""Opening a store, so that a mistyped directory does not answer as if all were fine, and its sessions."""

import os
from pathlib import Path

import counterfoil
from counterfoil import CounterfoilError, Limits
from counterfoil.cli._output import note, one_line
from counterfoil.system.projects import project_of


def open_existing(location: str | None, tenant: str) -> "counterfoil.Store":
    """For a command that only makes sense on a store that exists."""
    location = location or chosen_in_setup()
    if named := _absent(location):
        raise CounterfoilError(
            "no_store", f"There is no store at {named}. Check --store and $COUNTERFOIL_STORE."
        )
    return counterfoil.open(location, tenant=tenant)


def open_or_create(location: str | None, tenant: str, limits: Limits | None = None) -> "counterfoil.Store":
    named = _absent(location := location or chosen_in_setup())
    store = counterfoil.open(location, tenant=tenant, limits=limits)
    if named:
        note(f"There was no store at {one_line(named)}, so a new one was made.")
    return store


def chosen_in_setup() -> str | None:
    """Where this directory's agents are recorded, if that is one store and no other is named."""
    from counterfoil.hosts.resident.setups import Setups

    if os.environ.get("COUNTERFOIL_STORE") or not (setups := Setups.load()).setups:
        return None
    covering = (setups.covering(each.host, Path.cwd()) for each in setups.setups)
    stores = {setup.store for setup in covering if setup}
    if len(stores) > 1:
        raise CounterfoilError(
            "ambiguous_store",
            "This directory's agents are recorded in different stores. Name one with --store: "
            "`counterfoil doctor` lists them.",
        )
    return next(iter(stores), None)


def session_named(store: "counterfoil.Store", text: str) -> "counterfoil.Session":
    """An exact name wins. Then `.` is this project's latest session, and a unique prefix names its own."""
    try:
        return store.session(text, create=False)
    except CounterfoilError as error:
        if error.code != "not_found":
            raise
        name = _latest_here(store) if text == "." else _starting_with(store, text)
        if name is None:
            raise
    return store.session(name, create=False)


def _latest_here(store: "counterfoil.Store") -> str:
    project = project_of(".")
    if latest := store.sessions(labels={"project": project}, children=False, limit=1):
        return latest[0].name
    raise CounterfoilError(
        "not_found",
        f"No session has been recorded in {project}. `counterfoil setup` records your agents from now on, "
        "and `counterfoil sync` brings in their earlier runs.",
    )


def _starting_with(store: "counterfoil.Store", prefix: str) -> str | None:
    # A child's name starts with its parent's, and must not make that one ambiguous.
    if "/" in prefix:
        names = [s.name for s in store.sessions(prefix=prefix) if not (s.parent or "").startswith(prefix)]
    else:
        names = [s.name for s in store.sessions(prefix=prefix, children=False, limit=2)]
    if len(names) > 1:
        raise CounterfoilError(
            "ambiguous_session",
            f"Several sessions start with {prefix!r}, such as {names[0]!r} and {names[1]!r}. "
            "Give more of the name.",
        )
    return names[0] if names else None


def _absent(location: str | None) -> str | None:
    named = location or os.environ.get("COUNTERFOIL_STORE")
    return named if named and "://" not in named and _holds_no_store(Path(named).expanduser()) else None


def _holds_no_store(path: Path) -> bool:
    """An empty directory counts as an empty store. What is no directory gets its refusal from `open`."""
    if not path.is_dir():
        return not os.path.lexists(path)
    return not (path / "counterfoil.db").exists() and any(path.iterdir())
