"""The sessions that a session leads to: its parent, its sub-agents' and its forks."""

from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from counterfoil import CounterfoilError, Session, SessionInfo, Store

_MOST_DESCENDANTS = 300  # each takes a read
_OPENING_EVENTS = 4


class Relative(NamedTuple):
    """A child is placed by when it `began`, and a fork by its `position`, which is `there` in its own."""

    relation: Literal["parent", "child", "origin", "fork", "twin"]
    name: str
    title: str
    began: datetime
    position: int | None = None
    there: int | None = None


class Relatives:
    def __init__(self, store: Store, session: Session) -> None:
        self._store, self._session = store, session

    @cached_property
    def parent(self) -> Relative | None:
        name = next(self._session.events(until=1)).data.get("parent")
        found = self._store.sessions(names=[name]) if name else []
        return Relative("parent", found[0].name, _title(found[0]), found[0].created) if found else None

    @cached_property
    def descendants(self) -> list[SessionInfo]:
        return list(descendants_of(self._store, self._session.name).values())

    @cached_property
    def children(self) -> list[Relative]:
        own = [info for info in self.descendants if info.parent == self._session.name]
        latest = sorted(own, key=lambda info: info.created)[-_MOST_DESCENDANTS:]
        found = [Relative("child", info.name, _title(info), self._beginning(info)) for info in latest]
        return sorted(found, key=lambda child: child.began)

    def _beginning(self, info: SessionInfo) -> datetime:
        """One that came from a log was created long after its first events."""
        with suppress(CounterfoilError):
            events = self._store.session(info.name, create=False).events(until=_OPENING_EVENTS)
            return min(event.at for event in events)
        return info.created

    @cached_property
    def forks(self) -> list[Relative]:
        forks = self._session.forks()
        known = {info.name: info for info in self._store.sessions(names=[fork.name for fork in forks])}
        return [
            Relative(fork.relation, fork.name, _title(info), info.created, fork.position, fork.other_position)
            for fork in forks
            if (info := known.get(fork.name))
        ]


def descendants_of(store: Store, name: str) -> dict[str, SessionInfo]:
    """By name, which alone proves nothing, since people use slashes too."""
    family: dict[str, SessionInfo] = {}
    for info in sorted(store.sessions(prefix=f"{name}/"), key=lambda info: len(info.name)):
        if info.parent == name or info.parent in family:
            family[info.name] = info
    return family


def _title(info: SessionInfo) -> str:
    return info.labels.get("title") or info.name.removeprefix(f"{info.parent}/" if info.parent else "")
