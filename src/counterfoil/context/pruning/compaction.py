"""Replacing the older rounds with a summary that the caller's function writes."""

import inspect
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from counterfoil import observer
from counterfoil.artifacts.catalog import JSON
from counterfoil.calls.settle import wait_for
from counterfoil.calls.state import state_of
from counterfoil.context.asked_calls import AskedCalls
from counterfoil.context.events import Transition
from counterfoil.context.fold.meter import BYTES_PER_TOKEN, size_of
from counterfoil.context.fold.rounds import MOST_LISTED, Effects, Round, ShownMessage
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.policy import Policy, Summarize
from counterfoil.context.pruning import signed_thinking
from counterfoil.context.withheld import Withheld, kept_from_summary
from counterfoil.errors import CounterfoilError
from counterfoil.formats.alternation import alternating
from counterfoil.formats.base import Message, has_role
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import valid_unicode

_BUDGET_TOKENS_PER_EFFECT = 500  # so that the list takes about a tenth of a small budget
_OPENING = "[Counterfoil] The conversation so far was replaced by this summary. Its messages are stored as"
_SHORT_SUMMARY_CHARS = 200


class _Span(NamedTuple):
    """What a summary will replace: everything up to the asides of `last` that start at `until`."""

    last: Round
    until: int
    previous: int
    request: list[Message]  # the view that far
    archive: bytes  # the same messages as they were first shown
    effects: Effects


