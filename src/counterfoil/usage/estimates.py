"""Where the money went. Providers report only totals, so all of this is estimated.

A request is the fixed start, then what the last request held, then what is new. A cache miss is charged what
it cost beyond a hit, and the rest is priced as if it had hit, so no dollar is counted twice.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil.usage.prices import FREE, Price
from counterfoil.usage.requests import Request, Result

_CHARS_PER_TOKEN = 2.8  # of tool results, in real runs of Claude Code
_SMALLEST_MISS = 1_024  # providers cache in blocks, and nothing shorter than this
_CACHE_MS, _LONG_CACHE_MS = 5 * 60_000, 60 * 60_000
LARGEST = 5

Part = tuple[str, str, int, int, float]  # "start", "miss" or "result"; the cause or tool; then as a Share
Largest = tuple[float, int, int, str]  # a result's dollars, tokens, position and tool


@dataclass(kw_only=True)
class Share:
    """`count` is of requests, or for a tool of its results. `dollars` leaves out models without a price."""

    count: int = 0
    tokens: int = 0
    dollars: float = 0.0

    def _add(self, tokens: int, dollars: float) -> None:
        self.count, self.tokens, self.dollars = self.count + 1, self.tokens + tokens, self.dollars + dollars


@dataclass(frozen=True, kw_only=True)
class LargeResult:
    """`dollars` is for every request that held it."""

    session: str
    position: int
    tool: str
    tokens: int
    dollars: float


@dataclass(kw_only=True)
class Estimates:
    """`cache_misses` is by cause: pause, compaction, model, pruning or other. `results` is by tool."""

    fixed_start: Share = field(default_factory=Share)
    cache_misses: dict[str, Share] = field(default_factory=dict)
    results: dict[str, Share] = field(default_factory=dict)
    largest_results: list[LargeResult] = field(default_factory=list)


class _Held(NamedTuple):
    result: Result
    tokens: int
    paid_before: float  # so that what a token of it has cost is `paid` less this
    counted_before: int


class Estimator:
    """Goes through one session. A request with no price given is not part of the answer."""

    def __init__(self, requests: Sequence[Request], prices: Sequence[Price | None]) -> None:
        self.largest: list[Largest] = []
        self._shares: defaultdict[tuple[str, str], Share] = defaultdict(Share)
        self._held: dict[int, _Held] = {}
        self._paid, self._counted = 0.0, 0  # for a token that every request held, and how many there were
        start = next((request.tokens.input for request in requests if request.is_single), 0)
        caches = any(request.tokens.read for request in requests)
        last: Request | None = None
        for request, price in zip(requests, prices, strict=True):
            self._release(list(self._held) if request.is_after_compaction else request.replaced)
            missed = _missed(last, request) if caches else 0
            if price and last and missed:
                self._shares["miss", _cause(last, request)]._add(
                    missed, missed * (price.fresh - price.cached)
                )
            self._charge(request, price, start, last.size if last else 0, request.tokens.read + missed)
            last = request
        self._release(list(self._held))

    def parts(self) -> list[Part]:
        return [(*key, share.count, share.tokens, share.dollars) for key, share in self._shares.items()]

    def _charge(self, request: Request, price: Price | None, start: int, old: int, hit: int) -> None:
        size, rates = request.tokens.input, price or FREE

        def rate(first: int, end: int) -> float:
            share = min(max((hit - first) / max(end - first, 1), 0), 1)
            return share * rates.cached + (1 - share) * rates.fresh

        if price and (start := min(start, size)):
            self._shares["start", ""]._add(start, start * rate(0, start))
        self._paid += rate(start, old)
        wanted = sum(result.chars for result in request.results) / _CHARS_PER_TOKEN
        has_only_grown = 0 < old < size and not (request.replaced or request.is_after_compaction)
        scale = min((size - old if has_only_grown else size) / wanted, 1) if wanted else 0
        for result in request.results:
            tokens = round(result.chars / _CHARS_PER_TOKEN * scale)
            paid_before = self._paid - rate(size - round(wanted * scale), size)
            self._held[result.position] = _Held(result, tokens, paid_before, self._counted)
        self._counted += price is not None

    def _release(self, positions: list[int]) -> None:
        for position in positions:
            if (held := self._held.pop(position, None)) and self._counted > held.counted_before:
                tool, dollars = held.result.tool, held.tokens * max(self._paid - held.paid_before, 0)
                self._shares["result", tool]._add(held.tokens, dollars)
                self.largest.append((dollars, held.tokens, position, tool))
        if positions:
            self.largest = heapq.nlargest(LARGEST, self.largest)


def _missed(last: Request | None, request: Request) -> int:
    """The tokens that the cache would have held, had the request only added to the last one."""
    missed = min(last.size, request.tokens.input) - request.tokens.read if last and request.is_single else 0
    return missed if missed >= _SMALLEST_MISS else 0


def _cause(last: Request, request: Request) -> str:
    if request.model != last.model:
        return "model"
    if request.is_after_compaction:
        return "compaction"
    if request.at_ms - last.at_ms > (_LONG_CACHE_MS if last.tokens.written_for_an_hour else _CACHE_MS):
        return "pause"
    return "pruning" if request.replaced else "other"
