"""What the agent did: a page of rows, read from where the page lies and not from the session's start."""

import time
from collections.abc import Callable
from typing import NamedTuple

from starlette.responses import Response

from counterfoil import CounterfoilError
from counterfoil.display.entries import Entries, Entry, readable
from counterfoil.web.inspector.pages.sessions import current_mark
from counterfoil.web.inspector.visits import Visit

_ROWS, _MOST_ENTRIES = 60, 400
_FIRST_WINDOW, _LARGEST_WINDOW = 160, 2_000
_SEARCH_SECONDS = 2
_BEFORE_FOCUS = 12
_TROUBLE = ("failed", "unknown", "held_back", "interrupted", "denied", "timed_out")

FILTERS: dict[str, Callable[[Entry], bool]] = {
    "all": lambda entry: True,
    "messages": lambda entry: entry.kind in ("message", "notice"),
    "calls": lambda entry: entry.key is not None,
    "problems": lambda entry: entry.status in _TROUBLE or entry.kind == "match_failed",
    "replays": lambda entry: entry.kind == "replay",
    "pruning": lambda entry: entry.kind == "transition",
}


class _Found(NamedTuple):
    """All the wanted rows past position `after`, up to and including `until`."""

    rows: list[list[Entry]]
    after: int
    until: int


def timeline(visit: Visit) -> Response:
    mark, end = current_mark(visit), visit.session.position
    kind, text = visit.text("show") or "all", visit.text("q").strip().casefold()
    if kind not in FILTERS:
        raise CounterfoilError("invalid_input", f"`show` is one of {', '.join(FILTERS)}.")

    def is_wanted(entry: Entry) -> bool:
        return FILTERS[kind](entry) and (not text or text in entry.searchable.casefold())

    entries = Entries(visit.store, visit.session)
    if visit.text("until"):
        until = end if visit.text("until") == "end" else visit.number("until") or 0
        found = _backwards(entries, is_wanted, min(until, end))
    else:
        focus = visit.number("at")
        after = max(focus - _BEFORE_FOCUS, 0) if focus else visit.number("after") or 0
        found = _forwards(entries, is_wanted, min(after, end), end)
    return visit.session_page("timeline", found=found, end=end, filters=FILTERS, mark=mark)


def _as_rows(entries: list[Entry]) -> list[list[Entry]]:
    """One decision to prune makes a run of transitions, which reads best as one row."""
    rows: list[list[Entry]] = []
    for entry in entries:
        last = rows[-1][-1] if rows else None
        if last and last.kind == entry.kind == "transition" and last.position + 1 == entry.position:
            rows[-1].append(entry)
        else:
            rows.append([entry])
    return rows


def _has_room(found: list[Entry], deadline: float) -> bool:
    return len(found) < _MOST_ENTRIES and len(_as_rows(found)) <= _ROWS and time.monotonic() < deadline


def _forwards(entries: Entries, is_wanted: Callable[[Entry], bool], after: int, end: int) -> _Found:
    found: list[Entry] = []
    until, window, deadline = after, _FIRST_WINDOW, time.monotonic() + _SEARCH_SECONDS
    while until < end and _has_room(found, deadline):
        found += filter(is_wanted, entries.between(until, until := min(until + window, end)))
        window = min(2 * window, _LARGEST_WINDOW)
    rows = _as_rows(found)
    return _Found(rows[:_ROWS], after, rows[_ROWS][0].position - 1 if len(rows) > _ROWS else until)


def _backwards(entries: Entries, is_wanted: Callable[[Entry], bool], until: int) -> _Found:
    found: list[Entry] = []
    after, window, deadline = until, _FIRST_WINDOW, time.monotonic() + _SEARCH_SECONDS
    while after > 0 and _has_room(found, deadline):
        after, last = max(after - window, 0), after
        found[:0] = filter(is_wanted, entries.between(after, last))
        window = min(2 * window, _LARGEST_WINDOW)
    rows = _as_rows(found)
    return _Found(rows[-_ROWS:], rows[-_ROWS - 1][-1].position if len(rows) > _ROWS else after, until)


def event(visit: Visit) -> Response:
    position = visit.number("at") or 0
    if not (events := list(visit.session.events(after=position - 1, until=position))):
        raise CounterfoilError("not_found", f"The session has no event {position}.")
    entries = Entries(visit.store, visit.session)
    is_call = events[0].kind == "intent"
    entry = next(entries.between(position - 1, position)) if is_call else entries.alone(events[0])
    return visit.session_page("event", event=events[0], data=readable(events[0].data), entry=entry)
