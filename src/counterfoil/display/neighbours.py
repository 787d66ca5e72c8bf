"""Which events of a stretch belong together, and in what order they were lived.

A host's hooks record a turn's calls as they run, and its log gives the turn's messages only afterwards. So
a row has a place as well as a position: that of the message which it followed.
"""

from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil import CounterfoilError, Event
from counterfoil.formats.base import Format, ToolUse

# A gateway that takes a call over, and the run of one that was approved, give it another intent.
SECOND_INTENT_REACH = 40

_BOOKKEEPING = {
    *("opened", "keyed", "key_kept", "delivered", "answered", "suspended", "labelled"),
    *("edit_intent", "edit_keyed", "mounted", "drift_told", "billed", "briefed", "permission_asked"),
    *("postponed", "followed_up"),
}
_OF_A_CALL = ("answered", "approval_asked", "decided", "backgrounded")


class Ask(NamedTuple):
    """A model's request for a call: the position of the message that spells it, and its index there."""

    position: int
    number: int


@dataclass
class Row:
    """An event, with the `later` ones that are told of in the same row."""

    event: Event
    place: int
    later: list[Event] = field(default_factory=list)
    ask: Ask | None = None

    def last(self, kind: str) -> Event | None:
        return next((event for event in reversed([self.event, *self.later]) if event.kind == kind), None)

    @property
    def outcome(self) -> Event | None:
        """A log may note how a call ended before it gives the result."""
        outcomes = (event for event in self.later if event.kind == "outcome")
        return min(outcomes, key=lambda event: bool(event.data.get("late")), default=None)


class Neighbours:
    """Only events at most `reach` apart are joined, so a row is the same wherever a page starts."""

    def __init__(self, events: list[Event], format: Format, reach: int, *, is_logged: bool) -> None:
        self.rows: list[Row] = []
        self.uses: dict[int, list[ToolUse]] = {}  # by the position of their message
        self.edits: dict[str, Event] = {}  # the intents, by receipt
        self._format, self._reach = format, reach
        self._calls: dict[str, Row] = {}
        self._unasked: dict[str, Row] = {}  # by the provider's id
        self._asks: dict[tuple[int, ...], Ask] = {}
        self._next_ask = (0, 0)
        self._is_in_call = False
        for event in events:
            self._take(event)
        self.made = {row.ask for row in self.rows if row.ask}
        if is_logged:
            self._place([event for event in events if event.kind == "message"])

    def _take(self, event: Event) -> None:
        if event.kind in ("file_read", "file_written") and self._is_in_call:
            return
        if event.kind in ("intent", "outcome", "message", "delivered"):
            self._is_in_call = event.kind in ("intent", "outcome")
        if event.kind == "edit_intent":
            self.edits[event.data["receipt"]] = event
        if row := self._row_for(event):
            row.later.append(event)
            row.ask = row.ask or self._ask_of(event)
        elif event.kind == "answered" and not event.data["ref"] and (ask := self._ask_of(event)):
            self.rows.append(Row(event, ask.position, ask=ask))  # a script, which is no call itself
        elif event.kind not in _BOOKKEEPING and not _is_an_adapters(event):
            self._start(Row(event, event.position, ask=self._ask_of(event)))

    def _start(self, row: Row) -> None:
        self.rows.append(row)
        event = row.event
        if event.kind == "message":
            self._note_asks(event)
        elif event.kind == "intent":
            self._calls[event.data["ref"]] = row
            if "id" in event.data and "process" in event.data:  # a hook's, which its message follows
                self._unasked[event.data["id"]] = row

    def _note_asks(self, message: Event) -> None:
        """The parts of a reply number their calls together, under the first one's position."""
        if not message.data.get("by_model"):
            return
        first, count = self._next_ask if message.data.get("joined") else (message.position, 0)
        uses: list[ToolUse] = []
        with suppress(CounterfoilError):
            uses = list(self._format.tool_uses(message.data["message"]))
        self.uses[message.position], self._next_ask = uses, (first, count + len(uses))
        for number, use in enumerate(uses):
            ask = self._asks[first, count + number] = Ask(message.position, number)
            row = self._unasked.pop(use.id, None)
            if row and not row.ask and self._is_near(row, message):
                row.ask = ask

    def _ask_of(self, event: Event) -> Ask | None:
        ask = self._asks.get(tuple(event.data.get("ask", ())))
        return ask if ask and event.position - ask.position <= self._reach else None

    def _is_near(self, row: Row, event: Event) -> bool:
        return event.position - row.event.position <= self._reach

    def _row_for(self, event: Event) -> Row | None:
        """The row of the call that this event goes on with."""
        data = event.data
        if event.kind == "edit_committed" and data["receipt"] in self.edits:
            data = self.edits[data["receipt"]].data
        row = self._calls.get(data.get("ref") or data.get("call") or "")
        if row is None or not self._is_near(row, event):
            return None
        if event.kind == "intent":
            return row if _is_same_attempt(row, event) else None
        if event.kind == "outcome":
            has_ended = row.outcome and not row.outcome.data.get("late")
            is_stray = data.get("superseded") or (data.get("late") and not data.get("delivered"))
            return None if has_ended or is_stray else row
        return row if event.kind in (*_OF_A_CALL, "tree_changed", "edit_committed") else None

    def _place(self, messages: list[Event]) -> None:
        positions = [message.position for message in messages]
        for row in self.rows:
            event = row.event
            if row.ask and (row.ask.position > event.position or event.kind == "answered"):
                row.place = row.ask.position
            elif not row.ask and event.kind not in ("message", "transition"):
                ends = (bisect_right(positions, event.position + reach) for reach in (0, self._reach))
                for message in messages[slice(*ends)]:
                    if message.at > event.at:
                        break
                    row.place = message.position

    def in_order(self) -> list[Row]:
        """At one place: the message, its scripts, and then its calls."""
        rank = {"message": 0, "answered": 1}
        return sorted(self.rows, key=lambda row: (row.place, rank.get(row.event.kind, 2), row.event.position))


def _is_an_adapters(event: Event) -> bool:
    return event.kind == "note" and "adapter" in event.data["data"]


def _is_same_attempt(row: Row, intent: Event) -> bool:
    if row.outcome or intent.position - row.event.position > SECOND_INTENT_REACH:
        return False
    latest = (row.last("intent") or row.event).data
    is_taken_over = "process" in latest and "process" not in intent.data
    return is_taken_over or latest.get("attempt", 1) in (0, intent.data.get("attempt", 1))
