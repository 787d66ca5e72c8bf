"""What a view is made of. A round runs from one reply of the model's to the next.

A summary may forget the calls with effects that it replaces, so the view lists those too.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain, zip_longest
from operator import getitem, itemgetter
from typing import Any, NamedTuple

from counterfoil.artifacts.bodies.read import clip
from counterfoil.context.events import Called, Transition
from counterfoil.context.fold.meter import size_of
from counterfoil.formats.base import (
    Answer,
    Format,
    Message,
    Path,
    ProviderCall,
    ToolUse,
    has_content,
    has_role,
)
from counterfoil.ledger.events import AskRef, Output
from counterfoil.values import Content, strict_json, valid_unicode

MOST_LISTED = 20
ORDINARY = Called(index=0)


class Replacement(NamedTuple):
    """A transition, and what the model saw of its target afterwards."""

    position: int
    transition: Transition
    shown: Any


@dataclass(slots=True, eq=False)
class ShownMessage:
    """A message or a notice. Nothing changes its dicts: a transition makes new ones."""

    position: int
    message: Message  # as it was given
    first_shown: Message
    is_notice: bool = False
    delivers: str | None = None
    joined: bool = False
    is_left_out: bool = False
    changes: tuple[Replacement, ...] = ()

    @property
    def shown(self) -> Message:
        return self.changes[-1].shown if self.changes else self.first_shown

    @property
    def is_empty(self) -> bool:
        """Whether it brought only fields, for a message of results."""
        return self.joined and not has_content(self.first_shown)


@dataclass(slots=True, eq=False)
class Ask:
    """A call that a message asked for."""

    at: AskRef
    use: ToolUse
    bare_tool: str  # its tool's name as it was written, without a namespace or toolset
    called: Called = ORDINARY
    is_format_1: bool = False  # so its result is shown as it is, even if no provider would accept that
    ref: str | None = None  # the call that was started for it, or whose outcome it was given
    request: bytes | None = None
    has_effect: bool = True
    has_function: bool = False  # the session ran it, and was not just given a result
    held_for: str | None = None
    status: str | None = None
    output: Output | None = None  # None until it is answered
    position: int = 0  # of the event that holds its output
    is_final: bool = False  # answered as unknown or not run, so any later outcome comes as a notice
    needs_delivery: bool = False
    changes: tuple[Replacement, ...] = ()

    @property
    def first_shown(self) -> Content:
        assert self.output
        return self.output.text if self.output.blocks is None else self.output.blocks

    @property
    def shown(self) -> Content:
        return self.changes[-1].shown if self.changes else self.first_shown

    def answer(self, content: Content) -> Answer:
        fields = (self.output and self.output.fields) or {}
        return Answer(valid_unicode(self.use.id), self.use, content, fields, self.status != "completed")

    def acceptable_answer(self, content: Content, format: Format) -> Answer:
        id, use, _, fields, is_error = answer = self.answer(content)
        if self.is_format_1:
            return answer
        shown = format.acceptable_result(content, is_error=is_error)
        return Answer(self.called.id or id, use, shown, fields | (self.called.fields or {}), is_error)


@dataclass(slots=True, eq=False)
class Round:
    """The model's reply, the answers to its calls, and then what else was said. Round 0 has no reply."""

    number: int
    start: int  # the position of the reply
    said: list[ShownMessage] = field(default_factory=list)
    asks: list[Ask] = field(default_factory=list)
    asides: list[ShownMessage] = field(default_factory=list)
    candidates: dict[bool, list[Any]] = field(default_factory=dict)  # a cache, emptied by a transition
    is_touched: bool = False  # by a transition
    kept_from: int = 0  # once a summary stands for it, only the asides from this position on are shown

    is_replaced: bool = False  # by the provider's own summary, with all of its asides
    waits: bool = False  # for the provider to finish a call of its own, so the asides follow the next reply
    is_format_1: bool = False  # the reply that closed it is

    def render(self, format: Format) -> list[Message]:
        """Leaves out the answers that are still to come."""
        if self.kept_from:
            kept = [line for line in self.asides if self.waits or line.position >= self.kept_from]
            return [] if self.is_replaced else _in_order(format, [], kept)
        answers = [ask.acceptable_answer(ask.shown, format) for ask in self.asks if ask.output]
        reply = [line.shown for line in self.sendable(format)]
        asides = [] if self.waits else self.asides
        return reply + _in_order(format, format.answers(answers) if answers else [], asides)

    def size(self, format: Format, rendered: list[Message] | None = None) -> int:
        """Of what the model reads, which leaves out the results that go to a program."""
        rendered = self.render(format) if rendered is None else rendered
        size = size_of(rendered, format, images_only=self.is_format_1)
        for ask in () if self.kept_from else self.asks:
            if ask.called.from_code and ask.output:
                size -= size_of(ask.acceptable_answer(ask.shown, format).content, format)
        return size

    def untouched(self) -> "Round":
        """As it would be had no transition been made."""
        said, asides = ([replace(line, changes=()) for line in lines] for lines in self.lines())
        asks = [replace(ask, changes=()) for ask in self.asks]
        return Round(
            self.number, self.start, said, asks, asides, waits=self.waits, is_format_1=self.is_format_1
        )

    def changes(self) -> list[Replacement]:
        return [change for piece in self.pieces() for change in piece.changes]

    def pieces(self) -> list[ShownMessage | Ask]:
        return [*self.said, *self.asks, *self.asides]

    def carried(self) -> list[ShownMessage]:
        """What came before its reply, and follows it because the model had not seen it."""
        return [line for line in self.asides if line.position < self.start]

    def lines(self) -> tuple[list[ShownMessage], list[ShownMessage]]:
        return self.said, self.asides

    def sendable(self, format: Format) -> list[ShownMessage]:
        """The reply, less what is left out and any items that were cut off from their sequel."""
        kept: list[ShownMessage] = []
        has_sequel = False
        for line in reversed(self.said):
            if line.is_left_out:  # unless the caller has run it all the same
                call = format.awaited_call(line.message)
                has_sequel = call is not None and call.other in self._calls(format.awaited_call)
            elif not format.needs_sequel(line.shown):
                has_sequel = True
            if has_sequel:
                kept.append(line)
        return kept[::-1]

    def unsent(self, format: Format) -> int:
        """How many of its messages no view shows."""
        return len(self.said) - len(self.sendable(format)) + sum(line.is_left_out for line in self.asides)

    def left_to_caller(self, format: Format, *, is_format_1: bool = False) -> list[str]:
        """The ids of the calls that the caller is still to answer, since the session cannot."""
        calls = self._calls(format.provider_call if is_format_1 else format.awaited_call)
        return [call.id for call in calls if not call.is_output and call.other not in calls]

    def _calls(self, call_in: Callable[[Message], ProviderCall | None]) -> list[ProviderCall]:
        lines = self.said + self.asides
        return [call for line in lines if not line.is_left_out and (call := call_in(line.message))]

    def may_continue(self, viewed_at: int) -> bool:
        """Whether an item from the model, added on its own, belongs to this reply and not to a new one."""
        if not self.said or self.kept_from or viewed_at >= self.said[-1].position:
            return False
        others = [line for line in self.asides if not line.is_notice]
        if any(ask.output is None for ask in self.asks):
            return not any(has_role(line.message) for line in others)
        return not self.asks and not others


