"""Replacing the older rounds with a summary that the caller's function writes."""

import inspect
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from counterfoil.artifacts.catalog import JSON
from counterfoil.context import thinking
from counterfoil.context.effects import MOST_LISTED, Effects
from counterfoil.context.events import Transition
from counterfoil.context.formats.base import Message
from counterfoil.context.pieces import Line, Round
from counterfoil.context.policy import Policy, Summarize
from counterfoil.context.rounds import Rounds
from counterfoil.context.timeline import Timeline
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.settling import wait_for
from counterfoil.ledger.standing import standing
from counterfoil.values import valid_unicode

_BUDGET_TOKENS_PER_EFFECT = 500  # so that the list takes about a tenth of a small budget


class _Span(NamedTuple):
    """What a summary will replace: everything up to the asides of `last` that start at `until`."""

    last: Round
    until: int
    previous: int
    request: list[Message]  # the view that far
    archive: bytes  # the same messages as they were first shown
    effects: Effects


class Compactor:
    def __init__(self, ledger: Ledger, journal: Journal, rounds: Rounds, policy: Policy) -> None:
        self._ledger, self._journal, self._rounds, self._policy = ledger, journal, rounds, policy

    def compact(self, summarize: Summarize, keep_turns: int) -> bool:
        """Return False if there was nothing to replace, or a rival replaced it first."""
        with self._journal.folded(Timeline) as timeline:
            span = self._span(timeline, keep_turns)
        if span is None:
            return False
        summary = _written_by(summarize, span.request)  # with nothing locked, since it waits for a model
        source: dict[str, Any] = {"kind": "history", "session": self._journal.name}
        draft = self._ledger.catalog.draft(span.archive, content_type=JSON, **source)
        with draft, self._journal.write() as writer:
            if writer.folded(Timeline) is not timeline or not self._still_holds(timeline, span):
                return False
            if span.last is timeline.open:
                self._rounds.close(writer, saw=0)
            draft.publish(writer.tx)
            text = (
                "[Counterfoil] The conversation so far was replaced by this summary. Its messages are stored "
                f"as {draft.handle}: use recall.\n\n{summary}{self._listing(writer, span.effects)}"
            )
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
                )
            )
            if self._policy.thinking == "drop":
                thinking.drop_from(writer, span.until)
        return True

    def takes_last_reply(self, timeline: Timeline, keep_turns: int) -> bool:
        """Replies that are signed cannot follow a summary, unless their thinking may be dropped."""
        return keep_turns == 0 or thinking.first_rewritable_round(timeline, self._policy) > 0

    def _span(self, timeline: Timeline, keep_turns: int) -> _Span | None:
        number = timeline.open.number - (0 if self.takes_last_reply(timeline, keep_turns) else keep_turns)
        if number <= timeline.first:
            return None
        last, format = timeline.rounds[number], timeline.format
        # What was said after its results prompted the next reply, or is still to be answered, so it stays.
        asides = list(last.asides)
        until = 1 + max(piece.position for piece in last.pieces())
        while asides and _stands_alone(asides[-1]) and asides[-1].position > last.start:
            until = asides.pop().position
        rounds = [*timeline.rounds[timeline.first : number], replace(last, asides=asides)]
        request = timeline.messages_before(number) + rounds[-1].render(format)
        replaced = timeline.head[-1:]
        for round in rounds:
            replaced += replace(round.untouched(), kept_from=round.kept_from).render(format)
        archive = b"[\n" + b",\n".join(map(msgspec.json.encode, replaced)) + b"\n]\n"
        effects = timeline.effects.including(rounds)
        return _Span(last, until, _last_summary(timeline), msgspec.to_builtins(request), archive, effects)

    def _still_holds(self, timeline: Timeline, span: _Span) -> bool:
        if _last_summary(timeline) != span.previous:
            return False
        return span.last is timeline.open or not self.takes_last_reply(timeline, keep_turns=1)

    def _listing(self, writer: Writer, effects: Effects) -> str:
        def status_of(ref: str) -> str:
            now = standing(self._ledger, writer.tx, ref)
            return now.status if now else "unknown"

        budget = self._policy.max_tokens
        return effects.listing(
            status_of, MOST_LISTED if budget is None else 1 + budget // _BUDGET_TOKENS_PER_EFFECT
        )


def _stands_alone(line: Line) -> bool:
    return "role" in line.message and not line.joined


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
