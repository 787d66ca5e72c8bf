"""What each request to the model held and cost, beside what it would have with nothing pruned."""

from typing import NamedTuple

from counterfoil.context.meter import Meter
from counterfoil.context.policy import Policy
from counterfoil.context.sizes import BYTES_PER_TOKEN


class Step(NamedTuple):
    """One request, named by the position of its reply. Costs are in tokens of plain input.

    All but `reported_tokens` are estimates. Unpruned, a result that was stored on arrival is still a stub.
    """

    position: int
    tokens: int
    unpruned_tokens: int
    cost: float
    unpruned_cost: float
    reported_tokens: int | None


def steps(meter: Meter, policy: Policy) -> list[Step]:
    read, write = policy.cache_read / BYTES_PER_TOKEN, policy.cache_write / BYTES_PER_TOKEN
    unpruned_before = [0, *(sent.unpruned for sent in meter.sent)]
    return [
        Step(
            sent.position,
            sent.size // BYTES_PER_TOKEN,
            sent.unpruned // BYTES_PER_TOKEN,
            read * sent.cached + write * (sent.size - sent.cached),
            read * before + write * (sent.unpruned - before),
            sent.usage.tokens if sent.usage else None,
        )
        for sent, before in zip(meter.sent, unpruned_before, strict=False)
    ]
