"""Sessions as rows of a list, at a cost that follows the rows and not the store."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from counterfoil import CounterfoilError, SessionInfo, Store
from counterfoil.display import messages
from counterfoil.display.relatives import descendants_of
from counterfoil.web.inspector.overview import projects
from counterfoil.web.inspector.visits import Visit

PAGE = 30

_OPENING_EVENTS = 12
_COMMAND = re.compile(r"/[\w:-]+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UNDER_WAY = ("running", "suspended")


class Summary(NamedTuple):
    """`cost` is a row of a usage report. It and `statuses` include the sub-agents."""

    info: SessionInfo
    title: str
    children: int
    statuses: list[str]  # of each call that waits or is under way
    cost: Any

    @property
    def short_name(self) -> str:
        """Commands take the start of a name too."""
        return self.info.name[:13] if _UUID.fullmatch(self.info.name) else self.info.name


def latest(visit: Visit) -> list[SessionInfo]:
    """A page of the home page's sessions, and one more if there is a next page."""
    offset = visit.number("offset") or 0
    return visit.store.sessions(labels=projects.chosen(visit), children=False, offset=offset, limit=PAGE + 1)


def summaries(visit: Visit, infos: Sequence[SessionInfo]) -> list[Summary]:
    store, rows = visit.store, []
    calls = [*visit.waiting, *(call for status in _UNDER_WAY for call in store.calls(status=status))]
    costs = store.costs(*(info.name for info in infos))
    for info in infos:
        children = descendants_of(store, info.name)
        statuses = [call.status for call in calls if call.session == info.name or call.session in children]
        rows.append(Summary(info, _title(store, info), len(children), statuses, costs.get(info.name)))
    return rows


class Named(NamedTuple):
    title: str
    project: str | None


def named(store: Store, sessions: Iterable[str]) -> dict[str, Named]:
    """What to call these sessions where something of theirs is listed."""
    found = {name: Named(name, None) for name in sessions}
    for info in store.sessions(names=list(found)):
        found[info.name] = Named(info.labels.get("title") or info.name, info.labels.get("project"))
    return found


def _title(store: Store, info: SessionInfo) -> str:
    """Failing the label, what the user asked for first, or else the first tools that were called."""
    if title := info.labels.get("title"):
        return title
    try:
        session = store.session(info.name, create=False)
        events = list(session.events(until=_OPENING_EVENTS, kinds=("message", "intent")))
    except CounterfoilError as error:  # one bad session must not hide the others
        return error.message
    for event in events:
        if event.kind == "message" and messages.speaker(event.data["message"]) == "user":
            text = messages.own_words(messages.as_text(messages.parts(event.data["message"])))
            if text and not _COMMAND.fullmatch(text):
                return text
    tools = dict.fromkeys(event.data["tool"] for event in events if event.kind == "intent")
    return f"Calls {', '.join(tools)}" if tools else ""
