"""The fold that makes the view. It reads events alone: no clock, tokenizer or setting."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain, takewhile
from operator import attrgetter
from typing import Any

from counterfoil.calls.events import FollowedUp, Postponed
from counterfoil.context.events import Billed, Keyed, Said, Transition
from counterfoil.context.fold.meter import size_of
from counterfoil.context.fold.rounds import ORDINARY, Ask, Replacement, Round, ShownMessage
from counterfoil.context.fold.state import State
from counterfoil.formats import FORMATS
from counterfoil.formats.base import NO_CONTENT, Format, Message, Path, blocks_of, needs_lax_provider
from counterfoil.ledger.events import (
    Answered,
    Intent,
    Notice,
    Opened,
    Outcome,
    Output,
    Referred,
    Settled,
    StoredEvent,
)
from counterfoil.ledger.journal import Read
from counterfoil.ledger.records import Record

_FOLDED = (Opened, Said, Billed, Keyed, Transition, Intent, Referred, Outcome, Settled, Answered, Notice)
_PAGE = 16
_ABANDONED = Output(text="Not run: the provider took this call back.", code="not_run")  # no view shows it


class Timeline(State):
    """Only the last round is open to results and messages. The others change by transitions alone."""

    kinds = frozenset(event.kind for event in (*_FOLDED, Postponed, FollowedUp))

    @property
    def round(self) -> list[Ask]:
        return self.open.asks

    @property
    def asides(self) -> list[ShownMessage]:
        return self.open.asides

    @property
    def size(self) -> int:
        """Of the view, as the meter counts."""
        return self.meter.total + self.open.size(self.format)

    @property
    def is_mid_turn(self) -> bool:
        """Whether the model has called tools, and is still to have its last word on them."""
        return bool(self.round) and not self.open.kept_from

    def messages(self) -> list[Message]:
        """The view, sharing its dicts with the fold."""
        if self._closed is None:
            self._closed = self.messages_before(self.open.number)
        return self.in_order(self._closed + self.open.render(self.format))

    def in_order(self, messages: list[Message]) -> list[Message]:
        return self.format.in_order(messages) if self.reorders else messages

    def messages_before(self, number: int) -> list[Message]:
        return [*self.head, *chain.from_iterable(self._rendered[self.first : number])]

    def round_at(self, position: int) -> Round:
        if position < self.held_from:
            self.complete()
        return self.rounds[self.number_at(position)]

    def number_at(self, position: int) -> int:
        return bisect_right(self.meter.sent, position, key=attrgetter("position"))

    def instructions(self) -> list[ShownMessage]:
        """The system messages from before the first reply, which only the provider's summary replaces."""
        lines = self.rounds[0].asides
        return [line for line in lines if self.format.is_instruction(line.message) and not line.is_left_out]

    def system_prompt(self) -> list[ShownMessage]:
        """The instructions that the caller sends apart from the messages, which no summary replaces."""
        lines = self.instructions() if self.format.sends_system_apart else []
        return list(takewhile(lines.__contains__, self.rounds[0].asides))

    def head_with(self, summary: Message | None) -> list[Message]:
        """An instruction that followed a user's message follows the summary, if its place matters."""
        if not summary:  # the next reply holds the provider's own
            return [line.shown for line in self.system_prompt()]
        lines = self.instructions()
        first = (
            len(list(takewhile(lines.__contains__, self.rounds[0].asides))) if self.reorders else len(lines)
        )
        return [*(line.shown for line in lines[:first]), summary, *(line.shown for line in lines[first:])]

    def apply(self, record: Record) -> None:
        if isinstance(record.event, Transition) and self._reaches_back(record.event):
            self.complete()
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
                self._put_aside(
                    ShownMessage(position, notice, notice, is_notice=True, delivers=event.delivers)
                )
            case _:
                self._note(position, event)

    def _reaches_back(self, event: Transition) -> bool:
        """Whether it may need a round that a checkpoint has left out. None that Counterfoil writes does."""
        return event.target < self.held_from or (event.part == "history" and event.until <= event.target)

    def _note(self, position: int, event: StoredEvent) -> None:
        """What no view shows."""
        match event:
            case Billed() if self.open.said:
                self.meter.report(event.usage)
            case Keyed():
                self.keys.add(event.digest, position)
            case Postponed():
                self.postponed = list(dict.fromkeys([*self.postponed, event.ref]))
                for ask in self.round:
                    ask.is_final = ask.is_final or ask.ref == event.ref
            case FollowedUp():
                self.postponed = [ref for ref in self.postponed if ref != event.ref]
            case Opened():
                self.format = FORMATS[event.format]

    def _put_aside(self, line: ShownMessage) -> None:
        self.open.asides.append(line)
        self.new_pieces += 1
        self.done = False

    def _say(self, position: int, said: Said) -> None:
        line = ShownMessage(
            position, said.message, said.shown or said.message, joined=said.joined, is_left_out=said.left_out
        )
        self.reorders = self.reorders or said.reorders
        if not said.by_model:
            was_done = self.done
            self._put_aside(line)
            self.done = was_done and (said.left_out or said.reorders)  # it is not there to be answered
            return
        if not said.continues:
            self._open_round(position, said)
        if said.usage and said.summed:
            self.meter.report_sum(said.usage, size_of(line.shown, self.format))
        elif said.usage:
            self.meter.report(said.usage)
        known = 0
        if said.joined and self.open.said:  # a log was read while the reply was still being written
            start = self.open.said.pop()
            known, line = len(self.format.tool_uses(start.message)), _rejoined(start, line)
            self.signed = [each for each in self.signed if each is not start]
        self.open.said.append(line)
        self.open.waits = said.waits
        self.new_pieces += 1
        if self.format.signed(line.shown):
            self.signed.append(line)
        self._ask(said, line.position, known)
        is_waiting = (
            self.round
            or any(not self._is_passive(aside, said) for aside in self.asides)
            or self.open.left_to_caller(self.format, is_format_1=said.done is None)
        )
        self.done = not is_waiting and (
            self.format.may_end_turn(line.shown) if said.done is None else said.done
        )

    def _is_passive(self, aside: ShownMessage, reply: Said) -> bool:
        """Whether it was carried past the reply, and asks nothing of the model."""
        is_carried = aside.position in reply.carries
        return is_carried and (
            aside.is_left_out or aside.is_empty or self.format.is_instruction(aside.message)
        )

    def _ask(self, said: Said, position: int, known: int) -> None:
        decided = {called.index: called for called in said.calls}
        for index, use in enumerate(self.format.tool_uses(said.message)):
            called = decided.get(index, ORDINARY)
            named = use._replace(tool=called.tool) if called.tool else use
            ask = Ask((position, known + index), named, use.tool, called, is_format_1=said.done is None)
            if called.void is None:
                self.round.append(ask)
                self._name(use.id, [twin for twin in self.round if twin.use.id == use.id])
            elif called.void != "retold":
                self.void_ids.add(use.id)
            if called.void == "abandoned":  # a program that begins it by its id is refused
                ask.status, ask.output, ask.is_final = "failed", _ABANDONED, True
                self._name(use.id, [ask])

    def _name(self, id: str, asks: list[Ask]) -> None:
        self.latest.known[id] = asks
        self.latest.note(id, self.open.start)
        self.new_pieces += 1

    def _open_round(self, position: int, reply: Said) -> None:
        # A notice that came while the model was replying was not in its request, so it follows the reply.
        last, format = self.open, self.format
        unseen = [
            line
            for line in last.asides
            if (line.is_notice and 0 < reply.saw < line.position) or line.position in reply.carries
        ]
        if unseen:
            last.asides = [line for line in last.asides if line not in unseen]
        last.is_format_1 = reply.done is None
        rendered = last.render(format)
        self._rendered.append(rendered)
        self._may_prune(last)
        if self._closed is not None:
            self._closed += rendered
        size = whole_size = last.size(format, rendered)
        if last.is_touched:
            whole = last.untouched()
            rendered = whole.render(format)
            whole_size = whole.size(format, rendered)
        held = [line for line in last.asides if last.waits and not (line.is_left_out or line.is_empty)]
        self.counts.append(len(rendered) + len(held) + last.unsent(format))
        self.meter.request(position, self.last_ms, size, whole_size)
        self.open, self.void_ids = Round(len(self.rounds), position, asides=unseen), set()
        self.rounds.append(self.open)

    def _bind(self, position: int, event: Intent | Referred) -> None:
        if event.ask and event.ask[0] < self.open.start:
            self.latest.note(event.id or "", position)
        for ask in self.latest.known.get(event.id or "", ()):  # any other is bound when it is recovered
            if ask.at != event.ask:
                continue
            ask.request = event.request
            if isinstance(event, Referred) and event.held:
                ask.held_for = event.ref
                continue
            ask.ref, ask.held_for = event.ref, None
            ask.needs_delivery = not isinstance(event, Intent) or event.effect == "write"
            ask.has_effect = not isinstance(event, Intent) or event.effect != "read"
            ask.has_function = not isinstance(event, Intent) or event.owner is not None
            if isinstance(event, Intent) and not ask.is_final and ask in self.round:
                ask.status = ask.output = None  # it is being run again
                self.changed_at = position

    def _end(self, position: int, ref: str, status: str, output: Output) -> None:
        for ask in self.round:
            if ask.ref == ref and not ask.is_final:
                ask.status, ask.output, ask.position, ask.changes = status, output, position, ()
                self._keep_name(ask)

    def _answer(self, position: int, event: Answered) -> None:
        for ask in self.round:
            if ask.at == event.ask:
                ask.status, ask.output, ask.position, ask.changes = event.status, event.output, position, ()
                ask.is_final = event.status == "unknown" or event.output.code == "not_run"
                self._keep_name(ask)

    def _keep_name(self, ask: Ask) -> None:
        """A tool that exists keeps its name in the view, or the model would go on to call the other one."""
        if not (ask.status == "completed" and ask.has_function and needs_lax_provider(ask.bare_tool)):
            return
        for line in self.open.said:
            for use in self.format.tool_uses(line.shown) if line.position == ask.at[0] else ():
                if use.id == (ask.called.id or ask.use.id) and not line.changes:
                    line.first_shown = _patched(line.shown, [*use.path[:-1], "name"], ask.bare_tool)

    def _replace(self, position: int, event: Transition) -> None:
        round = self.round_at(event.target)
        for ask in round.asks:
            if ask.position == event.target:
                ask.changes += (Replacement(position, event, event.value),)
        for line in round.said + round.asides:
            if line.position == event.target:
                line.changes += (Replacement(position, event, _patched(line.shown, event.path, event.value)),)
                if event.part == "thinking" and not self.format.signed(line.shown):
                    self.signed.remove(line)
        self._render_again(round, position)

    def _summarize(self, position: int, event: Transition) -> None:
        round, summary = self.round_at(event.target), self.summary_in(event)
        self.summaries.append(Replacement(position, event, summary))
        self.reorders = self.reorders or event.reorders
        self.head, round.is_replaced = self.head_with(summary), not summary
        if not summary:
            self.meter.forget_reports()
        self.effects = self.effects.including(self.rounds[self.first : round.number + 1])
        self.signed = [line for line in self.signed if line.position >= event.until]
        round.kept_from, self.first, self.new_pieces = event.until, round.number, 0
        self._render_again(round, position)
        self.meter.restart(size_of(self.head, self.format, images_only=True), self.first)

    def summary_in(self, event: Transition) -> Message | None:
        return None if event.value is None else self.format.notice(event.value)

    def _may_prune(self, round: Round) -> None:
        for numbers in self.prunable.values():
            numbers.add(round.number)

    def _render_again(self, round: Round, position: int) -> None:
        self.rewrites.append((position, round.number))
        self._closed, round.is_touched, round.candidates = None, True, {}
        self._may_prune(round)
        if round is not self.open:
            self._rendered[round.number] = round.render(self.format)
            self.meter.rewrite(round.number, round.size(self.format, self._rendered[round.number]))

    @classmethod
    def recover(cls, format: Format, read: Read, until: int, id: str, positions: Iterator[int]) -> list[Ask]:
        """Fold the one round that asked, and then the requests that came for its asks afterwards."""
        later: list[Record] = []
        for position in positions:
            if position and (request := read(position - 1, position, [Intent.kind, Referred.kind])):
                later = request + later
                continue
            alone = Timeline()
            alone.format = format
            for record in _round_from(position, until, read):
                alone.apply(record)
            if asks := alone.latest.known.get(id):
                alone.open = Round(0, until)
                for record in later:
                    alone.apply(record)
                return asks
        return []


def _round_from(start: int, until: int, read: Read) -> Iterator[Record]:
    """The events of a round, but for transitions, which decide nothing about a call."""
    for after in range(max(start - 1, 0), until - 1, _PAGE):
        for record in read(after, min(after + _PAGE, until - 1), Timeline.kinds - {Transition.kind}):
            if record.position > start and is_reply(record.event):
                return
            yield record


def is_reply(event: StoredEvent) -> bool:
    return isinstance(event, Said) and event.by_model and not event.continues


def _rejoined(start: ShownMessage, rest: ShownMessage) -> ShownMessage:
    message = start.message | {"content": blocks_of(start.message) + blocks_of(rest.message)}
    first, more = blocks_of(start.first_shown), blocks_of(rest.first_shown)
    if more and first and first[-1].get("text") == NO_CONTENT:  # it only stood in for the rest
        first = first[:-1]
    shown = first + more or start.first_shown["content"]
    return ShownMessage(start.position, message, start.first_shown | {"content": shown})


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
