"""What a policy would take out of a view now, and whether that pays. Nothing here writes.

A stale result pays rent: every request reads it from the cache. Removing it has a price: all that follows
it is written to the cache again. As in any choice between renting and buying, it is time to buy once the
rent has reached the price. Each point to cut from has its own rent and price, and the best one wins.
"""

import math
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from counterfoil.context.fold.meter import BYTES_PER_TOKEN, size_of
from counterfoil.context.fold.rounds import Ask, Round
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.policy import Policy
from counterfoil.context.pruning import signed_thinking
from counterfoil.context.pruning.candidates import (
    NO_ROOM,
    Candidate,
    Cut,
    Successor,
    candidates,
    successors,
    unseen_results,
)
from counterfoil.context.pruning.compaction import smallest_size
from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Format
from counterfoil.formats.describe import content_blocks
from counterfoil.limits import Limits
from counterfoil.values import is_recall

# A view that has hit its budget is cut to this share of it, so that the next requests find the cache whole.
_LOW_WATER = 0.75

DOES_NOT_FIT = (
    "[Not shown: this does not fit in the context together with what you recalled before it. "
    "Finish with that first, or ask for less with search, lines or limit.]"
)
_HELD = ' Signed thinking holds old results in place: with thinking="drop" they go whenever a turn ends.'
_CROWDED_OUT = " It does not fit in the context together with what you recalled after it."

# New results that do not fit get the longest stubs that do: of the usual length, or else of one of these.
_SHORTER_STUB_CHARS = (2_000, 1_000, 500, 100)

# A session that has run long is likely to go on. This share of its length counts as rent still to come.
_HORIZON = 0.25
# A rewrite is a bet that the session goes on. None may take the bill so far above this share of unpruned.
_WORST_BILL = 1.14