class Compactor:
    def __init__(self, ledger: Ledger, journal: Journal, asked: AskedCalls, policy: Policy) -> None:
        self._ledger, self._journal, self._asked, self._policy = ledger, journal, asked, policy

    def compact(self, summarize: Summarize, keep_turns: int) -> bool:
        """Return False if there was nothing to replace, or a rival replaced it first."""
        withheld = kept_from_summary(self._journal)
        with self._journal.folded(Timeline) as timeline:
            span = self._span(timeline, keep_turns, withheld)
        if span is None:
            return False
        summary = _written_by(summarize, span.request)  # with nothing locked, since it waits for a model
        source: dict[str, Any] = {"kind": "history", "session": self._journal.name}
        draft = self._ledger.catalog.draft(span.archive, content_type=JSON, **source)
        with draft, self._journal.write() as writer:
            if writer.folded(Timeline) is not timeline or not self._still_holds(timeline, span):
                return False
            if span.last.start == timeline.open.start:
                self._asked.close(writer, saw=0)
            draft.publish(writer.tx)
            listing = self._listing(writer, span.effects)
            text = f"{_OPENING} {draft.handle}: use recall.\n\n{summary}{listing}"
            size_before = timeline.size
            writer.append(
                Transition(
                    target=span.last.start,
                    part="history",
                    reason="compacted",
                    digest=draft.body.sha256[:16],
                    previous=span.previous,
                    value=text,
                    until=span.until,
                    stored=[draft.handle],
                    reorders=_has_late_instructions(timeline),
                )
            )
            if self._policy.thinking == "drop":
                signed_thinking.drop_from(writer, span.until)
            saved = size_before - timeline.size
        if observer.active:
            observer.active.pruned(saved // BYTES_PER_TOKEN, "summary")
        return True

    def takes_last_reply(self, timeline: Timeline, keep_turns: int) -> bool:
        """Replies that are signed cannot follow a summary, unless their thinking may be dropped."""
        return keep_turns == 0 or signed_thinking.first_rewritable_round(timeline, self._policy) > 0

    def _span(self, timeline: Timeline, keep_turns: int, withheld: Withheld) -> _Span | None:
        number = timeline.open.number - (0 if self.takes_last_reply(timeline, keep_turns) else keep_turns)
        while timeline.first < number < timeline.open.number and _is_mid_call(timeline, number):
            number -= 1
        if number <= timeline.first:
            return None
        last, format = timeline.rounds[number], timeline.format
        asides, until = _replaced_asides(last)
        rounds = [*timeline.rounds[timeline.first : number], replace(last, asides=asides)]
        effects = timeline.effects.including(rounds)
        rounds = [_less(round, withheld) for round in rounds]
        request = timeline.in_order([*timeline.head, *(m for round in rounds for m in round.render(format))])
        if self._policy.alternate_roles:
            request = alternating(request, format)
        replaced = [summary.shown for summary in timeline.summaries[-1:] if summary.shown]
        for round in rounds:
            whole = replace(round.untouched(), kept_from=round.kept_from, is_replaced=round.is_replaced)
            replaced += whole.render(format)
        archive = b"[\n" + b",\n".join(map(msgspec.json.encode, replaced)) + b"\n]\n"
        return _Span(last, until, _last_summary(timeline), msgspec.to_builtins(request), archive, effects)

    def _still_holds(self, timeline: Timeline, span: _Span) -> bool:
        if _last_summary(timeline) != span.previous:
            return False
        return span.last.start == timeline.open.start or not self.takes_last_reply(timeline, keep_turns=1)

    def _listing(self, writer: Writer, effects: Effects) -> str:
        def status_of(ref: str) -> str:
            now = state_of(self._ledger, writer.tx, ref)
            return now.status if now else "unknown"

        return effects.listing(status_of, _most_listed(self._policy))


def smallest_size(timeline: Timeline, policy: Policy) -> int | None:
    """Of the view, once a short summary has replaced every reply. None if there is no reply to replace."""
    last, format = timeline.open, timeline.format
    if last.number <= timeline.first:
        return None
    effects = timeline.effects.including(timeline.rounds[timeline.first :])
    listing = effects.listing(lambda _: "unknown", _most_listed(policy))
    summary = format.notice(_OPENING + " " * _SHORT_SUMMARY_CHARS + listing)
    kept = replace(last, kept_from=_replaced_asides(last)[1]).render(format)
    return size_of([*timeline.head_with(summary), *kept], format)


def _less(round: Round, withheld: Withheld) -> Round:
    asides = [line for line in round.asides if line.position not in withheld]
    if round.start in withheld:
        return replace(round, said=[], asks=[], asides=asides)
    return replace(round, asides=asides)


def _is_mid_call(timeline: Timeline, number: int) -> bool:
    """Whether later replies go on with a call that the provider began by this one, and so need its start."""
    later = [line.shown for round in timeline.rounds[number + 1 :] for line in round.said]
    parts = {part for message in later if (part := timeline.format.program_of(message))}
    return timeline.rounds[number].waits or any(part.is_output and part.other not in parts for part in parts)


def _most_listed(policy: Policy) -> int:
    return MOST_LISTED if policy.max_tokens is None else 1 + policy.max_tokens // _BUDGET_TOKENS_PER_EFFECT


def _replaced_asides(last: Round) -> tuple[list[ShownMessage], int]:
    """Those that a summary takes with this round, and the position at which the others start.

    What was said after its results prompted the next reply, or is still to be answered, so it stays.
    """
    asides, until = list(last.asides), 1 + max(piece.position for piece in last.pieces())
    while asides and _stands_alone(asides[-1]) and asides[-1].position > last.start:
        until = asides.pop().position
    return asides, until


def _has_late_instructions(timeline: Timeline) -> bool:
    first = [line.message for line in timeline.rounds[0].asides]
    misplaced = timeline.format.may_be_misplaced
    return any(misplaced(message, islice(first, at), is_first_round=True) for at, message in enumerate(first))


def _stands_alone(line: ShownMessage) -> bool:
    return has_role(line.message) and not line.joined


def _last_summary(timeline: Timeline) -> int:
    return timeline.summaries[-1].position if timeline.summaries else 0


def _written_by(summarize: Summarize, messages: list[Message]) -> str:
    summary = summarize(messages)
    if inspect.isawaitable(summary):
        summary = wait_for(summary)
    if not isinstance(summary, str) or not summary.strip():
        raise CounterfoilError(
            "bad_summary",
            f"The summary must be text, and the function gave {summary!r:.60}. Nothing was replaced.",
        )
    return valid_unicode(summary)
