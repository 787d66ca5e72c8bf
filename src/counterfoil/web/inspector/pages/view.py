"""What the model saw at a step, beside the full history."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from starlette.responses import Response

from counterfoil import CounterfoilError, Entry, Store
from counterfoil.display import messages
from counterfoil.display.entries import Entries
from counterfoil.web.inspector.visits import Visit

_PAGE = 20
_BARS = 100
_OPENING_BYTES = 1_000


class _Row(NamedTuple):
    """A message of the history. `whole` or `shown` is None where that side has nothing."""

    number: int
    entry: Entry
    speaker: str
    whole: list[messages.Part] | None
    shown: list[messages.Part] | None
    whole_chars: int
    shown_chars: int
    opening: str  # of a result that was stored on arrival, for which the history holds the stub too


def view(visit: Visit) -> Response:
    session, steps = visit.session, visit.session.steps()
    number = visit.number("step") or len(steps) + 1
    if (position := visit.number("at")) is not None:  # the first request that held this event
        number = bisect_right(steps, position, key=lambda step: step.position) + 1
    number = min(number, len(steps) + 1)  # one past the last step is the next request
    step = steps[number - 1] if number <= len(steps) else None
    at = step.position - 1 if step else session.position
    history = session.history(at=at)
    first = visit.number("from")
    first = max(len(history) - _PAGE, 0) if first is None else min(max(first - 1, 0), len(history))
    shown = range(first, min(first + _PAGE, len(history)))
    rows = {index: _row(visit.store, history, index) for index in {*shown, *sampled(len(history), _BARS)}}
    return visit.session_page(
        "view",
        number=number,
        steps=len(steps),
        step=step,
        reply=next(Entries(visit.store, session).between(at, at + 1), None) if step else None,
        rows=[rows[index] for index in shown],
        bars=[rows[index] for index in sampled(len(history), _BARS)],
        offset=first,
        page_size=_PAGE,
        total=len(history),
    )


def sampled(count: int, most: int) -> Sequence[int]:
    """Evenly spread indexes, with the first and the last."""
    return range(count) if count <= most else [n * (count - 1) // (most - 1) for n in range(most)]


def _row(store: Store, history: Sequence[Entry], index: int) -> _Row:
    entry = history[index]
    whole, shown = (None if side is None else messages.parts(side) for side in (entry.message, entry.shown))
    whole_chars, shown_chars = (sum(len(part.text) for part in side or ()) for side in (whole, shown))
    opening = ""
    if entry.reason == "large":
        with suppress(CounterfoilError):
            whole_chars = sum(store.artifacts.info(handle).chars for handle in entry.handles)
            opening = store.artifacts.read(entry.handles[0], 0, _OPENING_BYTES).decode(errors="ignore")
    speaker = messages.speaker(entry.message) if entry.message else "summary"
    return _Row(index + 1, entry, speaker, whole, shown, whole_chars, shown_chars, opening)
