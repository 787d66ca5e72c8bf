"""What each request to the model held and cost, beside what it would have with nothing pruned."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from counterfoil.context.fold.meter import BYTES_PER_TOKEN, Meter
from counterfoil.context.history.bill import reported_cost
from counterfoil.context.history.lazy import Lazy
from counterfoil.context.policy import Policy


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
    """The estimates cover the messages alone. `reports` gives the usage that the provider reported.

    `restarts` are the positions at which a host compacted. That is none of a policy's saving, so what the
    requests would have been unpruned starts anew there too.
    """

    def __init__(
        self,
        meter: Meter,
        policy: Policy,
        reports: Callable[[], list[dict[str, Any]]] = list,
        restarts: Iterable[int] = (),
    ) -> None:
        self._sent, self._count = meter.sent, len(meter.sent)
        self._prices = (policy.cache_read / BYTES_PER_TOKEN, policy.cache_write / BYTES_PER_TOKEN)
        self._policy, self._reports = policy, reports
        self._starts: list[tuple[int, float]] = []  # each first request after a restart, and the total before
        for first in sorted({bisect_right(meter.sent, at, key=attrgetter("position")) for at in restarts}):
            if 0 < first < self._count:
                self._starts.append((first, self._unpruned(first - 1)[1]))

    @cached_property
    def reported_cost(self) -> float | None:
        """All the input that was reported, with the system prompt, the tools and every cache miss."""
        return reported_cost(self._reports(), self._policy)

    @property
    def saved_share(self) -> float | None:
        """What pruning has saved, as a share of what the reported input would have cost without it."""
        if not self or not self.reported_cost:
            return None
        saved = self[-1].total_unpruned_cost - self[-1].total_cost
        return saved / (self.reported_cost + max(saved, 0))

    def __len__(self) -> int:
        return self._count

    def _item(self, index: int) -> Step:
        sent = self._sent[index]
        total, (unpruned, total_unpruned) = sent.totals(*self._prices)[0], self._unpruned(index)
        before = self._sent[index - 1].totals(*self._prices)[0] if index else 0
        unpruned_before = self._unpruned(index - 1)[1] if index else 0
        return Step(
            position=sent.position,
            tokens=sent.size // BYTES_PER_TOKEN,
            unpruned_tokens=unpruned // BYTES_PER_TOKEN,
            reported_tokens=sent.usage.tokens if sent.usage else None,
            cost=total - before,
            unpruned_cost=total_unpruned - unpruned_before,
            total_cost=total,
            total_unpruned_cost=total_unpruned,
        )

    def _unpruned(self, index: int) -> tuple[int, float]:
        """The size of a request with nothing pruned, and the bill so far."""
        sent, total = self._sent[index], self._sent[index].totals(*self._prices)[1]
        if not (count := bisect_right(self._starts, (index, math.inf))):
            return sent.unpruned, total
        (first, before), (read, write) = self._starts[count - 1], self._prices
        start = self._sent[first]
        dropped = start.unpruned - start.size
        since = total - start.totals(read, write)[1] - read * dropped * (index - first)
        return sent.unpruned - dropped, before + write * start.size + since
