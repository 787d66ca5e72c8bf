"""What the model saw at a step, beside the full history."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from starlette.responses import Response

from counterfoil import CounterfoilError, HistoryEntry, Session, Store
from counterfoil.display import messages
from counterfoil.display.agents import agent_at
from counterfoil.web.inspector.pages.frame import session_page
from counterfoil.web.inspector.visits import Visit

_PAGE = 20
_BARS = 100
_REPLY_EVENTS = 40
_OPENING_BYTES = 1_000
_NOT_LOGGED = messages.Part("other", "What the model got here is not in the log.", "not recorded")


class _Row(NamedTuple):
    """A message of the history. `whole` or `shown` is None where that side has nothing."""

    number: int
    entry: HistoryEntry
    speaker: str
    whole: list[messages.Part] | None
    shown: list[messages.Part] | None
    whole_chars: int
    shown_chars: int
    reason: str | None


def view(visit: Visit) -> Response:
    session, steps = visit.session, visit.session.steps()
    number = visit.number("step") or len(steps) + 1
    if (position := visit.number("at")) is not None:  # the first request that held this event
        number = bisect_right(steps, position, key=lambda step: step.position) + 1
    if (position := visit.number("reply")) is not None:  # in some formats a reply is several events
        number = max(bisect_right(steps, position, key=lambda step: step.position), 1)
    number = min(number, len(steps) + 1)  # one past the last step is the next request
    step = steps[number - 1] if number <= len(steps) else None
    at = step.position - 1 if step else session.position
    history = session.history(at=at)
    first = visit.number("from")
    first = max(len(history) - _PAGE, 0) if first is None else min(max(first - 1, 0), len(history))
    shown = range(first, min(first + (1 if visit.text("whole") else _PAGE), len(history)))
    is_logged = _is_logged(session, step.position if step else at - 1)
    indexes = {*shown, *sampled(len(history), _BARS)}
    rows = {index: _row(visit.store, history, index, is_logged=is_logged) for index in indexes}
    bars = [rows[index] for index in sampled(len(history), _BARS)]
    return session_page(
        visit,
        "view",
        is_logged=is_logged,
        agent=agent_at(session, at),
        number=number,
        steps=len(steps),
        step=step,
        reply=_reply(session, step.position) if step else [],
        rows=[rows[index] for index in shown],
        bars=bars,
        tallest=_full_height(bars),
        offset=first,
        page_size=_PAGE,
        total=len(history),
    )


def _is_logged(session: Session, position: int) -> bool:
    """Whether the request was made elsewhere, so that a log is all that is known of it."""
    return "host" in session.labels or any(session.events(after=position, kinds=["imported"]))


def sampled(count: int, most: int) -> Sequence[int]:
    """Evenly spread indexes, with the first and the last."""
    return range(count) if count <= most else [n * (count - 1) // (most - 1) for n in range(most)]


def _full_height(bars: list[_Row]) -> int:
    """The size at which a bar reaches the top. A few enormous results must not flatten all the others."""
    sizes = sorted(max(bar.whole_chars, bar.shown_chars, 1) for bar in bars) or [1]
    return min(sizes[-1], 2 * sizes[len(sizes) * 9 // 10])


def _reply(session: Session, position: int) -> list[messages.Part]:
    """In some formats a reply is several items."""
    first, *later = session.events(after=position - 1, until=position + _REPLY_EVENTS, kinds=["message"])
    items = [first, *takewhile(lambda event: event.data.get("continues"), later)]
    return [part for item in items for part in messages.parts(item.data["message"])]


def _row(store: Store, history: Sequence[HistoryEntry], index: int, *, is_logged: bool) -> _Row:
    entry = history[index]
    whole, shown = (None if side is None else messages.parts(side) for side in (entry.message, entry.shown))
    unstubbed = [_unstubbed(store, part, entry.handles) for part in whole or ()]
    row = _Row(
        number=index + 1,
        entry=entry,
        speaker=messages.speaker(entry.message) if entry.message else "summary",
        whole=whole and [part for part, _ in unstubbed],
        shown=shown,
        whole_chars=sum(chars for _, chars in unstubbed),
        shown_chars=sum(len(part.text) for part in shown or ()),
        reason=entry.reason,
    )
    return _as_logged(row) if is_logged else row


def _as_logged(row: _Row) -> _Row:
    """Without the stubs, repairs and stand-ins that were made here, which its model never got."""
    if row.shown is not None and row.whole is not None and row.entry.replaced_at is None:
        row = row._replace(shown=row.whole, shown_chars=row.whole_chars, reason=None)
    whole, shown = (
        side and [_NOT_LOGGED if messages.is_stand_in(part.text) else part for part in side]
        for side in (row.whole, row.shown)
    )
    return row._replace(whole=whole, shown=shown)


def _unstubbed(store: Store, part: messages.Part, handles: Sequence[str]) -> tuple[messages.Part, int]:
    """The history holds a stub for a result that was stored on arrival. This is its start, and its size."""
    if (found := messages.STUB.search(part.text, 0, 400)) and found[1] in handles:
        with suppress(CounterfoilError):
            start = store.artifacts.read(found[1], 0, _OPENING_BYTES).decode(errors="ignore")
            return messages.Part("stored", start, found[1]), store.artifacts.info(found[1]).chars
    return part, len(part.text)
