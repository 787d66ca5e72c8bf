"""From what an owner passes to `session.workspace` to a mount table, which the ledger remembers."""

import os
import posixpath
from collections.abc import Collection, Mapping
from pathlib import Path

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.events import Mounted
from counterfoil.workspace.history import History
from counterfoil.workspace.local import LocalMount
from counterfoil.workspace.mounts import Mount
from counterfoil.workspace.table import Location, MountTable, is_path

Mounts = Mapping[str, Location]


def open_table(
    ledger: Ledger, journal: Journal, given: Mapping[str, Location] | None, read_only: bool | Collection[str]
) -> MountTable:
    """With no mounts given, those that the session has had and that still exist."""
    with journal.folded(History) as history:
        latest, closed = history.mounted, set(history.read_only if given is None else ())
        remembered = {
            prefix: location for prefix, location in history.mounts.items() if Path(location).is_dir()
        }
    if given is None and not remembered:
        raise _bad(
            f"The session {journal.name!r} has no workspace, or its directories are gone. Name its mounts."
        )
    mounts = _mounts(ledger, remembered if given is None else given)
    closed |= _read_only(read_only, mounts)
    table = MountTable(mounts, closed & mounts.keys(), ledger.limits)
    mounted = Mounted(mounts=table.locations, read_only=sorted(closed))
    if given is not None and (mounted != latest or next(iter(latest.mounts)) != table.home):
        with journal.write() as writer:
            writer.append(mounted)
    return table


def _mounts(ledger: Ledger, given: Mapping[str, Location]) -> dict[str, Mount]:
    if not isinstance(given, Mapping) or not given:
        raise _bad('A workspace needs mounts, such as {"/repo": "path/to/repo"}.')
    mounts: dict[str, Mount] = {}
    for prefix, location in given.items():
        if _prefix(prefix) in mounts:
            raise _bad(f"The prefix {prefix} is given twice. Keep one.")
        mounts[_prefix(prefix)] = _mount(ledger, location)
    return mounts


def _mount(ledger: Ledger, location: Location) -> Mount:
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not is_path(text) or not os.path.isdir(os.path.expanduser(text)):  # noqa: PTH111, PTH112 (never raise)
        raise _bad(f"{text!r} is not a directory. Create it, or name another.")
    root, store = Path(text).expanduser().resolve(), ledger.db.directory
    if store and any(store.samefile(above) for above in (root, *root.parents)):
        raise _bad(f"{text} is part of the store, which is closed to file tools. Put the store elsewhere.")
    return LocalMount(str(root), store, ledger.limits)


def _prefix(prefix: str) -> str:
    if not is_path(prefix) or not prefix.startswith("/") or ".." in prefix.split("/"):
        raise _bad(f"A mount's prefix is an absolute path such as /repo, not {prefix!r}.")
    return posixpath.normpath("/" + prefix.lstrip("/"))


def _read_only(read_only: bool | Collection[str], mounts: Collection[str]) -> set[str]:
    if isinstance(read_only, bool):
        return set(mounts if read_only else ())
    prefixes = {_prefix(prefix) for prefix in ([read_only] if isinstance(read_only, str) else read_only)}
    if strangers := prefixes - set(mounts):
        raise _bad(
            f"read_only names {min(strangers)}, which is not a mount's prefix. Mount it, or leave it out."
        )
    return prefixes


def _bad(message: str) -> CounterfoilError:
    return CounterfoilError("bad_mount", message)
