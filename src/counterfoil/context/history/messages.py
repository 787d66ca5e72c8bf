"""Every message that a session was given, beside what the model saw of it."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, filterfalse, takewhile, zip_longest
from operator import attrgetter
from typing import Any

import msgspec

from counterfoil.artifacts.catalog import Catalog
from counterfoil.calls.outputs import value_of
from counterfoil.context.fold.rounds import Ask, Replacement, Round, ShownMessage
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.history.lazy import Lazy
from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Message
from counterfoil.values import Content, to_text

_is_joined, _is_left_out = attrgetter("joined"), attrgetter("is_left_out")


@dataclass(frozen=True, kw_only=True)
class HistoryEntry:
    """A message of the full history, and what stands for it in the view.

    `shown` is None if the view leaves it out, and `message` is None for a summary. `reason` says why the
    two differ, `replaced_at` is the position of that transition, and `handles` hold what was taken out.
    """

    position: int
    message: dict[str, Any] | None
    shown: dict[str, Any] | None
    reason: str | None = None
    replaced_at: int | None = None
    handles: tuple[str, ...] = ()


class History(Lazy[HistoryEntry]):
    """The entries as they stood at a position. Only those that are asked for are made.

    Make it while the fold is held still. It stays true afterwards, since a closed round gains only later
    changes. With a `catalog`, results that were stored on arrival are read back whole.
    """

    def __init__(self, timeline: Timeline, at: int, catalog: Catalog | None) -> None:
        self._format, self._at, self._catalog = timeline.format, at, catalog
        self._instructions, self._system_prompt = timeline.instructions(), timeline.system_prompt()
        self._rounds = timeline.rounds
        self._count = timeline.number_at(at) + 1
        self._summaries = [change for change in timeline.summaries if change.position <= at]
        self._cuts = [timeline.number_at(change.transition.target) for change in self._summaries]
        self._last = self._entries(self._rounds[self._count - 1])
        counts = timeline.counts[: self._count - 1]
        for number, summary in zip(self._cuts, self._summaries, strict=True):
            if number < len(counts) and summary.shown:
                counts[number] += 1
        self._starts = list(accumulate([*counts, len(self._last)], initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[HistoryEntry]:
        return (entry for number in range(self._count) for entry in self._of_round(number))

    def _item(self, index: int) -> HistoryEntry:
        number = bisect_right(self._starts, index) - 1
        return self._of_round(number)[index - self._starts[number]]

    def _of_round(self, number: int) -> list[HistoryEntry]:
        return self._last if number == self._count - 1 else self._entries(self._rounds[number])

    def _entries(self, round: Round) -> list[HistoryEntry]:
        said, asides = ([line for line in lines if line.position <= self._at] for lines in round.lines())
        asks = [ask for ask in round.asks if ask.output and ask.position <= self._at]
        sendable = round.sendable(self._format)
        entries = [self._of_line(round, line, is_sent=line in sendable) for line in said]
        if asks:
            together = [] if round.waits else list(takewhile(_is_joined, filterfalse(_is_left_out, asides)))
            asides = [line for line in asides if line not in together]
            entries += self._of_answers(round, asks, together)
        entries += [self._of_aside(round, line) for line in asides if not line.is_empty]
        for number, cut in enumerate(self._cuts):
            if cut == round.number and self._summaries[number].shown:
                self._insert_summary(entries, number, round)
        return entries

    def _insert_summary(self, entries: list[HistoryEntry], number: int, round: Round) -> None:
        position, transition, summary = self._summaries[number]
        later = self._summaries[number + 1 :]
        entry = _entry(position, None, None if later else summary, (later or [self._summaries[number]])[:1])
        held = [line.position for line in round.asides if round.waits]
        before = [
            each
            for each in entries
            if each.message is None or (each.position < transition.until and each.position not in held)
        ]
        entries.insert(len(before), entry)

    def _of_aside(self, round: Round, line: ShownMessage) -> HistoryEntry:
        kept = self._instructions if self._summaries and self._summaries[-1].shown else self._system_prompt
        if self._summaries and line in kept:
            return self._as_shown(line, is_sent=True)
        if not round.waits:
            return self._of_line(round, line, is_sent=not line.is_left_out)
        if summary := self._summary_of(round, math.inf):
            return _entry(line.position, line.message, None, [summary])
        return self._as_shown(line, is_sent=round.number in self._cuts and not line.is_left_out)

    def _of_line(self, round: Round, line: ShownMessage, *, is_sent: bool) -> HistoryEntry:
        if summary := self._summary_of(round, line.position):
            return _entry(line.position, line.message, None, [summary])
        return self._as_shown(line, is_sent=is_sent)

    def _as_shown(self, line: ShownMessage, *, is_sent: bool) -> HistoryEntry:
        changes = self._so_far(line.changes)
        shown = changes[-1].shown if changes else line.first_shown
        return _entry(line.position, line.message, shown if is_sent else None, changes)

    def _of_answers(self, round: Round, asks: list[Ask], together: list[ShownMessage]) -> list[HistoryEntry]:
        def now(piece: Ask | ShownMessage) -> Any:
            changes = self._so_far(piece.changes)
            return changes[-1].shown if changes else piece.first_shown

        messages = self._format.answers([ask.answer(whole_result(self._catalog, ask)) for ask in asks])
        shown = self._format.answers([ask.acceptable_answer(now(ask), self._format) for ask in asks])
        for line in together:
            messages[0] = self._format.join_results(messages[0], line.message)
            shown[0] = self._format.join_results(shown[0], now(line))
        groups = [asks] if self._format.groups_results else [[ask] for ask in asks]
        summary = self._summary_of(round, 0)
        entries = []
        for index, (message, visible) in enumerate(zip_longest(messages, shown)):
            group = groups[min(index, len(groups) - 1)]
            pieces: list[Ask | ShownMessage] = [*group, *together]
            changes = [summary] if summary else [c for piece in pieces for c in self._so_far(piece.changes)]
            stored = [ask.output.handle for ask in group if ask.output and ask.output.handle]
            entries.append(_entry(group[0].position, message, None if summary else visible, changes, stored))
        return entries

    def _so_far(self, changes: Sequence[Replacement]) -> list[Replacement]:
        return [change for change in changes if change.position <= self._at]

    def _summary_of(self, round: Round, position: float) -> Replacement | None:
        """The first summary that stood for what this round has at this position."""
        for number in range(bisect_right(self._cuts, round.number - 1), len(self._cuts)):
            summary = self._summaries[number]
            if self._cuts[number] > round.number or position < summary.transition.until or not summary.shown:
                return summary
        return None


def whole_result(catalog: Catalog | None, ask: Ask) -> Content:
    """As it was before it was stored on arrival, if there is a `catalog` and it still holds it."""
    output, content = ask.output, ask.first_shown
    if catalog is None or output is None or output.handle is None:
        return content
    try:
        if isinstance(content, list) and _is_blocks(value := value_of(catalog, output)):
            return list(value)
        text = to_text(catalog.open(output.handle)[1].read())
    except CounterfoilError as error:
        if error.code != "deleted":
            raise
        return content
    if isinstance(content, str):
        return text
    return [block | {"text": text} if output.handle in _text(block) else block for block in content]


def _is_blocks(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(block, dict) and "type" in block for block in value)


def _text(block: Any) -> str:
    return str(block.get("text")) if isinstance(block, dict) else ""


def _entry(
    position: int,
    message: Message | None,
    shown: Message | None,
    changes: Sequence[Replacement],
    stored_on_arrival: Sequence[str] = (),
) -> HistoryEntry:
    last = max(changes, key=attrgetter("position"), default=None)
    handles = [*stored_on_arrival, *(handle for change in changes for handle in change.transition.stored)]
    return HistoryEntry(
        position=position,
        message=msgspec.to_builtins(message, builtin_types=(bytes,)),
        shown=msgspec.to_builtins(shown),
        reason=last.transition.reason if last else "large" if handles else None,
        replaced_at=last.position if last else None,
        handles=tuple(dict.fromkeys(handles)),
    )