class PruningPlan:
    """`cuts` are due, in the order of the view. With them it would hold about `tokens`."""

    def __init__(self, timeline: Timeline, policy: Policy, limits: Limits) -> None:
        self._timeline, self._policy, self._limits = timeline, policy, limits
        self._cuts: dict[Candidate, Cut] = {}
        since = (
            signed_thinking.first_rewritable_round(timeline, policy) if policy.prune else len(timeline.rounds)
        )
        found = candidates(timeline, since, arguments=policy.archive_arguments)
        # What the model is still gathering with `recall` is the last thing to go.
        self._pages = [each for each in found if each.piece in self._recalls] if self._recalls else []
        self._found = [each for each in found if each not in self._pages] if self._pages else found
        self._superseded = successors(timeline, self._found)
        self._ages = Ages(timeline, policy, self._superseded)
        self._saved = 0
        self._thinking_kept = list(timeline.signed) if policy.thinking == "drop" else []
        self._is_crowded = False  # whether pruning old turns leaves too little room, so a summary is due
        self._has_previews = False
        self.is_needed = not self.fits  # whether the view breaks the budget as it is
        self._follow_policy()
        if policy.max_tokens is not None and self.tokens > policy.max_tokens:
            self._fit(policy.max_tokens)

    @property
    def cuts(self) -> list[Cut]:
        return sorted(self._cuts.values(), key=lambda cut: cut.candidate.piece.position)

    @property
    def tokens(self) -> int:
        return self._tokens_in(self._size - self._saved, is_all_new=bool(self._timeline.open.kept_from))

    def _tokens_in(self, size: int, *, is_all_new: bool) -> int:
        """Once a summary has replaced every reply, reports on the old view cannot refuse the new one.

        They may have counted what is gone, and no newer report can come until a request is sent.
        """
        tokens, budget = self._timeline.meter.tokens(size), self._policy.max_tokens
        if is_all_new and budget and tokens > budget and not self._was_over_when_all_new(budget):
            return math.ceil(size / BYTES_PER_TOKEN)
        return tokens

    def _was_over_when_all_new(self, budget: int) -> bool:
        """Then it is the system prompt and the tools that do not fit, and more summaries would not help."""
        timeline, last = self._timeline, self._timeline.meter.sent[-1]
        before = timeline.rounds[-2].start
        was_all_new = any(
            summary.shown and summary.transition.target == before and summary.position < last.position
            for summary in timeline.summaries
        )
        return was_all_new and last.usage is not None and timeline.meter.tokens(last.size) > budget

    @property
    def fits(self) -> bool:
        return self._policy.max_tokens is None or self.tokens <= self._policy.max_tokens

    @cached_property
    def _size(self) -> int:
        return self._timeline.size

    @cached_property
    def _recalls(self) -> list[Ask]:
        """The calls to `recall` in the unbroken run of replies, up to the last, that made any."""

        def recalls(round: Round) -> list[Ask]:
            return [] if round.kept_from else [ask for ask in round.asks if is_recall(ask.use.tool)]

        run = list(takewhile(bool, map(recalls, reversed(self._timeline.rounds))))
        return [ask for asks in reversed(run) for ask in asks]

    def _follow_policy(self) -> None:
        ages, over_tokens = self._ages, self._policy.prune_over_tokens
        if over_tokens is None:
            stale = [each for each in self._found if ages.is_stale(each)]
            for each in worth_cutting(self._timeline, self._policy, stale, ages):
                self._cut(each, "stale")
            return
        for each in self._found:
            if each.size > over_tokens * BYTES_PER_TOKEN and not ages.is_recent(each):
                self._cut(each, "over_tokens")

    def _cut(self, candidate: Candidate, reason: str, remark: str = "") -> None:
        if candidate in self._cuts:
            return
        if successor := self._superseded.get(candidate):
            reason, remark = "superseded", successor.remark
        remark_size = size_of(remark, self._timeline.format)
        if remark_size >= candidate.saving:
            remark, remark_size = "", 0
        self._cuts[candidate] = Cut(candidate, reason, remark)
        self._saved += candidate.saving - remark_size
        while self._thinking_kept and self._thinking_kept[-1].position >= candidate.piece.position:
            self._saved += signed_thinking.saved_by_dropping(self._thinking_kept.pop(), self._timeline.format)

    def _cut_down_to(self, tokens: float, found: list[Candidate], reason: str, remark: str = "") -> None:
        for each in found:
            if self.tokens <= tokens:
                return
            self._cut(each, reason, remark)

    def _fit(self, budget: int) -> None:
        old = [each for each in self._found if not self._ages.is_recent(each)]
        for each in filter(self._ages.is_stale, old):
            self._cut(each, "budget")
        self._cut_down_to(budget * _LOW_WATER, old, "budget")
        self._is_crowded = self.tokens > budget * _LOW_WATER
        self._cut_down_to(budget, self._found, "budget")
        # Once the model asks again for a page that was crowded out, taking another would start a loop.
        lost = {ask.request for ask in self._recalls if ask.changes}
        if not any(ask.request in lost and not ask.changes for ask in self._recalls):
            self._cut_down_to(budget, self._pages, "crowded_out", _CROWDED_OUT)
        if self.tokens > budget:
            self._preview_unseen(budget)
        self._cut_down_to(budget, self._unseen_pages()[::-1], "does_not_fit")
        self._cut_down_to(budget, self._pages, "crowded_out", _CROWDED_OUT)

    def _preview_unseen(self, budget: int) -> None:
        """Store the new results behind previews, the largest first, if together they are large."""
        format, longest = self._timeline.format, self._limits.stub_chars
        found = sorted(unseen_results(self._timeline), key=lambda each: -each.size)
        if sum(each.size for each in found) <= longest and not any(each.piece.changes for each in found):
            return
        before, savings = self._saved, dict.fromkeys(found, 0)
        for chars in (longest, *(chars for chars in _SHORTER_STUB_CHARS if chars < longest)):
            for each in found:
                saving = _saved_by_preview(each, chars, format)
                if self.tokens > budget and saving > savings[each]:
                    self._cuts[each] = Cut(each, NO_ROOM, preview_chars=chars)
                    self._saved, savings[each] = self._saved + saving - savings[each], saving
        self._has_previews = self._saved > before
        if self.fits and signed_thinking.first_rewritable_round(self._timeline, self._policy):
            # A summary would take the new results too, so it is due only if the rest is crowded.
            rest = self._size - before - sum(each.size for each in found)
            self._is_crowded = self._timeline.meter.tokens(rest) > budget * _LOW_WATER

    def _unseen_pages(self) -> list[Candidate]:
        open, format = self._timeline.open, self._timeline.format
        sizes = {
            ask: size_of(ask.shown, format)
            for ask in open.asks
            if ask in self._recalls and not ask.changes and not ask.called.from_code
        }
        refusal_size = size_of(DOES_NOT_FIT, format)
        return [
            Candidate(open.number, ask, "result", [], ask, 0, size, size - refusal_size)
            for ask, size in sizes.items()
            if size > refusal_size
        ]

    def turns_to_keep(self, summaries: int) -> int | None:
        """If a summary is due, how many replies it leaves. Further ones for a view leave one, then none."""
        if self._policy.summarize is None:
            return None
        if summaries == 0 and self._is_crowded:
            return self._policy.keep_turns
        if summaries == 1 and (self._has_previews or not self.fits) and self._is_crowded:
            return 1
        return 0 if summaries == 2 and not self.fits and self._would_fit_summarized() else None

    def _would_fit_summarized(self) -> bool:
        size = smallest_size(self._timeline, self._policy)
        return size is not None and self._tokens_in(size, is_all_new=True) <= (self._policy.max_tokens or 0)

    def refusal(self) -> CounterfoilError:
        """It names only the ways out that were tried here, and work."""
        policy, ways = self._policy, [f"raise max_tokens to {self.tokens:,}"]
        if self._would_fit_summarized():
            ways.append("compact the session with keep_turns=0 and a short summary")
        settings: dict[str, dict[str, Any]] = {
            "prune=True": {"prune": True},
            "archive_arguments=True": {"archive_arguments": True},
            'thinking="drop"': {"thinking": "drop"},
        }
        for setting, change in settings.items():
            if PruningPlan(self._timeline, replace(policy, **change), self._limits).fits:
                ways.append(f"set {setting}")
        is_held = policy.thinking == "keep" and self._timeline.signed and self._timeline.is_mid_turn
        return CounterfoilError(
            "over_budget",
            f"With all pruned that may be, the view is about {self.tokens:,} tokens, and max_tokens is "
            f"{policy.max_tokens:,}. Nothing was pruned. To go on, {', or '.join(ways)}."
            + (_HELD if is_held else ""),
        )


