"""The list of sessions, and the mark by which an open page learns that it is out of date."""

import re
from collections import Counter

from starlette.responses import PlainTextResponse, RedirectResponse, Response

from counterfoil import CounterfoilError
from counterfoil.display import messages
from counterfoil.display.words import HANDLE
from counterfoil.web.inspector.rendering import url
from counterfoil.web.inspector.visits import Visit

_PAGE = 25
_OPENING_EVENTS = 12
_SEARCHED_SUBJECTS = 500  # each takes a read of its session
_COMMAND = re.compile(r"/[\w:-]+")
_ATTENTION = ("unknown", "suspended", "running")


def listing(visit: Visit) -> Response:
    text = visit.text("q").strip()
    mark, everything = current_mark(visit), visit.store.sessions()
    found = [
        info
        for number, info in enumerate(everything)
        if text.casefold() in info.name.casefold()
        or (number < _SEARCHED_SUBJECTS and text.casefold() in _subject(visit, info.name).casefold())
    ]
    if HANDLE.fullmatch(text) and not any(text in info.name for info in found):
        return RedirectResponse(url("/artifact", handle=text), 303)
    counts = {
        state: Counter(call.session for call in visit.store.calls(status=state)) for state in _ATTENTION
    }
    found.sort(key=lambda info: [not counts[state][info.name] for state in _ATTENTION])
    listed = visit.paged(found, _PAGE)
    rows = [(info, _subject(visit, info.name)) for info in listed.rows]
    return visit.page("sessions", rows=rows, listed=listed, counts=counts, is_empty=not everything, mark=mark)


def _subject(visit: Visit, name: str) -> str:
    """What the user asked for first, or else the first tools that were called."""
    try:
        session = visit.store.session(name, create=False)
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


def pulse(visit: Visit) -> Response:
    return PlainTextResponse(current_mark(visit))


def current_mark(visit: Visit) -> str:
    """A call whose owner dies becomes unknown with no new event, so those are counted too."""
    if visit.text("session"):
        return f"{visit.session.position} {len(visit.unknown)}"
    return f"{sum(info.position for info in visit.store.sessions())} {len(visit.unknown)}"
