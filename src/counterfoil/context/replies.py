"""Recording a model's reply, with all that is decided about it. The fold only reads those decisions."""

from collections.abc import Sequence
from typing import Any

from counterfoil.context.asked_calls import AskedCalls
from counterfoil.context.events import Called, Said, Transition
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.history import step_index
from counterfoil.context.pruning import signed_thinking
from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Message, Naming, ToolResult, ToolUse, Utterance, acceptable_name
from counterfoil.formats.stops import Ending, ending_of
from counterfoil.formats.usage import is_summed
from counterfoil.ledger.events import Notice
from counterfoil.ledger.journal import Writer
from counterfoil.values import digest, parsed_arguments, strict, valid_unicode


def append(writer: Writer, asked: AskedCalls, part: Utterance, saw: int, max_depth: int) -> None:
    """`saw` is the position of the last view that was taken, or 0."""
    timeline = writer.folded(Timeline)
    continues = timeline.open.may_continue(saw) if part.continues is None else part.continues
    if not continues:
        asked.close(writer, saw)
        step_index.before_reply(writer, timeline)
    part = timeline.format.following(part, _waiting(timeline))
    calls = _Calls(timeline, part, writer.head + 1, continues, max_depth)
    shown = calls.shown()
    has_notices = any(aside.is_notice for aside in timeline.asides)
    writer.append(
        Said(
            message=part.message,
            by_model=True,
            shown=None if shown == part.message else shown,
            usage=part.usage,
            saw=saw if has_notices and not continues else 0,
            continues=continues,
            reply=part.reply,
            model=part.model,
            stop=part.stop,
            done=timeline.done if part.done is None else part.done,
            calls=calls.decided,
            left_out=part.is_left_out or shown is None,
            waits=part.waits,
            carries=[] if continues else _unseen(timeline, part, saw),
            summed=bool(part.usage and is_summed(part.usage, ran_tools=part.ran_tools or part.compacts)),
        )
    )
    if part.compacts:
        _replace_history(writer, timeline)
    elif not continues:
        signed_thinking.drop_if_overtaken(writer, saw)


def tell_of_lost_calls(writer: Writer, parts: Sequence[Utterance | ToolResult]) -> None:
    """No result can say why such a call was not run, so a notice does, unless the talk has gone on."""
    lost = [part for part in parts if isinstance(part, Utterance) and part.lost_call]
    if lost and all(isinstance(part, Utterance) and part.by_model for part in parts):
        stop = valid_unicode(lost[-1].stop or "")
        text = (
            f"Your last reply was cut off ({stop}). A call that it began and that has no result was not run."
        )
        writer.append(Notice(text=f"[Counterfoil] {text}"))


def _waiting(timeline: Timeline) -> list[Message]:
    """The replies, up to the last, that are in the middle of the provider's own calls."""
    number = timeline.open.number
    while timeline.rounds[number].waits and not timeline.rounds[number].kept_from:
        number -= 1
    return [line.shown for round in timeline.rounds[number + 1 :] for line in round.said]


def _unseen(timeline: Timeline, part: Utterance, saw: int) -> list[int]:
    """What was held back from the request, or came after a request for the provider's summary."""
    last = timeline.open
    if last.waits and not last.kept_from:
        return [line.position for line in last.asides]
    if part.compacts and not part.is_retold and saw >= max(last.start, 1):
        return [line.position for line in last.asides if line.position > saw and "role" in line.message]
    return []


def _replace_history(writer: Writer, timeline: Timeline) -> None:
    writer.append(
        Transition(
            target=timeline.rounds[-2].start,
            part="history",
            reason="compacted",
            digest=digest(timeline.open.said[-1].shown),
            previous=timeline.summaries[-1].position if timeline.summaries else 0,
            until=timeline.open.start,
        )
    )


class _Calls:
    """Which of a message's calls count and may run, and the names under which a provider takes them back."""

    def __init__(
        self, timeline: Timeline, part: Utterance, position: int, continues: bool, depth: int
    ) -> None:
        self._timeline, self._part, self._position, self._max_depth = timeline, part, position, depth
        self._earlier = [ask.use for ask in timeline.round] if continues else []
        self._names: list[Naming | None] = []
        self._is_renamed = False
        uses = timeline.format.tool_uses(part.message)
        # A provider voids the start of a reply, never its middle.
        abandoned = len(uses) - len(timeline.format.tool_uses(part.shown)) if uses else 0
        decided = [
            Called(index=index, void="abandoned") if index < abandoned else self._decide(index, use)
            for index, use in enumerate(uses)
        ]
        self.decided = [called for called in decided if called != Called(index=called.index)]

    def shown(self) -> Message | None:
        shown = self._part.shown
        return self._timeline.format.renamed(shown, self._names) if self._is_renamed else shown

    def _decide(self, index: int, use: ToolUse) -> Called:
        if self._part.is_retold:
            return Called(index=index, void="retold")
        route = self._timeline.format.route(self._part.message, use)
        named = use._replace(tool=f"{route.group}.{use.tool}") if route.group else use
        twins = [other for other in self._earlier if other.id == use.id]
        if use.id and any(self._meaning(twin) == self._meaning(named) for twin in twins):
            self._names.append(None)
            self._is_renamed = True
            return Called(index=index, void="doubled")
        self._earlier.append(named)
        # Nine letters and digits, which is all that the strictest provider takes.
        id = f"c{self._position:05}{index:03}" if twins or not self._is_acceptable(use.id) else None
        self._names.append(name := Naming(id or valid_unicode(use.id), acceptable_name(use.tool)))
        self._is_renamed = self._is_renamed or name != (use.id, use.tool)
        return Called(
            index=index,
            id=id,
            tool=named.tool if route.group else None,
            fields=strict(route.fields),
            from_code=route.from_code,
            cut_off=None if self._is_whole(use) else self._part.stop,
        )

    def _is_acceptable(self, id: str) -> bool:
        format = self._timeline.format
        return bool(format.ids.fullmatch(id)) and (format.reuses_ids or id not in self._timeline.latest)

    def _meaning(self, use: ToolUse) -> bytes:
        return digest(use.tool, self._parsed(use) if self._parsed(use) is not None else use.arguments)

    def _parsed(self, use: ToolUse) -> dict[str, Any] | None:
        try:
            return parsed_arguments(use.arguments, self._max_depth)
        except CounterfoilError:
            return None

    def _is_whole(self, use: ToolUse) -> bool:
        """Arguments that came as JSON text show where they end. A dict may have been closed by the SDK."""
        if (ending := ending_of(self._part.stop)) is not Ending.UNSURE:
            return ending is Ending.WHOLE
        came_as_text = use.path[-1] == "arguments"
        return came_as_text and str(use.arguments).rstrip().endswith("}") and self._parsed(use) is not None
