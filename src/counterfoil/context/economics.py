"""Whether a rewrite pays, and from where.

A stale result pays rent: every request reads it from the cache. Removing it has a price: all that follows
it is written to the cache again. As in any choice between renting and buying, it is time to buy once the
rent has reached the price. Each point to cut from has its own rent and price, and the best one wins.
"""

import math

from counterfoil.context.candidates import Candidate, Successor
from counterfoil.context.policy import Policy
from counterfoil.context.timeline import Timeline

# A session that has run long is likely to go on. This share of its length counts as rent still to come.
_HORIZON = 0.25
# A rewrite is a bet that the session goes on. None may take the bill so far above this share of unpruned.
_WORST_BILL = 1.14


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
        coming += read * candidate.saving * now * turns * _HORIZON
        price = (write - read) * (cached - meter.cached_before(candidate.round)) - write * saved
        if paid + coming - price > best_gain:
            best_gain, best_paid, best_price, best = paid + coming - price, paid, price, index
    # Every rewrite pays for the recent turns again, so waiting for more to go stale saves that much.
    recent = sum(meter.sizes[max(turns - policy.keep_turns + 1, timeline.first) :])
    # If the best cut is too dear as yet, a lesser one would only put it off further.
    return stale[best:] if best_paid >= (write - read) * recent and best_price <= allowance else []
