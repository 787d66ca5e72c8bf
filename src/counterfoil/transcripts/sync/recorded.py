"""The calls in a session that no message has asked for yet: those that hooks, `wrap` or a script began.

A log tells of the same calls later. Each is matched once, so that it stays one call.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import msgspec

from counterfoil.db import Transaction
from counterfoil.ledger import records
from counterfoil.ledger.events import Answered, Intent, Referred, Requested
from counterfoil.values import digest

_ADDED_BY_HOSTS = ("wait_for_previous",)
_KEPT_MS = 24 * 60 * 60 * 1000  # a log that is this far past a call will never tell of it


class Unmatched(msgspec.Struct, array_like=True):
    """What is stored between syncs: where they are, among the events up to `head`."""

    session_id: int = 0
    head: int = 0
    positions: list[int] = []
    is_hooked: bool = False


class Begun(NamedTuple):
    position: int
    at_ms: int
    event: Requested


class Wanted(NamedTuple):
    id: str
    tool: str
    arguments: dict[str, Any]
    at_ms: int


class Recorded:
    def __init__(self, tx: Transaction, session_id: int, head: int, last: Unmatched | None) -> None:
        last = last if last and last.session_id == session_id and last.head <= head else Unmatched()
        self.session_id, self.head, self.is_hooked = session_id, head, last.is_hooked
        self._by_id: dict[str, Begun] = {}
        self._nameless: dict[str, Begun] = {}  # by ref
        self._paired: dict[str, Begun] = {}  # some of those, by the id that the log gives them
        earlier = [records.at(tx, session_id, position) for position in last.positions]
        later = records.read(tx, session_id, last.head, head, (Intent.kind, Referred.kind, Answered.kind))
        for position, at_ms, event in (*earlier, *later):
            if isinstance(event, Answered):
                self._nameless.pop(event.ref, None)
            elif (asked := cast(Requested, event)).ask:
                self._by_id.pop(asked.id or "", None)
            else:
                self.add(Begun(position, at_ms, asked))

    @property
    def has_nameless(self) -> bool:
        return bool(self._nameless)

    def add(self, begun: Begun) -> None:
        event = begun.event
        if isinstance(event, Intent):
            self.is_hooked = self.is_hooked or (event.owner or 0) < 0  # a hook's owner is its host
            (self._nameless if event.id is None else self._by_id)[event.id or event.ref] = begun
        elif event.id:  # a request that was held back or replayed
            self._by_id.setdefault(event.id, begun)

    def get(self, id: str) -> Begun | None:
        return self._by_id.get(id) or self._paired.get(id)

    def take(self, id: str) -> Begun | None:
        if begun := self._paired.pop(id, None):
            del self._nameless[begun.event.ref]
        return self._by_id.pop(id, begun)

    def pair(self, wanted: Iterable[Wanted]) -> None:
        """Where a host gives no id, the same tool and arguments decide, and then the nearest time."""
        alike: defaultdict[bytes, list[Begun]] = defaultdict(list)
        for begun in self._nameless.values():
            alike[_likeness(cast(Intent, begun.event).arguments)].append(begun)
        pairs = [
            (abs(call.at_ms - begun.at_ms), number, begun.position, call.id, begun)
            for number, call in enumerate(wanted)
            for begun in alike.get(_likeness(call.arguments), ())
            if _is_same_tool(call.tool, begun.event.tool)
        ]
        taken = set()
        for *_, position, id, begun in sorted(pairs, key=lambda pair: pair[:3]):
            if id not in self._paired and position not in taken:
                self._paired[id] = begun
                taken.add(position)

    def stored(self, head: int, reached_ms: int) -> Unmatched:
        begun = (*self._by_id.values(), *self._nameless.values())
        positions = sorted(each.position for each in begun if each.at_ms > reached_ms - _KEPT_MS)
        return Unmatched(self.session_id, head, positions, self.is_hooked)


def _likeness(arguments: dict[str, Any]) -> bytes:
    return digest({name: value for name, value in arguments.items() if name not in _ADDED_BY_HOSTS})


def _is_same_tool(logged: str, recorded: str) -> bool:
    """A host puts the server's name before that of an MCP tool."""
    return logged == recorded or logged.endswith((f"_{recorded}", f".{recorded}"))
