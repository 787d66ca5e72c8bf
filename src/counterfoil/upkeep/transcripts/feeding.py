"""Adding a log's turns to a session."""

from counterfoil.context.formats import format_named
from counterfoil.context.policy import Policy
from counterfoil.context.runner import Runner
from counterfoil.context.timeline import Timeline
from counterfoil.context.transcript import Transcript
from counterfoil.ledger import wording
from counterfoil.ledger.events import Outcome, Output
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.upkeep.transcripts.log import Item
from counterfoil.upkeep.transcripts.omissions import Omissions
from counterfoil.upkeep.transcripts.pairing import Turn, reason_for

_BATCH = 100


class Feeder:
    """Holds messages back until it has a batch, or until `flush`."""

    def __init__(
        self, ledger: Ledger, journal: Journal, format: str, policy: Policy, omissions: Omissions
    ) -> None:
        runner = Runner(ledger, journal, policy)
        self.transcript = Transcript(ledger, journal, format_named(format), runner)
        self.unknown_calls = 0
        self._journal, self._rounds, self._omissions = journal, runner.rounds, omissions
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
            for index, error in self.transcript.adder.add_what_is_sound(dated):
                self._omissions.note(items[index].line, reason_for(error))

    def _record_unknown(self, at_ms: int | None) -> None:
        """A call with no result may well have run. Left pending, it would be run again."""
        with self._journal.write(synced=False) as writer:
            writer.now_ms = min(at_ms or writer.now_ms, writer.now_ms)
            timeline = writer.folded(Timeline)
            for ask in [ask for ask in timeline.round if ask.output is None]:
                intent = self._rounds.request(ask).intent(self._rounds.asked(timeline, ask), None)
                text = wording.unknown(intent.ref, intent.tool, "the imported log holds no result for it")
                writer.append(intent)
                writer.append(Outcome(ref=intent.ref, status="unknown", output=Output(text=text)))
                self._rounds.answer(writer, ask)
                self.unknown_calls += 1
