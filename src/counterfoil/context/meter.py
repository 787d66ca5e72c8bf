"""The size of a view as it grows and is rewritten, and how much of it a prompt cache holds.

A cache is taken to hit only on the whole of an earlier request, which every provider can do.
"""

import math
from bisect import bisect_right
from typing import Any

import msgspec

from counterfoil.context.sizes import BYTES_PER_TOKEN
from counterfoil.context.usage import Usage, read_usage

_SHORTEST_CACHE_LIFE_MS = 5 * 60 * 1000
_SMALLEST_CACHED_SIZE = 1_024 * BYTES_PER_TOKEN  # providers cache nothing shorter
_SMALLEST_TELLING_SIZE = 2_000  # in less, the system prompt and tools drown the messages
_COMPARED_REPORTS = 20


class Sent(msgspec.Struct, array_like=True, gc=False):
    """A request that the model has replied to. The totals are of it and all before it.

    The index of stretches stores these.
    """

    position: int = 0  # of the reply
    at_ms: int = 0
    size: int = 0
    cached: int = 0
    unpruned: int = 0
    total_read: int = 0
    total_written: int = 0
    total_unpruned_read: int = 0
    usage: Usage | None = None

    def totals(self, read: float, write: float) -> tuple[float, float]:
        """The bill so far at these prices, and what it would be unpruned."""
        return (
            read * self.total_read + write * self.total_written,
            read * self.total_unpruned_read + write * self.unpruned,
        )


class Meter:
    def __init__(self) -> None:
        self.sizes: list[int] = []  # of each closed round, as it is shown now
        self.total = 0  # of the view up to the open round
        self.sent: list[Sent] = []
        # The requests that are still prefixes of the view: how many rounds each held, and its size.
        self.prefixes: list[tuple[int, int]] = [(0, 0)]
        self._reports: list[tuple[int, int]] = []  # the latest sizes, with the tokens reported for them
        self._cold_after_ms = math.inf

    def request(self, position: int, at_ms: int, size: int, unpruned_size: int) -> None:
        """The model has replied, and so closed a round of this size."""
        self.sizes.append(size)
        self.total += size
        last, cached = self.sent[-1] if self.sent else Sent(), self.prefixes[-1][1]
        read, written = last.total_read + cached, last.total_written + self.total - cached
        unpruned, unpruned_read = last.unpruned + unpruned_size, last.total_unpruned_read + last.unpruned
        self.sent.append(Sent(position, at_ms, self.total, cached, unpruned, read, written, unpruned_read))
        self.prefixes.append((len(self.sizes), self.total))

    def report(self, reported: dict[str, Any]) -> None:
        last = self.sent[-1]
        if last.usage or not (usage := read_usage(reported)):
            return
        last.usage = usage
        self._reports = [*self._reports[-_COMPARED_REPORTS:], (last.size, usage.tokens)]
        if usage.cached is None or last.cached < _SMALLEST_CACHED_SIZE:
            return
        pause_ms = last.at_ms - self.sent[-2].at_ms
        if usage.cached == 0:  # after a short pause nothing has expired, so nothing is being cached
            self._cold_after_ms = pause_ms if pause_ms >= _SHORTEST_CACHE_LIFE_MS else -math.inf
        elif pause_ms >= self._cold_after_ms:
            self._cold_after_ms = math.inf

    def is_cold(self, now_ms: int) -> bool:
        """Whether the session has been idle for as long as last made the cache miss.

        Not straight after a rewrite: if every request were rewritten, none could show the cache to be back.
        """
        last = self.sent[-1]
        return last.cached >= _SMALLEST_CACHED_SIZE and now_ms - last.at_ms >= self._cold_after_ms

    def tokens(self, size: int) -> int:
        """A request's tokens. Reports add what the view does not hold, and correct the rate, upwards only."""
        estimate = size / BYTES_PER_TOKEN
        if not self._reports:
            return math.ceil(estimate)
        last_size, last_tokens = self._reports[-1]
        far_size, far_tokens = max(self._reports, key=lambda report: abs(report[0] - last_size))
        if abs(far_size - last_size) >= _SMALLEST_TELLING_SIZE:
            rate = (far_tokens - last_tokens) / (far_size - last_size)
        else:
            rate = last_tokens / last_size if last_size >= _SMALLEST_TELLING_SIZE else 0
        rate = min(max(rate, 1 / BYTES_PER_TOKEN), 1)
        return math.ceil(max(estimate, last_tokens + rate * (size - last_size)))

    def rewrite(self, number: int, size: int) -> None:
        self.total += size - self.sizes[number]
        self.sizes[number] = size
        while self.prefixes[-1][0] > number:
            self.prefixes.pop()

    def restart(self, head_size: int, first: int) -> None:
        """The view now starts with a summary, and goes on with the round `first`."""
        self.total = head_size + sum(self.sizes[first:])
        del self.prefixes[1:]

    def cached_before(self, number: int) -> int:
        """How much the cache would still hold if this round were rewritten."""
        return self.prefixes[bisect_right(self.prefixes, (number + 1,)) - 1][1]
