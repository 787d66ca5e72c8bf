"""What a policy would take out of a view now. Nothing here writes."""

from functools import cached_property
from itertools import takewhile

from counterfoil.context import thinking
from counterfoil.context.candidates import Candidate, Cut, candidates, successors
from counterfoil.context.economics import Ages, worth_cutting
from counterfoil.context.pieces import Ask, Round
from counterfoil.context.policy import Policy
from counterfoil.context.sizes import BYTES_PER_TOKEN, size_of
from counterfoil.context.timeline import Timeline
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.outputs import is_recall

# A view that has hit its budget is cut to this share of it, so that the next requests find the cache whole.
_LOW_WATER = 0.75

DOES_NOT_FIT = (
    "[Not shown: this does not fit in the context together with what you recalled before it. "
    "Finish with that first, or ask for less with search, lines or limit.]"
)
_CROWDED_OUT = " It does not fit in the context together with what you recalled after it."


class Plan:
    """`cuts` are due, in the order of the view. With them it would hold about `tokens`."""

    def __init__(self, timeline: Timeline, policy: Policy) -> None:
        self._timeline, self._policy = timeline, policy
        self._cuts: dict[Candidate, Cut] = {}
        since = thinking.first_rewritable_round(timeline, policy) if policy.prune else len(timeline.rounds)
        found = candidates(timeline, since, arguments=policy.archive_arguments)
        # What the model is still gathering with `recall` is the last thing to go.
        self._pages = [each for each in found if each.piece in self._recalls] if self._recalls else []
        self._found = [each for each in found if each not in self._pages] if self._pages else found
        self._superseded = successors(timeline, self._found)
        self._ages = Ages(timeline, policy, self._superseded)
        self._saved = 0
        self._thinking_kept = list(timeline.signed) if policy.thinking == "drop" else []
        self._is_crowded = False  # whether pruning old turns leaves too little room, so a summary is due
        self.is_needed = not self.fits  # whether the view breaks the budget as it is
        self._follow_policy()
        if policy.max_tokens is not None and self.tokens > policy.max_tokens:
            self._fit(policy.max_tokens)

    @property
    def cuts(self) -> list[Cut]:
        return sorted(self._cuts.values(), key=lambda cut: cut.candidate.piece.position)

    @property
    def tokens(self) -> int:
        return self._timeline.meter.tokens(self._size - self._saved)

    @property
    def fits(self) -> bool:
        return self._policy.max_tokens is None or self.tokens <= self._policy.max_tokens

    @cached_property
    def _size(self) -> int:
        timeline = self._timeline
        return timeline.meter.total + size_of(timeline.open.render(timeline.format), timeline.format)

    @cached_property
    def _recalls(self) -> list[Ask]:
        """The calls to `recall` in the unbroken run of replies, up to the last, that made any."""

        def recalls(round: Round) -> list[Ask]:
            return [] if round.kept_from else [ask for ask in round.asks if is_recall(ask.wish.tool)]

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
            self._saved += thinking.saved_by_dropping(self._thinking_kept.pop(), self._timeline.format)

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
        self._cut_down_to(budget, self._unseen_pages()[::-1], "does_not_fit")
        self._cut_down_to(budget, self._pages, "crowded_out", _CROWDED_OUT)

    def _unseen_pages(self) -> list[Candidate]:
        open, format = self._timeline.open, self._timeline.format
        sizes = {
            ask: size_of(ask.shown, format) for ask in open.asks if ask in self._recalls and not ask.changes
        }
        refusal_size = size_of(DOES_NOT_FIT, format)
        return [
            Candidate(open.number, ask, "result", [], ask, 0, size, size - refusal_size)
            for ask, size in sizes.items()
            if size > refusal_size
        ]

    def turns_to_keep(self, summaries: int) -> int | None:
        """If a summary is due, how many replies it leaves. A second one for the same view leaves only one."""
        if self._policy.summarize is None:
            return None
        if summaries == 0 and self._is_crowded:
            return self._policy.keep_turns
        return 1 if summaries == 1 and not self.fits else None

    def refusal(self) -> CounterfoilError:
        policy, ways = self._policy, ["raise max_tokens", "compact the session"]
        if not policy.prune:
            ways.append("set prune=True")
        elif thinking.first_rewritable_round(self._timeline, policy) and policy.thinking == "keep":
            ways.append('let signed thinking be dropped with thinking="drop"')
        elif not policy.archive_arguments:
            ways.append("set archive_arguments=True")
        return CounterfoilError(
            "over_budget",
            f"With all pruned that may be, the view is about {self.tokens:,} tokens, and max_tokens is "
            f"{policy.max_tokens:,}. Nothing was pruned. To go on, {', '.join(ways)}, or lower inline_chars.",
        )
