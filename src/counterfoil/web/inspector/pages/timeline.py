"""What the agent did: a page of rows, read from where the page lies and not from the session's start."""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from starlette.responses import Response

from counterfoil import CounterfoilError
from counterfoil.display.agents import agent_at
from counterfoil.display.entries import Entries
from counterfoil.display.entry import Entry, readable
from counterfoil.display.relatives import Relatives
from counterfoil.web.inspector.overview.pulse import current_mark
from counterfoil.web.inspector.pages.frame import session_page
from counterfoil.web.inspector.rendering import words_in
from counterfoil.web.inspector.visits import Visit

_ROWS, _MOST_ENTRIES = 60, 400
_SEARCH_SECONDS = 2  # of CPU, so that a busy machine gives the same page
_ROWS_BEFORE_FOCUS = 8
_PRUNING_REACH = 2_000  # a call's own page looks further
_TROUBLE = ("failed", "unknown", "held_back", "interrupted", "denied", "timed_out", "awaiting_approval")

FILTERS: dict[str, Callable[[Entry], bool]] = {
    "all": lambda entry: True,
    "messages": lambda entry: entry.kind in ("message", "notice"),
    "calls": lambda entry: entry.key is not None,
    "problems": lambda entry: entry.status in _TROUBLE or entry.kind == "match_failed",
    "replays": lambda entry: entry.kind == "replay",
    "pruning": lambda entry: entry.kind in ("transition", "compaction"),
    "relatives": lambda entry: entry.kind in ("child", "fork"),
}


class _Found(NamedTuple):
    """All the wanted rows past the place `after`, up to and including `until`."""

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

    relatives = Relatives(visit.store, visit.session)
    entries = Entries(visit.store, visit.session, relatives)
    if visit.text("until"):
        until = end if visit.text("until") == "end" else min(visit.number("until") or 0, end)
        taken, beyond = _page(entries.between(0, until, backwards=True), is_wanted)
        found = _Found(_as_rows(taken[::-1]), beyond or 0, until)
    else:
        after = min(_start(visit, entries, end), end)
        taken, beyond = _page(entries.between(after, end), is_wanted)
        found = _Found(_as_rows(taken), after, beyond - 1 if beyond else end)
    return session_page(
        visit,
        "timeline",
        relatives,
        found=found,
        end=end,
        focus=_focus(visit, taken),
        pruned=entries.pruning(taken, found.until + _PRUNING_REACH),
        may_be_pruned_later=found.until + _PRUNING_REACH < end,
        filters=FILTERS,
        mark=mark,
    )


def _start(visit: Visit, entries: Entries, end: int) -> int:
    if (after := visit.number("after")) is not None or not (visit.number("at") or visit.text("child")):
        return after or 0
    if focus := visit.number("at"):
        place = entries.place_of(min(focus, end))
    else:
        place = next((e.place for e in entries.between(0, end) if e.session == visit.text("child")), 0)
    earlier = entries.between(0, place - 1, backwards=True)
    return next((entry.place for entry in islice(earlier, _ROWS_BEFORE_FOCUS, None)), 0)


def _page(entries: Iterator[Entry], is_wanted: Callable[[Entry], bool]) -> tuple[list[Entry], int | None]:
    """As many as fill a page or are found in time, and the place of the next. No place is cut in two."""
    taken: list[Entry] = []
    rows, last, deadline = 0, None, time.thread_time() + _SEARCH_SECONDS
    for entry in entries:
        is_taken = is_wanted(entry)
        is_new_row = is_taken and not (taken and _are_one_row(taken[-1], entry))
        is_full = (is_new_row and rows >= _ROWS) or len(taken) >= _MOST_ENTRIES
        if last not in (None, entry.place) and (is_full or (not is_taken and time.thread_time() > deadline)):
            return taken, entry.place
        taken += [entry] * is_taken
        rows, last = rows + is_new_row, entry.place
    return taken, None


def _are_one_row(one: Entry, other: Entry) -> bool:
    """One decision to prune makes a run of transitions, which reads best as one row."""
    return one.kind == other.kind == "transition" and abs(one.position - other.position) == 1


def _as_rows(entries: list[Entry]) -> list[list[Entry]]:
    rows: list[list[Entry]] = []
    for entry in entries:
        if not rows or not _are_one_row(rows[-1][-1], entry):
            rows.append([])
        rows[-1].append(entry)
    return rows


def _focus(visit: Visit, entries: list[Entry]) -> Entry | None:
    """A message may be spread over several rows, and then the one with most of the marked words is meant."""
    if not (at := visit.number("at")):
        return next((entry for entry in entries if entry.session == visit.text("child")), None)
    holding = [entry for entry in entries if at in entry.covers or at == entry.asked]
    words = words_in(visit.text("mark"))
    best = max(holding, key=lambda entry: len(set(words.findall(entry.searchable.lower()))), default=None)
    return best or next((entry for entry in reversed(entries) if entry.covers and entry.place <= at), None)


def event(visit: Visit) -> Response:
    position = visit.number("at") or 0
    if not (found := next(visit.session.events(after=position - 1, until=position), None)):
        raise CounterfoilError("not_found", f"The session has no event {position}.")
    relatives = Relatives(visit.store, visit.session)
    entries = Entries(visit.store, visit.session, relatives)
    entry = entries.whole(found)
    return session_page(
        visit,
        "event",
        relatives,
        event=found,
        data=readable(found.data),
        entry=entry,
        agent=agent_at(visit.session, position) if found.kind == "agent" else None,
        pruned=entries.pruning([entry]),
    )
