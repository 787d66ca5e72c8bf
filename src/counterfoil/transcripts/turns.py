"""A log's messages, sorted into turns in which every result follows its call, and added to a session."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from counterfoil.calls import wording
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.policy import Policy
from counterfoil.context.run_calls import SessionCalls
from counterfoil.context.view import Messages
from counterfoil.errors import CounterfoilError
from counterfoil.formats import format_named
from counterfoil.formats.base import Format, ToolResult, Utterance
from counterfoil.ledger.events import Outcome, Output
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.transcripts.log import HALF_A_CALL, NO_CALL, SECOND_RESULT, Item, Omissions, reason_for

_BATCH = 100


@dataclass(eq=False)
class Turn:
    """A reply of the model's, and all up to its next. The first turn has no reply."""

    reply: list[Item] = field(default_factory=list)
    after: list[Item] = field(default_factory=list)
    owed: Counter[str] = field(default_factory=Counter)  # the ids of calls that have no result

    @property
    def items(self) -> list[Item]:
        return self.reply + self.after


def in_turns(items: Sequence[Item], format: Format, max_depth: int, omissions: Omissions) -> list[Turn]:
    turns = [Turn()]
    asked_in: dict[str, Turn] = {}
    for item in items:
        try:
            parts = format.parts(item.message, max_depth)
            replies = [part for part in parts if isinstance(part, Utterance) and part.by_model]
            uses = [use for part in replies for use in format.tool_uses(part.message)]
        except CounterfoilError as error:
            omissions.note(item.line, reason_for(error))
            continue
        if not replies:
            ids = [part.id for part in parts if isinstance(part, ToolResult)]
            _place(item, [_home_of(id, item.line, asked_in, omissions) for id in ids], turns[-1], format)
            continue
        if replies[0].continues is False or turns[-1].after or not turns[-1].reply:
            turns.append(Turn())
        turns[-1].reply.append(item)
        for use in uses:
            turns[-1].owed[use.id] += 1
            asked_in[use.id] = turns[-1]
    for turn in turns:
        _drop_unpaired(turn, format, omissions)
    return turns


def _drop_unpaired(turn: Turn, format: Format, omissions: Omissions) -> None:
    """Items of the Responses API's own tools are not calls to a session, but they too must come in pairs."""
    present = {format.provider_call(item.message) for item in turn.items}
    for items in (turn.reply, turn.after):
        lone = [
            each
            for each in items
            if (call := format.provider_call(each.message)) and call.other not in present
        ]
        for item in lone:
            omissions.note(item.line, HALF_A_CALL)
            items.remove(item)


def _place(item: Item, homes: list[Turn | None], now: Turn, format: Format) -> None:
    """Each of its results goes to the turn that asked for it, if one did."""
    if all(home is now for home in homes):
        now.after.append(item)
        return
    for home, message in format.split_results(item.message, homes, now).items():
        if home:
            home.after.append(item._replace(message=message))


def _home_of(id: str, line: int, asked_in: dict[str, Turn], omissions: Omissions) -> Turn | None:
    turn = asked_in.get(id)
    if turn is None or not turn.owed[id]:
        omissions.note(line, SECOND_RESULT if turn else NO_CALL)
        return None
    turn.owed[id] -= 1
    return turn


class Feeder:
    """Holds messages back until it has a batch, or until `flush`."""

    def __init__(
        self, ledger: Ledger, journal: Journal, format: str, policy: Policy, omissions: Omissions
    ) -> None:
        calls = SessionCalls(ledger, journal, policy)
        self.messages = Messages(ledger, journal, format_named(format), calls)
        self._journal, self._asked, self._omissions = journal, calls.asked, omissions
        self._held: list[Item] = []

    def feed(self, turn: Turn) -> None:
        for item in turn.items:
            self._held.append(item)
            if len(self._held) >= _BATCH:
                self.flush()
        if turn.owed.total():
            self.flush()
            self._record_unknown(turn.reply[-1].at_ms)

    def flush(self) -> None:
        items, self._held = self._held, []
        if items:
            with self._journal.db.read() as tx:
                now_ms = tx.now_ms()
            dated = [(item.message, item.at_ms and min(item.at_ms, now_ms)) for item in items]
            for index, error in self.messages.adder.add_what_is_sound(dated):
                self._omissions.note(items[index].line, reason_for(error))

    def _record_unknown(self, at_ms: int | None) -> None:
        """A call with no result may well have run. Left pending, it would be run again."""
        with self._journal.write(synced=False) as writer:
            writer.now_ms = min(at_ms or writer.now_ms, writer.now_ms)
            timeline = writer.folded(Timeline)
            for ask in [ask for ask in timeline.round if ask.output is None]:
                intent = self._asked.request(ask).intent(self._asked.asked(timeline, ask), None)
                text = wording.unknown(intent.ref, intent.tool, "the imported log holds no result for it")
                writer.append(intent)
                writer.append(Outcome(ref=intent.ref, status="unknown", output=Output(text=text)))
                self._asked.answer(writer, ask)
