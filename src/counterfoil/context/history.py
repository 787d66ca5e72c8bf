"""Every message that a session was given, beside what the model saw of it."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from operator import attrgetter
from typing import Any

import msgspec

from counterfoil.artifacts.catalog import Catalog
from counterfoil.context.formats.base import Message
from counterfoil.context.lazy import Lazy
from counterfoil.context.pieces import Ask, Change, Line, Round, join
from counterfoil.context.timeline import Timeline
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.outputs import Content, value_of
from counterfoil.values import to_text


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
        self._instructions = timeline.instructions()
        self._rounds = timeline.rounds
        self._count = timeline.number_at(at) + 1
        self._summaries = [change for change in timeline.summaries if change.position <= at]
        self._cuts = [timeline.number_at(change.transition.target) for change in self._summaries]
        self._last = self._entries(self._rounds[self._count - 1])
        counts = timeline.counts[: self._count - 1]
        for number in self._cuts:
            if number < len(counts):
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
            together = []
            while asides and asides[0].joined:
                together.append(asides.pop(0))
            entries += self._of_answers(round, asks, together)
        entries += [self._of_line(round, line, is_sent=True) for line in asides if not line.is_empty]
        for number, cut in enumerate(self._cuts):
            if cut == round.number:
                self._insert_summary(entries, number)
        return entries

    def _insert_summary(self, entries: list[HistoryEntry], number: int) -> None:
        position, transition, summary = self._summaries[number]
        later = self._summaries[number + 1 :]
        entry = _entry(position, None, None if later else summary, (later or [self._summaries[number]])[:1])
        before = [each for each in entries if each.message is None or each.position < transition.until]
        entries.insert(len(before), entry)

    def _of_line(self, round: Round, line: Line, *, is_sent: bool) -> HistoryEntry:
        if line not in self._instructions and (summary := self._summary_of(round, line.position)):
            return _entry(line.position, line.message, None, [summary])
        changes = self._so_far(line.changes)
        shown = changes[-1].shown if changes else line.first_shown
        return _entry(line.position, line.message, shown if is_sent else None, changes)

    def _of_answers(self, round: Round, asks: list[Ask], together: list[Line]) -> list[HistoryEntry]:
        def now(piece: Ask | Line) -> Any:
            changes = self._so_far(piece.changes)
            return changes[-1].shown if changes else piece.first_shown

        messages = self._format.answers([ask.answer(self._whole(ask)) for ask in asks])
        shown = self._format.answers([ask.answer(now(ask)) for ask in asks])
        for line in together:
            messages[0], shown[0] = join(messages[0], line.message), join(shown[0], now(line))
        groups = [asks] if self._format.groups_results else [[ask] for ask in asks]
        summary = self._summary_of(round, 0)
        entries = []
        for index, (message, visible) in enumerate(zip_longest(messages, shown)):
            group = groups[min(index, len(groups) - 1)]
            pieces: list[Ask | Line] = [*group, *together]
            changes = [summary] if summary else [c for piece in pieces for c in self._so_far(piece.changes)]
            stored = [ask.output.handle for ask in group if ask.output and ask.output.handle]
            entries.append(_entry(group[0].position, message, None if summary else visible, changes, stored))
        return entries

    def _so_far(self, changes: Sequence[Change]) -> list[Change]:
        return [change for change in changes if change.position <= self._at]

    def _summary_of(self, round: Round, position: int) -> Change | None:
        """The first summary that stood for what this round has at this position."""
        for number in range(bisect_right(self._cuts, round.number - 1), len(self._cuts)):
            if self._cuts[number] > round.number or position < self._summaries[number].transition.until:
                return self._summaries[number]
        return None

    def _whole(self, ask: Ask) -> Content:
        output, content = ask.output, ask.first_shown
        if self._catalog is None or output is None or output.handle is None:
            return content
        try:
            if isinstance(content, list) and _is_blocks(value := value_of(self._catalog, output)):
                return list(value)
            text = to_text(self._catalog.open(output.handle)[1].read())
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
    changes: Sequence[Change],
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
