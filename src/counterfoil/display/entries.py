"""A session's events as the rows of a timeline: each call with its outcome, and no bookkeeping."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from counterfoil import Call, CounterfoilError, Event, Session, Store
from counterfoil.display import messages
from counterfoil.display.entry import Entry, changed_paths, worded
from counterfoil.display.neighbours import SECOND_INTENT_REACH, Ask, Neighbours, Row
from counterfoil.display.relatives import Relative, Relatives
from counterfoil.formats import format_named

# How far apart the events of one row may be. A host's call is a whole turn away from its message.
_REACH, _HOSTS_REACH = 150, 2_500
_SETTLERS = {"owner": "the owner", "model": "the model's claim", "reconcile": "the tool's own check"}
_FORKS = {"fork": "{}, from here", "twin": "{}, which shares the calls so far"}


class _Window(NamedTuple):
    near: Neighbours
    rows: list[Row]  # those whose places are in the window
    relatives: dict[int, list[Relative]]  # by the place that they follow


class Entries:
    """Each page is read from where it lies, so its cost does not grow with the session."""

    def __init__(self, store: Store, session: Session, relatives: Relatives | None = None) -> None:
        self._store, self._session = store, session
        self._relatives = relatives or Relatives(store, session)
        self._is_logged = "host" in session.labels
        self._reach = _HOSTS_REACH if self._is_logged else _REACH
        self._size = 3 * self._reach
        self._window = lru_cache(3)(self._read)

    def between(self, after: int, until: int, *, backwards: bool = False) -> Iterator[Entry]:
        """The rows whose places are past `after`, up to and including `until`."""
        step = -1 if backwards else 1
        for number in range(after // self._size, (until - 1) // self._size + 1)[::step]:
            window = self._window(number)
            places: dict[int, list[Row]] = {place: [] for place in window.relatives}
            for row in window.rows:
                places.setdefault(row.place, []).append(row)
            for place in sorted((at for at in places if after < at <= until), reverse=backwards):
                found = [self._entry(row, window.near) for row in places[place]]
                found += [_related(each, place) for each in window.relatives.get(place, ())]
                yield from filter(None, found[::step])

    def place_of(self, position: int) -> int:
        """That of the row which tells of this event."""
        row = self._row_of(position)[1]
        return row.place if row else position

    def whole(self, event: Event) -> Entry:
        """A call with all that belongs to it, or any other event on its own."""
        near, row = self._row_of(event.position)
        entry = self._entry(row, near) if row and event.kind != "message" else None
        return entry or self._alone(event)

    def pruning(self, entries: Sequence[Entry], until: int | None = None) -> dict[int, int]:
        """By each call's position, that of the transition which took its result out of the view."""
        left = {entry.position: entry for entry in entries if entry.kind == "call" and entry.ended}
        targets = {position: entry.position for entry in left.values() for position in entry.covers}
        found: dict[int, int] = {}
        for event in self._session.events(after=min(left), until=until, kinds=["transition"]) if left else ():
            part, target = event.data["part"], event.data["target"]
            if part == "history":
                taken = [at for at, entry in left.items() if entry.asked and entry.asked <= target]
            else:
                taken = [targets[target]] if part == "result" and target in targets else []
            found |= {at: event.position for at in taken if left.pop(at, None)}
            if not left:
                break
        return found

    def _row_of(self, position: int) -> tuple[Neighbours, Row | None]:
        near = self._window((position - 1) // self._size).near
        holding = (row for row in near.rows if any(e.position == position for e in (row.event, *row.later)))
        return near, next(holding, None)

    def _read(self, number: int) -> _Window:
        after, margin = number * self._size, self._reach + SECOND_INTENT_REACH
        until = after + self._size
        events = list(self._session.events(after=after - margin, until=until + margin))
        format = format_named(self._session.format)
        near = Neighbours(events, format, self._reach, is_logged=self._is_logged)
        rows = near.in_order()
        relatives: dict[int, list[Relative]] = {}
        for place, relative in self._placed(rows, is_first=number == 0):
            if after < place <= until:
                relatives.setdefault(place, []).append(relative)
        return _Window(near, [row for row in rows if after < row.place <= until], relatives)

    def _placed(self, rows: list[Row], *, is_first: bool) -> Iterator[tuple[int, Relative]]:
        """Only the clock orders the events of two sessions."""
        times = list(accumulate((row.event.at for row in rows), max))
        for child in self._relatives.children:
            earlier = bisect_right(times, child.began)
            yield rows[earlier - 1].place if earlier else int(is_first), child
        places = {row.event.position: row.place for row in rows}
        for fork in self._relatives.forks:
            if fork.relation != "origin" and fork.position:
                yield places.get(fork.position, fork.position), fork

    def _entry(self, row: Row, near: Neighbours) -> Entry | None:
        event = row.event
        if event.kind == "intent":
            entry = self._call(row, near)
        elif event.kind == "answered" and row.ask:
            entry = self._script(event, row.ask, near)
        elif event.kind == "edit_committed" and (intent := near.edits.get(event.data["receipt"])):
            entry = Entry.of(event, "edit", "edited", files=changed_paths(intent), receipt=event.position)
            entry.parts = [messages.Part("text", intent.data["summary"])]
        else:
            entry = self._alone(event)
        if entry.kind == "message" and entry.parts:
            entry.parts = list(_still_to_tell(entry, near))
            if not entry.parts:
                return None
        entry.place, entry.asked = row.place, row.ask.position if row.ask else None
        entry.covers |= {each.position for each in row.later}
        return entry

    def _call(self, row: Row, near: Neighbours) -> Entry:
        data = (row.last("intent") or row.event).data
        entry = Entry.of(row.event, "call", row.event.data["tool"], key=data["ref"], fields=data["arguments"])
        attempt = data.get("attempt", 1)
        if attempt > 1 and row.event.data.get("attempt", 1) == attempt:
            entry.remarks.append(f"attempt {attempt}")
        if outcome := row.outcome:
            entry.status, entry.ended = outcome.data.get("status", "completed"), outcome.position
            entry.seconds = _seconds(row.last("intent") or row.event, outcome)
            self._show_output(entry, outcome.data)
        for event in row.later:
            _add(entry, event, near)
        if entry.status in (None, "unknown") and (call := self._now(data["ref"])):
            entry.status = call.status if attempt in (0, call.attempt) else "interrupted"
            if entry.status in ("completed", "failed", "not_run"):
                entry.remarks.append("ended later")
        return entry

    def _script(self, answer: Event, ask: Ask, near: Neighbours) -> Entry:
        use = near.uses[ask.position][ask.number]
        fields = use.arguments if isinstance(use.arguments, dict) else {"input": use.arguments}
        entry = Entry.of(answer, "script", "script", fields=fields, ended=answer.position)
        entry.at = next((row.event.at for row in near.rows if row.event.position == ask.position), answer.at)
        entry.status = "failed" if answer.data["status"] == "failed" else None
        self._show_output(entry, answer.data)
        return entry

    def _alone(self, event: Event) -> Entry:
        data = event.data
        if event.kind in ("outcome", "answered"):
            entry = self._ending(event, "result", data.get("status", "completed"))
            entry.remarks += [word for word in ("late", "superseded") if data.get(word)]
        elif event.kind == "settled":
            entry = self._ending(event, "settled", "happened" if data["happened"] else "did_not_happen")
            entry.remarks.append(f"settled by {_SETTLERS.get(data['by'], data['by'])}")
        else:
            entry = worded(event)
        for fork in self._relatives.forks if event.kind == "forked" else ():
            if fork.relation == "origin" and fork.position == event.position:
                entry.session, entry.there = fork.name, fork.there
        return entry

    def _ending(self, event: Event, kind: str, status: str) -> Entry:
        call = self._now(event.data["ref"])
        entry = Entry.of(event, kind, call.tool if call else "call", key=event.data["ref"], status=status)
        entry.fields = call.arguments if call else {}
        self._show_output(entry, event.data)
        return entry

    def _show_output(self, entry: Entry, data: dict[str, Any]) -> None:
        output = data["output"]
        entry.parts, entry.exit_code = _parts_of(output), data.get("exit_code")
        entry.handles = [handle for handle in (output.get("handle"), *output.get("parts", ())) if handle]
        entry.chars = sum(len(part.text) for part in entry.parts)
        stubbed = (handle for handle in messages.STUB.findall(output["text"]) if handle in entry.handles)
        if handle := output.get("handle") or next(stubbed, None):  # a gateway makes its stubs itself
            try:
                entry.chars = self._store.artifacts.info(handle).chars
            except CounterfoilError as error:
                entry.remarks.append(f"artifact {error.code.replace('_', ' ')}")

    def _now(self, key: str) -> Call | None:
        return next(iter(self._store.calls(key=key)), None)


def _parts_of(output: dict[str, Any]) -> list[messages.Part]:
    return messages.content_parts(output.get("blocks") or output["text"])


def _seconds(intent: Event, outcome: Event) -> float | None:
    """A call with no owner ran elsewhere, and both its events were recorded afterwards."""
    if "ran_ms" in outcome.data:
        return float(outcome.data["ran_ms"] / 1000)
    return (outcome.at - intent.at).total_seconds() if "owner" in intent.data else None


def _add(entry: Entry, event: Event, near: Neighbours) -> None:
    """What a later event says of a call."""
    data = event.data
    match event.kind:
        case "tree_changed" | "edit_committed":
            entry.files += changed_paths(near.edits.get(data["receipt"], event))
            entry.receipt = event.position
        case "answered" if not messages.is_stand_in(data["output"]["text"]):
            told, entry.ended = _parts_of(data["output"]), event.position
            entry.told = told if messages.as_text(told).strip() != entry.text.strip() else []
            if data["output"].get("code") == "withheld":
                entry.remarks.append("withheld from the model")
        case "decided":
            note = f": {data['note']}" if data.get("note") else ""
            entry.remarks.append(f"{'approved' if data['granted'] else 'denied'} by {data['by']}{note}")
        case "backgrounded":
            entry.remarks.append("went to the background")


def _still_to_tell(message: Entry, near: Neighbours) -> Iterator[messages.Part]:
    """Neither the calls that have rows of their own, nor a thought that is a signature alone."""
    uses, number = near.uses.get(message.position, []), 0
    for part in message.parts:
        # The provider's own tools are among the parts, and not among the uses.
        if part.kind == "call" and number < len(uses) and uses[number].tool.endswith(part.name):
            number += 1
            if Ask(message.position, number - 1) in near.made:
                continue
        if part.text or part.kind != "thinking":
            yield part


def _related(relative: Relative, place: int) -> Entry:
    is_child = relative.relation == "child"
    return Entry(
        position=place,
        place=place,
        at=relative.began,
        kind="child" if is_child else "fork",
        title="sub-agent" if is_child else "fork",
        remarks=[relative.title if is_child else _FORKS[relative.relation].format(relative.name)],
        session=relative.name,
        there=relative.there,
    )
