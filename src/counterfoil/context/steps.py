"""What each request to the model held and cost, beside what it would have with nothing pruned."""

from typing import NamedTuple

from counterfoil.context.lazy import Lazy
from counterfoil.context.meter import Meter
from counterfoil.context.policy import Policy
from counterfoil.context.sizes import BYTES_PER_TOKEN


class Step(NamedTuple):
    """One request, named by the position of its reply. Costs are in tokens of plain input.

    All but `reported_tokens` are estimates. Unpruned, a result that was stored on arrival is still a stub.
    The totals are of this request and all before it.
    """

    position: int
    tokens: int
    unpruned_tokens: int
    reported_tokens: int | None
    cost: float
    unpruned_cost: float
    total_cost: float
    total_unpruned_cost: float


class Steps(Lazy[Step]):
    def __init__(self, meter: Meter, policy: Policy) -> None:
        self._sent, self._count = meter.sent, len(meter.sent)
        self._prices = (policy.cache_read / BYTES_PER_TOKEN, policy.cache_write / BYTES_PER_TOKEN)

    def __len__(self) -> int:
        return self._count

    def _item(self, index: int) -> Step:
        sent = self._sent[index]
        total, total_unpruned = sent.totals(*self._prices)
        before, unpruned_before = self._sent[index - 1].totals(*self._prices) if index else (0, 0)
        return Step(
            position=sent.position,
            tokens=sent.size // BYTES_PER_TOKEN,
            unpruned_tokens=sent.unpruned // BYTES_PER_TOKEN,
            reported_tokens=sent.usage.tokens if sent.usage else None,
            cost=total - before,
            unpruned_cost=total_unpruned - unpruned_before,
            total_cost=total,
            total_unpruned_cost=total_unpruned,
        )