def _saved_by_preview(candidate: Candidate, chars: int, format: Format) -> int:
    """A preview is taken to need as many bytes for a character as its text does."""
    text = "\n".join(block.value for block in content_blocks(candidate.shown) if block.kind == "text")
    if len(text) <= chars:  # only its images can go
        return candidate.saving if chars == _SHORTER_STUB_CHARS[-1] and not candidate.piece.changes else 0
    if chars == _SHORTER_STUB_CHARS[-1]:  # which has no preview
        return candidate.saving - chars // 2
    return candidate.saving - math.ceil(chars * size_of(text, format) / len(text))


class Ages:
    """How stale each candidate is. The chance that the model still needs one falls as 1 / age."""

    def __init__(self, timeline: Timeline, policy: Policy, superseded: dict[Candidate, Successor]) -> None:
        self._now, self._keep_turns, self._superseded = timeline.open.number, policy.keep_turns, superseded

    def is_recent(self, candidate: Candidate) -> bool:
        return self._now - candidate.round < self._keep_turns

    def is_stale(self, candidate: Candidate) -> bool:
        is_spent = candidate in self._superseded or self._now - candidate.round > candidate.useful_turns
        return is_spent and not self.is_recent(candidate)

    def waste(self, candidate: Candidate) -> tuple[float, float]:
        """For a stale one: the share of a read that now buys nothing, and the sum of those shares."""
        age, useful = self._now - candidate.round, candidate.useful_turns
        since = max(self._keep_turns, math.floor(useful) + 1)
        wasted = (
            max(age - since + 1 - useful * math.log((age + 0.5) / (since - 0.5)), 0) if age >= since else 0
        )
        if successor := self._superseded.get(candidate):
            since = max(self._keep_turns, successor.round - candidate.round)
            return 1, max(wasted, age - since + 1)
        return 1 - useful / age, wasted


def worth_cutting(timeline: Timeline, policy: Policy, stale: list[Candidate], ages: Ages) -> list[Candidate]:
    meter, read, write = timeline.meter, policy.cache_read, policy.cache_write
    if not stale or meter.is_cold(timeline.last_ms):
        return stale
    cached, turns = meter.prefixes[-1][1], timeline.open.number
    cost, unpruned_cost = meter.sent[-1].totals(read, write)
    owed = read * cached + write * (meter.total - cached)  # by the next request, after any cut already made
    allowance = max(_WORST_BILL * (unpruned_cost + read * meter.sent[-1].unpruned) - cost - owed, 0)
    best_gain, best_paid, best_price, best = 0.0, 0.0, 0.0, len(stale)
    paid = coming = saved = 0.0
    for index in reversed(range(len(stale))):
        candidate = stale[index]
        now, so_far = ages.waste(candidate)
        saved += candidate.saving
        paid += read * candidate.saving * so_far
        coming += read * candidate.saving * now * (turns + timeline.skipped) * _HORIZON
        price = (write - read) * (cached - meter.cached_before(candidate.round)) - write * saved
        if paid + coming - price > best_gain:
            best_gain, best_paid, best_price, best = paid + coming - price, paid, price, index
    # Every rewrite pays for the recent turns again, so waiting for more to go stale saves that much.
    recent = sum(meter.sizes[max(turns - policy.keep_turns + 1, timeline.first) :])
    # If the best cut is too dear as yet, a lesser one would only put it off further.
    return stale[best:] if best_paid >= (write - read) * recent and best_price <= allowance else []
