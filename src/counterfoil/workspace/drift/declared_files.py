"""Fingerprints for other tools, whose policy names the arguments that are files."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import StoredEvent
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.attach import beside_any_mount
from counterfoil.workspace.events import FileRead, FileWritten
from counterfoil.workspace.mounts.paths import is_path
from counterfoil.workspace.mounts.spelling import real_path
from counterfoil.workspace.mounts.storage import Fingerprint
from counterfoil.workspace.mounts.table import MountTable, Place

_MATCHES_NOTHING = Fingerprint("")


def events_for(
    ledger: Ledger,
    table: MountTable,
    arguments: Mapping[str, Any],
    reads: Sequence[str],
    writes: Sequence[str],
) -> list[StoredEvent]:
    """What to record if the call completes.

    The bytes that the tool will read cannot be seen, so a file is hashed just before. One that changes in
    between is then reported as drift, which a later look would hide.
    """
    events: list[StoredEvent] = []
    for within, place, mount in _places(ledger, table, arguments, reads):
        with suppress(OSError):
            for _, now in within.mounts[place.prefix].differences({place.inside: _MATCHES_NOTHING}):
                if now and place.prefix not in within.live:
                    events.append(FileRead(path=place.path, mount=mount, **now._asdict()))
    written = _places(ledger, table, arguments, writes)
    return events + [FileWritten(path=place.path, mount=mount) for _, place, mount in written]


def _places(
    ledger: Ledger, table: MountTable, arguments: Mapping[str, Any], names: Sequence[str]
) -> Iterator[tuple[MountTable, Place, str | None]]:
    for value in (arguments[name] for name in names if name in arguments):
        for path in filter(is_path, value if isinstance(value, list) else [value]):
            real = real_path(os.path.expanduser(path))  # noqa: PTH111 (never raises)
            if place := _mounted(table, path, real):
                yield table, place, place.prefix
            elif local := beside_any_mount(ledger, posixpath.dirname(real)):
                with suppress(CounterfoilError):
                    yield local, local.place(real), None


def _mounted(table: MountTable, path: str, real: str) -> Place | None:
    """A path may be one of the workspace, or one on disk. Where it could be either, the one that exists."""
    on_disk = table.at_location(real)
    if on_disk and posixpath.isabs(path):
        return on_disk
    with suppress(CounterfoilError):
        place = table.find(path)
        if not os.path.lexists(real) or os.path.lexists(table.location_of(place)):
            return place
    return on_disk
