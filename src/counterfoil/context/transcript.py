"""A session's messages: adding them, and viewing them."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from counterfoil.context.adding import Adder
from counterfoil.context.formats.base import Format, Message
from counterfoil.context.history import History
from counterfoil.context.runner import Runner
from counterfoil.context.steps import Step, steps
from counterfoil.context.timeline import Timeline
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger


class Transcript:
    def __init__(self, ledger: Ledger, journal: Journal, format: Format, runner: Runner) -> None:
        self._ledger, self._journal, self._runner = ledger, journal, runner
        self.adder = Adder(ledger, journal, format, runner.rounds, runner.request)
        self._viewed_at = 0

    def add(
        self,
        messages: Sequence[Any],
        key: str | None,
        after: int | None,
        note: Mapping[str, Any] | None = None,
    ) -> bool:
        return self.adder.add(messages, key, after, note, self._viewed_at)

    def view(self, commit: bool, at: int | None = None) -> list[Message]:
        if at is not None:
            return _copy(self._folded_until(at).messages())
        while True:
            with self._journal.folded(Timeline) as timeline:
                if not commit or all(ask.output for ask in timeline.round):
                    if commit:
                        self._viewed_at = timeline.position
                    return _copy(timeline.messages())
            with self._journal.write() as writer:
                self._runner.rounds.answer_all(writer)

    def _folded_until(self, at: int) -> Timeline:
        timeline = Timeline()
        with self._ledger.db.read() as tx:
            _check_position(at, self._journal.head(tx))
        for record in self._journal.records(until=max(at, 1), kinds=Timeline.kinds):
            timeline.apply(record)
        return timeline

    def history(self, at: int | None, whole: bool) -> History:
        with self._journal.folded(Timeline) as timeline:
            at = timeline.position if at is None else _check_position(at, timeline.position)
            return History(timeline, at, self._ledger.catalog if whole else None)

    def steps(self) -> list[Step]:
        with self._journal.folded(Timeline) as timeline:
            return steps(timeline.meter, self._runner.policy)

    @property
    def done(self) -> bool:
        with self._journal.folded(Timeline) as timeline:
            return timeline.done


def _copy(messages: list[Message]) -> list[Message]:
    copy: list[Message] = msgspec.to_builtins(messages)  # a deep copy in C, which shares the strings
    return copy


def _check_position(at: int, head: int) -> int:
    if isinstance(at, bool) or not isinstance(at, int) or not 0 <= at <= head:
        raise CounterfoilError("out_of_range", f"The session has positions 0 to {head}, and not {at!r}.")
    return at
