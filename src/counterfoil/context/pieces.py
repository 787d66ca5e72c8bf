"""What a view is made of. A round runs from one reply of the model's to the next."""

from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from counterfoil.context.events import Transition
from counterfoil.context.formats.base import Answer, Format, Message, Path, Wish
from counterfoil.ledger.events import AskRef, Output
from counterfoil.ledger.outputs import Content
from counterfoil.values import valid_unicode


class Change(NamedTuple):
    """A transition, and what the model saw of its target afterwards."""

    position: int
    transition: Transition
    shown: Any


@dataclass(slots=True, eq=False)
class Line:
    """A message or a notice. Nothing changes its dicts: a transition makes new ones."""

    position: int
    message: Message  # as it was given
    first_shown: Message
    is_notice: bool = False
    delivers: str | None = None
    joined: bool = False
    changes: tuple[Change, ...] = ()

    @property
    def shown(self) -> Message:
        return self.changes[-1].shown if self.changes else self.first_shown

    @property
    def is_empty(self) -> bool:
        """Whether it brought only fields, for a message of results."""
        return self.joined and not self.first_shown["content"]


@dataclass(slots=True, eq=False)
class Ask:
    """A call that a message asked for."""

    at: AskRef
    wish: Wish
    ref: str | None = None  # the call that was started for it, or whose outcome it was given
    request: bytes | None = None
    has_effect: bool = True
    held_for: str | None = None
    status: str | None = None
    output: Output | None = None  # None until it is answered
    position: int = 0  # of the event that holds its output
    is_final: bool = False  # answered as unknown or not run, so any later outcome comes as a notice
    needs_delivery: bool = False
    changes: tuple[Change, ...] = ()

    @property
    def first_shown(self) -> Content:
        assert self.output
        return self.output.text if self.output.blocks is None else self.output.blocks

    @property
    def shown(self) -> Content:
        return self.changes[-1].shown if self.changes else self.first_shown

    def answer(self, content: Content) -> Answer:
        fields = (self.output and self.output.fields) or {}
        return Answer(valid_unicode(self.wish.id), self.wish, content, fields, self.status != "completed")


@dataclass(slots=True, eq=False)
class Round:
    """The model's reply, the answers to its calls, and then what else was said. Round 0 has no reply."""

    number: int
    start: int  # the position of the reply
    said: list[Line] = field(default_factory=list)
    asks: list[Ask] = field(default_factory=list)
    asides: list[Line] = field(default_factory=list)
    candidates: dict[bool, list[Any]] = field(default_factory=dict)  # a cache, emptied by a transition
    is_touched: bool = False  # by a transition
    kept_from: int = 0  # once a summary stands for it, only the asides from this position on are shown

    def render(self, format: Format) -> list[Message]:
        """Leaves out the answers that are still to come."""
        if self.kept_from:
            return _in_order([], [line for line in self.asides if line.position >= self.kept_from])
        answers = [ask.answer(ask.shown) for ask in self.asks if ask.output]
        reply = [line.shown for line in self.sendable(format)]
        return reply + _in_order(format.answers(answers) if answers else [], self.asides)

    def untouched(self) -> "Round":
        """As it would be had no transition been made."""
        said, asides = ([replace(line, changes=()) for line in lines] for lines in self.lines())
        return Round(self.number, self.start, said, [replace(ask, changes=()) for ask in self.asks], asides)

    def changes(self) -> list[Change]:
        return [change for piece in self.pieces() for change in piece.changes]

    def pieces(self) -> list[Line | Ask]:
        return [*self.said, *self.asks, *self.asides]

    def lines(self) -> tuple[list[Line], list[Line]]:
        return self.said, self.asides

    def sendable(self, format: Format) -> list[Line]:
        """The reply, less any items at its end that were cut off from their sequel."""
        end = len(self.said)
        while end and format.needs_sequel(self.said[end - 1].shown):
            end -= 1
        return self.said[:end]

    def left_to_caller(self, format: Format) -> list[str]:
        """The ids of the calls that the caller is still to answer, since the session cannot."""
        halves = [half for line in self.said + self.asides if (half := format.half(line.message))]
        return [half.id for half in halves if not half.is_output and half.other not in halves]

    def may_continue(self, viewed_at: int) -> bool:
        """Whether an item from the model, added on its own, belongs to this reply and not to a new one."""
        if not self.said or self.kept_from or viewed_at >= self.said[-1].position:
            return False
        others = [line for line in self.asides if not line.is_notice]
        if any(ask.output is None for ask in self.asks):
            return not any("role" in line.message for line in others)
        return not self.asks and not others


def part_at(whole: Any, path: Path) -> Any:
    return reduce(getitem, path, whole)


def last_change(piece: Line | Ask) -> int:
    return piece.changes[-1].position if piece.changes else 0


def join(results: Message, rest: Message) -> Message:
    return rest | {"content": results["content"] + rest["content"]}


def _in_order(answers: list[Message], asides: list[Line]) -> list[Message]:
    """Results and what came in the same message are put back together."""
    messages = list(answers)
    for line in asides:
        if line.joined and len(messages) == len(answers) == 1:
            messages[0] = join(messages[0], line.shown)
        elif not line.is_empty:
            messages.append(line.shown)
    return messages
