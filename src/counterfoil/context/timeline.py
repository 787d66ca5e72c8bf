"""The fold that makes the view. It reads events alone: no clock, tokenizer or setting."""

from bisect import bisect_right
from itertools import chain
from operator import attrgetter
from typing import Any

from counterfoil.context.effects import Effects
from counterfoil.context.events import Keyed, Said, Transition
from counterfoil.context.formats import FORMATS
from counterfoil.context.formats.base import Format, Message, Path
from counterfoil.context.meter import Meter
from counterfoil.context.pieces import Ask, Change, Line, Round
from counterfoil.context.sizes import size_of
from counterfoil.ledger.events import Answered, Intent, Notice, Opened, Outcome, Output, Referred, Settled
from counterfoil.ledger.journal import Fold
from counterfoil.ledger.records import Record

_FOLDED = (Opened, Said, Keyed, Transition, Intent, Referred, Outcome, Settled, Answered, Notice)


class Timeline(Fold):
    """Only the last round is open to results and messages. The others change by transitions alone."""

    kinds = frozenset(event.kind for event in _FOLDED)

    def __init__(self) -> None:
        self.format: Format
        self.keys: set[bytes] = set()
        self.open = Round(0, 0)
        self.rounds = [self.open]
        self.first = 0  # the view starts with `head`, and goes on with this round
        self.head: list[Message] = []
        self.summaries: list[Change] = []
        self.latest: dict[str, list[Ask]] = {}  # by id: the asks of the latest reply that used it
        self.counts: list[int] = []  # how many messages each closed round was given
        self.rewrites: list[tuple[int, int]] = []  # each transition's position, and its round's number
        self.meter = Meter()
        self.signed: list[Line] = []  # the replies in the view that hold signed thinking
        self.effects = Effects()
        self.changed_at = self.last_ms = 0
        self.done = False
        self._rendered: list[list[Message]] = []  # each closed round, as it is shown now
        self._closed: list[Message] | None = []  # the view up to the open round, until a transition

    @property
    def round(self) -> list[Ask]:
        return self.open.asks

    @property
    def asides(self) -> list[Line]:
        return self.open.asides

    @property
    def is_mid_turn(self) -> bool:
        """Whether the model has called tools, and is still to have its last word on them."""
        return bool(self.round) and not self.open.kept_from

    def messages(self) -> list[Message]:
        """The view, sharing its dicts with the fold."""
        if self._closed is None:
            self._closed = self.messages_before(self.open.number)
        return self._closed + self.open.render(self.format)

    def messages_before(self, number: int) -> list[Message]:
        return [*self.head, *chain.from_iterable(self._rendered[self.first : number])]

    def round_at(self, position: int) -> Round:
        return self.rounds[self.number_at(position)]

    def number_at(self, position: int) -> int:
        return bisect_right(self.meter.sent, position, key=attrgetter("position"))

    def instructions(self) -> list[Line]:
        """The system messages from before the first reply, which no summary replaces."""
        return [line for line in self.rounds[0].asides if line.message.get("role") in ("system", "developer")]

    def apply(self, record: Record) -> None:
        position, self.last_ms, event = record
        if isinstance(event, (Said, Notice, Transition)):
            self.changed_at = position
        match event:
            case Said():
                self._say(position, event)
            case Intent() | Referred():
                if event.ask:
                    self._bind(position, event)
            case Outcome(superseded=False) if event.status != "unknown":
                self._end(position, event.ref, event.status, event.output)
            case Settled(happened=True):
                self._end(position, event.ref, "completed", event.output)
            case Answered():
                self._answer(position, event)
            case Transition():
                (self._summarize if event.part == "history" else self._replace)(position, event)
            case Notice():
                notice = self.format.notice(event.text)
                self._put_aside(Line(position, notice, notice, is_notice=True, delivers=event.delivers))
            case Keyed():
                self.keys.add(event.digest)
            case Opened():
                self.format = FORMATS[event.format]

    def _put_aside(self, line: Line) -> None:
        self.open.asides.append(line)
        self.done = False

    def _say(self, position: int, said: Said) -> None:
        line = Line(position, said.message, said.shown or said.message, joined=said.joined)
        if not said.by_model:
            self._put_aside(line)
            return
        if not said.continues:
            self._open_round(position, said.saw)
        if said.usage:
            self.meter.report(said.usage)
        self.open.said.append(line)
        if self.format.signed(line.shown):
            self.signed.append(line)
        for index, wish in enumerate(self.format.wishes(said.message)):
            self.round.append(Ask((position, index), wish))
            self.latest[wish.id] = [twin for twin in self.round if twin.wish.id == wish.id]
        is_waiting = self.round or self.asides or self.open.left_to_caller(self.format)
        self.done = not is_waiting and self.format.may_end_turn(line.shown)

    def _open_round(self, position: int, saw: int) -> None:
        # A notice that came while the model was replying was not in its request, so it follows the reply.
        unseen = [line for line in self.asides if line.is_notice and 0 < saw < line.position]
        if unseen:
            self.open.asides = [line for line in self.asides if line not in unseen]
        rendered = self.open.render(self.format)
        self._rendered.append(rendered)
        whole = self.open.untouched().render(self.format) if self.open.is_touched else rendered
        self.counts.append(len(whole) + len(self.open.said) - len(self.open.sendable(self.format)))
        if self._closed is not None:
            self._closed += rendered
        size = size_of(rendered, self.format)
        self.meter.request(
            position, self.last_ms, size, size if whole is rendered else size_of(whole, self.format)
        )
        self.open = Round(len(self.rounds), position, asides=unseen)
        self.rounds.append(self.open)

    def _bind(self, position: int, event: Intent | Referred) -> None:
        for ask in self.latest.get(event.id or "", ()):
            if ask.at != event.ask:
                continue
            ask.request = event.request
            if isinstance(event, Referred) and event.held:
                ask.held_for = event.ref
                continue
            ask.ref, ask.held_for = event.ref, None
            ask.needs_delivery = not isinstance(event, Intent) or event.effect == "write"
            ask.has_effect = not isinstance(event, Intent) or event.effect != "read"
            if isinstance(event, Intent) and not ask.is_final and ask in self.round:
                ask.status = ask.output = None  # it is being run again
                self.changed_at = position

    def _end(self, position: int, ref: str, status: str, output: Output) -> None:
        for ask in self.round:
            if ask.ref == ref and not ask.is_final:
                ask.status, ask.output, ask.position, ask.changes = status, output, position, ()

    def _answer(self, position: int, event: Answered) -> None:
        for ask in self.round:
            if ask.at == event.ask:
                ask.status, ask.output, ask.position, ask.changes = event.status, event.output, position, ()
                ask.is_final = event.status == "unknown" or event.output.code == "not_run"

    def _replace(self, position: int, event: Transition) -> None:
        round = self.round_at(event.target)
        for ask in round.asks:
            if ask.position == event.target:
                ask.changes += (Change(position, event, event.value),)
        for line in round.said + round.asides:
            if line.position == event.target:
                line.changes += (Change(position, event, _patched(line.shown, event.path, event.value)),)
                if event.part == "thinking" and not self.format.signed(line.shown):
                    self.signed.remove(line)
        self._render_again(round, position)

    def _summarize(self, position: int, event: Transition) -> None:
        round, summary = self.round_at(event.target), self.format.notice(event.value)
        self.summaries.append(Change(position, event, summary))
        self.head = [*(line.shown for line in self.instructions()), summary]
        self.effects = self.effects.including(self.rounds[self.first : round.number + 1])
        self.signed = [line for line in self.signed if line.position >= event.until]
        round.kept_from, self.first = event.until, round.number
        self._render_again(round, position)
        self.meter.restart(size_of(self.head, self.format), self.first)

    def _render_again(self, round: Round, position: int) -> None:
        self.rewrites.append((position, round.number))
        self._closed, round.is_touched, round.candidates = None, True, {}
        if round is not self.open:
            self._rendered[round.number] = round.render(self.format)
            self.meter.rewrite(round.number, size_of(self._rendered[round.number], self.format))


def _patched(whole: Any, path: Path, value: Any) -> Any:
    """A copy that shares all that is off the path."""
    step, *rest = path
    if isinstance(whole, dict) and step not in whole:
        return whole  # a scrub has renamed the field
    copy = whole.copy()
    if rest or value is not None:
        copy[step] = _patched(whole[step], rest, value) if rest else value
    else:
        del copy[step]
    return copy
