"""The model's last reply and its calls: all of a session that is needed to add a log's next lines to it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from counterfoil.context.events import Billed, Said, Transition
from counterfoil.db import Transaction
from counterfoil.formats.base import Format, ToolUse, blocks_of, has_role
from counterfoil.ledger import records
from counterfoil.ledger.events import Answered, AskRef, Intent, Outcome, Output, StoredEvent
from counterfoil.ledger.records import Record
from counterfoil.transcripts.readers.entries import Status

_KINDS = tuple(event.kind for event in (Said, Billed, Transition, Intent, Outcome, Answered))


def backwards(tx: Transaction, session_id: int, before: int, kinds: Sequence[str]) -> Iterator[Record]:
    sql = f"""SELECT position FROM events WHERE session = ? AND position < ?
        AND kind IN ({", ".join("?" * len(kinds))}) ORDER BY position DESC LIMIT 1"""
    while row := tx.one(sql, session_id, before, *kinds):
        yield records.at(tx, session_id, before := row[0])


@dataclass(slots=True)
class Ask:
    at: AskRef
    use: ToolUse
    ref: str | None = None  # of the call that was made from the log for it
    is_taken_over: bool = False  # by a hook, which then records how it ends
    noted: Status | None = None  # how the host says that it ended, before the model is told
    status: str | None = None
    output: Output | None = None  # what the model was told


class OpenRound:
    def __init__(self, format: Format) -> None:
        self._format = format
        self.start = 0  # the position of the reply
        self.said_ms = 0  # when its last message began
        self.asks: list[Ask] = []
        self.id: str | None = None
        self.blocks: list[Any] = []  # of the reply's last message
        self.takes_items = False  # whether the model's next item is still of this reply
        self._message_at = self._message_asks = 0

    @classmethod
    def read(cls, tx: Transaction, session_id: int, head: int, format: Format) -> "OpenRound":
        """It costs as much as that round, however long the session is."""
        round, start = cls(format), head + 1
        for record in backwards(tx, session_id, start, [Said.kind]):
            start, said = record.position, cast(Said, record.event)
            if said.by_model and not said.continues:
                break
        for position, at_ms, event in records.read(tx, session_id, start - 1, head, _KINDS):
            round.apply(position, at_ms, event)
        return round

    def apply(self, position: int, at_ms: int, event: StoredEvent) -> None:
        if isinstance(event, Said):
            self._say(position, at_ms, event)
        elif isinstance(event, Intent | Outcome | Answered):
            for ask in self.asks:
                self._follow(ask, event)
        elif isinstance(event, Billed):
            self.takes_items = False
        elif isinstance(event, Transition) and event.part == "history":
            self.id, self.takes_items = None, False

    def _say(self, position: int, at_ms: int, said: Said) -> None:
        if not said.by_model:
            self.takes_items = self.takes_items and not has_role(said.message) and self._is_waiting()
            return
        if not said.continues:
            self.start, self.asks, self.id = position, [], said.reply
        if not said.joined:
            self.blocks, self.said_ms, self._message_at, self._message_asks = [], at_ms, position, 0
        self.blocks += blocks_of(said.message)
        self.takes_items = said.usage is None
        for use in self._format.tool_uses(said.message):
            self.asks.append(Ask((self._message_at, self._message_asks), use))
            self._message_asks += 1

    def _follow(self, ask: Ask, event: Intent | Outcome | Answered) -> None:
        if isinstance(event, Intent):
            if ask.at == event.ask:
                ask.ref = event.ref
            elif ask.ref == event.ref:
                ask.is_taken_over = True
        elif isinstance(event, Answered):
            if ask.at == event.ask:
                self._tell(ask, event.status, event.output)
        elif ask.ref == event.ref and not ask.is_taken_over:
            if event.late:
                ask.noted = event.status
            elif event.status != "unknown":  # which is followed by its answer
                self._tell(ask, event.status, event.output)

    def _tell(self, ask: Ask, status: str, output: Output) -> None:
        ask.status, ask.output = status, output
        self.takes_items = self.takes_items and self._is_waiting()

    def _is_waiting(self) -> bool:
        return any(ask.output is None for ask in self.asks)

    def ask_under(self, id: str) -> Ask | None:
        """The first that has no answer, or else the last."""
        found = None
        for ask in self.asks:
            if ask.use.id == id:
                found = ask
                if ask.output is None:
                    break
        return found
