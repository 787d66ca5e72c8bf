"""A session's messages: adding them, and viewing them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from counterfoil.artifacts.recall.tool import Page
from counterfoil.context.add import Adder
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.history.bill import reported_usage
from counterfoil.context.history.messages import History
from counterfoil.context.history.step_index import IndexedTimeline
from counterfoil.context.history.steps import Steps
from counterfoil.context.policy import Summarize
from counterfoil.context.pruning.candidates import Cut, owed_to_code, too_large_to_show
from counterfoil.context.pruning.commit import commit
from counterfoil.context.pruning.compaction import Compactor
from counterfoil.context.pruning.plan import PruningPlan
from counterfoil.context.recall import recall_in
from counterfoil.context.run_calls import SessionCalls
from counterfoil.errors import CounterfoilError
from counterfoil.formats.alternation import alternating
from counterfoil.formats.base import Format, Message
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.system.interrupts import contextmanager

_log = logging.getLogger("counterfoil")


class Messages:
    def __init__(self, ledger: Ledger, journal: Journal, format: Format, calls: SessionCalls) -> None:
        self._ledger, self._journal, self._calls = ledger, journal, calls
        self._format, self._compactor = format, Compactor(ledger, journal, calls.asked, calls.policy)
        self.adder = Adder(ledger, journal, format, calls.asked, calls.request)
        self._viewed_at = 0

    def add(
        self,
        messages: Sequence[Any],
        key: str | None,
        after: int | None,
        note: Mapping[str, Any] | None = None,
    ) -> bool:
        return self.adder.add(messages, key, after, note, self._viewed_at)

    def view(self, commit: bool, at: int | None = None) -> list[Message]:
        if at is not None:
            return _copy(self._folded_until(at).messages())
        if commit:
            return _copy(self.committed())
        with self._journal.folded(Timeline) as timeline:
            return _copy(self._shown(timeline))

    def committed(self) -> list[Message]:
        """The view, sharing its dicts with the fold. Plans are made and committed until one holds nothing."""
        policy, summaries = self._calls.policy, 0
        may_prune, may_store = policy.prune and policy.recall, policy.recall  # a stub is read with recall
        while True:
            with self._answered() as timeline:
                if owed := owed_to_code(timeline):
                    self._prune(timeline, owed, is_needed=True)
                    continue
                if may_store and (large := too_large_to_show(timeline, policy.inline_chars)):
                    may_store = self._prune(timeline, large, is_needed=False)
                    continue
                needs_plan = may_prune or policy.max_tokens is not None
                plan = PruningPlan(timeline, policy, self._ledger.limits) if needs_plan else None
                keep_turns = plan.turns_to_keep(summaries) if plan else None
                if keep_turns is None:
                    if plan and not plan.fits:
                        raise plan.refusal()
                    if plan and plan.cuts and (may_prune or plan.is_needed):
                        may_prune = self._prune(timeline, plan.cuts, is_needed=plan.is_needed)
                        continue
                    self._viewed_at = timeline.position
                    return self._shown(timeline)
            self.compact(None, keep_turns)
            summaries += 1

    def _prune(self, timeline: Timeline, cuts: list[Cut], *, is_needed: bool) -> bool:
        """Return False if the store failed. The model then sees the originals, if the budget allows."""
        try:
            commit(self._ledger, self._journal, timeline, cuts, self._calls.policy)
        except CounterfoilError as error:
            if is_needed:
                raise
            _log.warning("The session %r was not pruned: %s", self._journal.name, error)
            return False
        return True

    @contextmanager
    def _answered(self) -> Iterator[Timeline]:
        """The fold, once every call in it has its answer."""
        while True:
            with self._journal.folded(Timeline) as timeline:
                if ids := timeline.open.left_to_caller(self._format):
                    raise CounterfoilError(
                        "calls_pending",
                        f"There is no view yet: no output was added for {', '.join(ids)}. The session does "
                        "not run the provider's own tools, so add each call's output item first.",
                    )
                if all(ask.output for ask in timeline.round) and not self._calls.asked.has_news(timeline):
                    yield timeline
                    return
            with self._journal.write() as writer:
                self._calls.asked.answer_all(writer)

    def _shown(self, timeline: Timeline) -> list[Message]:
        policy = self._calls.policy

        def spaced(messages: list[Message]) -> list[Message]:
            return alternating(messages, self._format) if policy.alternate_roles else messages

        view = spaced(timeline.messages())
        if not policy.cache_breakpoints:
            return view
        rounds, _ = timeline.meter.prefixes[-1]  # the longest earlier request that the view still starts with
        cached = len(spaced(timeline.in_order(timeline.messages_before(rounds)))) if rounds else 0
        return self._format.mark_for_cache(view, (cached, len(view)))

    def compact(self, summarize: Summarize | None, keep_turns: int | None) -> bool:
        policy = self._calls.policy
        summarize = policy.summarize if summarize is None else summarize
        keep_turns = policy.keep_turns if keep_turns is None else keep_turns
        if not callable(summarize) or type(keep_turns) is not int or keep_turns < 0:
            raise CounterfoilError(
                "invalid_input",
                "To compact, give a function from messages to their summary, and keep_turns of at least 0.",
            )
        with self._journal.folded(Timeline) as timeline:
            needs_answers = self._compactor.takes_last_reply(timeline, keep_turns)
        if needs_answers:
            with self._answered():
                pass
        return self._compactor.compact(summarize, keep_turns)

    def recall(self, handle: str | None, options: Mapping[str, Any]) -> Page:
        own_only = self._calls.policy.own_handles_only
        return recall_in(self._ledger, self._journal, self._format, handle, options, own_only=own_only)

    def _folded_until(self, at: int) -> Timeline:
        timeline = Timeline()
        with self._ledger.db.read() as tx:
            _check_position(at, self._journal.head(tx))
        for record in self._journal.records(until=max(at, 1), kinds=Timeline.kinds):
            timeline.apply(record)
        return timeline

    def history(self, at: int | None, whole: bool) -> History:
        with self._observed(needs_all=whole) as timeline:
            at = timeline.position if at is None else _check_position(at, timeline.position)
            return History(timeline, at, self._ledger.catalog if whole else None)

    def steps(self) -> Steps:
        with self._observed() as timeline:
            reports = partial(reported_usage, self._journal, timeline.position)
            restarts = [each.position for each in timeline.summaries if not each.transition.digest]
            return Steps(timeline.meter, self._calls.policy, reports, restarts)

    @contextmanager
    def _observed(self, *, needs_all: bool = False) -> Iterator[Timeline]:
        if needs_all or self._journal.holds(Timeline):
            with self._journal.folded(Timeline) as timeline:
                timeline.complete()  # even one that was held is resumed from a checkpoint after a scrub
                yield timeline
        else:
            yield IndexedTimeline(self._journal, self._format)

    @property
    def done(self) -> bool:
        with self._journal.folded(Timeline) as timeline:
            return timeline.done and not self._calls.asked.has_work(timeline)


def _copy(messages: list[Message]) -> list[Message]:
    """A deep copy in C, which shares the strings."""
    copy: list[Message] = msgspec.to_builtins(messages)
    return copy


def _check_position(at: int, head: int) -> int:
    if isinstance(at, bool) or not isinstance(at, int) or not 0 <= at <= head:
        raise CounterfoilError("out_of_range", f"The session has positions 0 to {head}, and not {at!r}.")
    return at
