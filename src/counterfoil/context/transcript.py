"""A session's messages: adding them, and viewing them."""

from collections.abc import Sequence
from typing import Any

import msgspec

from counterfoil.context.adding import Adder
from counterfoil.context.formats import Format, Message
from counterfoil.context.runner import Runner
from counterfoil.context.timeline import Timeline
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger


class Transcript:
    def __init__(self, ledger: Ledger, journal: Journal, format: Format, runner: Runner) -> None:
        self._journal, self._rounds = journal, runner.rounds
        self._adder = Adder(ledger, journal, format, runner.rounds, runner.request)
        self._viewed_at = 0

    def add(self, messages: Sequence[Any], key: str | None, after: int | None) -> bool:
        return self._adder.add(messages, key, after, self._viewed_at)

    def view(self, commit: bool) -> list[Message]:
        while True:
            with self._journal.folded(Timeline) as timeline:
                if not commit or all(ask.output for ask in timeline.round):
                    if commit:
                        self._viewed_at = timeline.position
                    # A deep copy in C, which shares the strings.
                    copy: list[Message] = msgspec.to_builtins(timeline.messages())
                    return copy
            with self._journal.write() as writer:
                self._rounds.answer_all(writer)

    @property
    def done(self) -> bool:
        with self._journal.folded(Timeline) as timeline:
            return timeline.done
