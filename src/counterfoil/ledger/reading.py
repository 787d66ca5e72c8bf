"""Events as people and programs outside the core read them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from counterfoil.artifacts.catalog import moment
from counterfoil.ledger.journal import Journal


@dataclass(frozen=True, kw_only=True)
class Event:
    """`data` holds the fields that the stored format gives for `kind`, less those at their defaults."""

    position: int
    kind: str
    at: datetime
    data: dict[str, Any]


def public_events(
    journal: Journal, after: int, until: int | None, kinds: Collection[str] | None
) -> Iterator[Event]:
    for position, at_ms, event in journal.records(after=max(after, 0), until=until, kinds=kinds):
        data = msgspec.to_builtins(event, builtin_types=(bytes,))
        yield Event(position=position, kind=event.kind, at=moment(at_ms), data=data)
