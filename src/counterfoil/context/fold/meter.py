"""The size of a view as it grows and is rewritten, and how much of it a prompt cache holds.

Sizes are in bytes of JSON, of which about four make a token. A cache is taken to hit only on the whole of an
earlier request, which every provider can do.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from counterfoil.formats.base import Format
from counterfoil.formats.describe import attached_in
from counterfoil.formats.usage import Usage, last_pass, read_usage
from counterfoil.values import strict

BYTES_PER_TOKEN = 4
IMAGE_SIZE = 1_500 * BYTES_PER_TOKEN  # providers scale an image down to about this, whatever its file's size

# A document or a sound costs by its pages or seconds, which its size only hints at. Reports correct this.
_ATTACHED_BYTES_PER_TOKEN = 500
_SIGNS_OF_ATTACHMENTS = (b"base64", b"input_audio", b"file_data", b"image_generation_call")

_encode = msgspec.json.Encoder().encode


def size_of(value: Any, format: Format, *, images_only: bool = False) -> int:
    """Format 1 took every attachment but an image for text, and its rounds are still measured so."""
    try:
        encoded = _encode(value)
    except UnicodeEncodeError:  # a fold must get past any event
        encoded = _encode(strict(value))
    if len(encoded) < IMAGE_SIZE or images_only:
        has_any = b"base64" in encoded
    else:
        has_any = any(sign in encoded for sign in _SIGNS_OF_ATTACHMENTS)
    return len(encoded) + (_for_attachments(value, format, images_only) if has_any else 0)


def _for_attachments(value: Any, format: Format, images_only: bool) -> int:
    if image := format.image_in(value):
        return IMAGE_SIZE - len(image.base64)
    if not images_only and isinstance(value, dict) and (chars := len(attached_in(value))):
        return min(IMAGE_SIZE + chars * 3 // 4 // _ATTACHED_BYTES_PER_TOKEN * BYTES_PER_TOKEN - chars, 0)
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(_for_attachments(child, format, images_only) for child in children)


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


@dataclass(slots=True)
class Meter:
    sizes: list[int] = field(default_factory=list)  # of each closed round, as it is shown now
    total: int = 0  # of the view up to the open round
    sent: list[Sent] = field(default_factory=list)
    # The requests that are still prefixes of the view: how many rounds each held, and its size.
    prefixes: list[tuple[int, int]] = field(default_factory=lambda: [(0, 0)])
    reports: list[tuple[int, int]] = field(default_factory=list)  # the latest sizes, with their tokens
    cold_after_ms: int | float = math.inf

    def without(self, count: int) -> "Meter":
        """Less that many rounds after round 0, all of which a summary has replaced."""
        return replace(
            self,
            sizes=self.sizes[:1] + self.sizes[count + 1 :],
            sent=self.sent[count:],
            prefixes=[(rounds and rounds - count, size) for rounds, size in self.prefixes],
        )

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
        self.reports = [*self.reports[-_COMPARED_REPORTS:], (last.size, usage.tokens)]
        if usage.cached is None or last.cached < _SMALLEST_CACHED_SIZE:
            return
        pause_ms = last.at_ms - self.sent[-2].at_ms
        if usage.cached == 0:  # after a short pause nothing has expired, so nothing is being cached
            self.cold_after_ms = pause_ms if pause_ms >= _SHORTEST_CACHE_LIFE_MS else -math.inf
        elif pause_ms >= self.cold_after_ms:
            self.cold_after_ms = math.inf

    def report_sum(self, reported: dict[str, Any], reply_size: int) -> None:
        """A sum says nothing of the context's size. The last pass does, and it had read most of the reply."""
        last = self.sent[-1]
        if last.usage:
            return
        last.usage = last_pass(reported) or read_usage(reported)
        if usage := last_pass(reported):
            self.reports = [*self.reports[-_COMPARED_REPORTS:], (last.size + reply_size, usage.tokens)]

    def forget_reports(self) -> None:
        self.reports = []

    def is_cold(self, now_ms: int) -> bool:
        """Whether the session has been idle for as long as last made the cache miss.

        Not straight after a rewrite: if every request were rewritten, none could show the cache to be back.
        """
        last = self.sent[-1]
        return last.cached >= _SMALLEST_CACHED_SIZE and now_ms - last.at_ms >= self.cold_after_ms

    def tokens(self, size: int) -> int:
        """A request's tokens. Reports add what the view does not hold, and correct the rate, upwards only."""
        estimate = size / BYTES_PER_TOKEN
        if not self.reports:
            return math.ceil(estimate)
        last_size, last_tokens = self.reports[-1]
        far_size, far_tokens = max(self.reports, key=lambda report: abs(report[0] - last_size))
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