def part_at(whole: Any, path: Path) -> Any:
    return reduce(getitem, path, whole)


def last_change(piece: ShownMessage | Ask) -> int:
    return piece.changes[-1].position if piece.changes else 0


def _in_order(format: Format, answers: list[Message], asides: list[ShownMessage]) -> list[Message]:
    """Results and what came in the same message are put back together."""
    messages = list(answers)
    for line in asides:
        if line.is_left_out:
            continue
        if line.joined and len(messages) == len(answers) == 1:
            messages[0] = format.join_results(messages[0], line.shown)
        elif not line.is_empty:
            messages.append(line.shown)
    return messages


@dataclass(frozen=True)
class Effects:
    counts: dict[str, int] = field(default_factory=dict)  # of completed calls, by tool
    # By tool, newest first: the positions of the last ones' results, each with its line in the list.
    latest: dict[str, list[tuple[int, str]]] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)  # by call, if that is what the model was told

    def including(self, rounds: Iterable[Round]) -> "Effects":
        more = Effects(dict(self.counts), dict(self.latest), dict(self.unknown))
        completed: dict[str, list[Ask]] = {}
        for ask in (ask for round in rounds if not round.kept_from for ask in round.asks if ask.has_effect):
            if ask.status == "completed":
                completed.setdefault(ask.use.tool, []).append(ask)
            elif ask.status == "unknown" and (ref := ask.ref or ask.held_for):
                more.unknown[ref] = _call(ask)
        for tool, asks in completed.items():
            lines = [(ask.position, f"{_call(ask)} -> {_result(ask)}") for ask in asks[::-1][:MOST_LISTED]]
            more.counts[tool] = self.counts.get(tool, 0) + len(asks)
            more.latest[tool] = [*lines, *self.latest.get(tool, ())][:MOST_LISTED]
        return more

    def listing(self, status_of: Callable[[str], str], most: int) -> str:
        """`status_of` says where an unknown call stands now, since it may have been settled."""
        now = {ref: status_of(ref) for ref in self.unknown}
        unknown = [f"{self.unknown[ref]} [{ref}]" for ref in now if now[ref] == "unknown"]
        settled = [self.unknown[ref] for ref in reversed(now) if now[ref] == "completed"]
        # Tools take turns, the rarest first, so that a hundred commands do not hide one email.
        tools = sorted(self.counts, key=self.counts.__getitem__)
        turns = [each for each in chain(*zip_longest(*(self.latest[tool] for tool in tools))) if each]
        listed = sorted(turns[: min(max(most, len(tools)), MOST_LISTED)], key=itemgetter(0))
        completed = [*settled[:most], *(line for _, line in listed)]
        return _section(
            "These calls completed. Do not repeat them by mistake:",
            completed,
            sum(self.counts.values()) + len(settled),
        ) + _section(
            "The outcome of these calls is unknown. Check before you repeat them:",
            unknown[-MOST_LISTED:],
            len(unknown),
        )


def _section(title: str, lines: list[str], total: int) -> str:
    if total > len(lines):
        lines = [*lines, f"and {total - len(lines):,} more, which recall can search for"]
    return "\n- ".join([f"\n\n{title}", *lines]) if lines else ""


def _call(ask: Ask) -> str:
    arguments = ask.use.arguments
    text = arguments if isinstance(arguments, str) else strict_json(arguments)
    return f"{_line(ask.use.tool, 64)}({_line(text, 120)})"


def _result(ask: Ask) -> str:
    return _line(ask.output.text, 60) if ask.output else ""


def _line(text: str, max_chars: int) -> str:
    return valid_unicode(" ".join(clip(text, max_chars).split()))
