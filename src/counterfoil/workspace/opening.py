"""Mount tables: the one that an owner gives, and the one that the ledger remembers."""

import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.events import Mounted, MountRecord
from counterfoil.workspace.fingerprints import Fingerprints
from counterfoil.workspace.local import LocalStorage
from counterfoil.workspace.locations import bad_mount, closed_directories, is_in_store, open_storage
from counterfoil.workspace.mounts import Mount
from counterfoil.workspace.paths import is_path, within
from counterfoil.workspace.table import Attached, MountTable

Mounts = Mapping[str, Any]


def attach(ledger: Ledger, given: Mounts) -> list[Attached]:
    if not isinstance(given, Mapping):
        raise bad_mount('Mounts map prefixes to locations, such as {"/repo": "path/to/repo"}.')
    attached: dict[str, Attached] = {}
    for spelled, location in given.items():
        if (prefix := _prefix(spelled)) in attached:
            raise bad_mount(f"The prefix {spelled} is given twice. Keep one.")
        mount = location if isinstance(location, Mount) else Mount(location)
        storage, reopens = open_storage(ledger, mount)
        how = {"read_only": bool(mount.read_only), "live": bool(mount.live), "reopens": reopens}
        attached[prefix] = Attached(MountRecord(prefix=prefix, location=storage.location, **how), storage)
    return list(attached.values())


def _prefix(prefix: str) -> str:
    if not is_path(prefix) or not prefix.startswith("/") or ".." in prefix.split("/"):
        raise bad_mount(f"A mount's prefix is an absolute path such as /repo, not {prefix!r}.")
    return posixpath.normpath("/" + prefix.lstrip("/"))


def remember(writer: Writer, attached: list[Attached]) -> None:
    records = [record for record, _ in attached]
    if list(writer.folded(Fingerprints).mounts.values())[: len(records)] != records:
        writer.append(Mounted(mounts=records))


def remembered(ledger: Ledger, journal: Journal) -> list[Attached]:
    """The mounts that their locations alone can open. One that is out of reach fails when it is used."""
    with journal.folded(Fingerprints) as known:
        records = [record for record in known.mounts.values() if record.reopens]
    attached = []
    for record in records:
        if record.location.startswith("/"):
            attached.append(
                Attached(record, LocalStorage(record.location, closed_directories(ledger), ledger.limits))
            )
        else:
            attached.append(Attached(record, open_storage(ledger, Mount(record.location))[0]))
    return attached


def require_whole(journal: Journal, attached: list[Attached]) -> None:
    """Refuse a remembered table in which one mount would stand in for another that is missing."""
    prefixes = [record.prefix for record, _ in attached]
    with journal.folded(Fingerprints) as known:
        for at, prefix in enumerate(known.mounts):
            if prefix not in prefixes and (at == 0 or any(within(prefix, above) for above in prefixes)):
                raise bad_mount(f"The mount {prefix} cannot be opened from the record. Give the mounts anew.")


def beside_any_mount(ledger: Ledger, directory: str) -> MountTable | None:
    """A table for looking at what another tool read there, rooted at the nearest directory that exists."""
    with suppress(OSError, CounterfoilError):
        root = next(above for above in (Path(directory), *Path(directory).parents) if above.is_dir())
        if not is_in_store(ledger, root.resolve()):
            storage = LocalStorage(os.path.realpath(root), closed_directories(ledger), ledger.limits)
            record = MountRecord(prefix=str(root), location=storage.location, read_only=True)
            return MountTable([Attached(record, storage)], ledger.limits)
    return None
