"""The size of a view as it grows and is rewritten, and how much of it a prompt cache holds.

A cache is taken to hit only on the whole of an earlier request, which every provider can do.
"""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any

from counterfoil.context.formats.base import Format, Message
from counterfoil.context.sizes import size_of
from counterfoil.context.usage import Usage, read_usage


@dataclass(slots=True)
class Sent:
    """A request that the model has replied to."""

    position: int  # of the reply
    at_ms: int
    size: int
    cached: int
    unpruned: int
    usage: Usage | None = None


class Meter:
    def __init__(self) -> None:
        self.sizes: list[int] = []  # of each closed round, as it is shown now
        self.total = 0  # of the view up to the open round
        self.sent: list[Sent] = []
        self.reported: list[Sent] = []
        # The requests that are still prefixes of the view: how many rounds each held, and its size.
        self.prefixes: list[tuple[int, int]] = [(0, 0)]

    def request(
        self, position: int, at_ms: int, shown: list[Message], whole: list[Message], format: Format
    ) -> None:
        """The model has replied to a view whose last round was `shown`, and was `whole` when given."""
        size = size_of(shown, format)
        self.sizes.append(size)
        self.total += size
        unpruned = self.sent[-1].unpruned if self.sent else 0
        unpruned += size if whole is shown else size_of(whole, format)
        self.sent.append(Sent(position, at_ms, self.total, self.prefixes[-1][1], unpruned))
        self.prefixes.append((len(self.sizes), self.total))

    def report(self, usage: dict[str, Any]) -> None:
        last = self.sent[-1]
        if last.usage is None and (found := read_usage(usage)):
            last.usage = found
            self.reported.append(last)

    def rewrite(self, number: int, shown: list[Message], format: Format) -> None:
        size = size_of(shown, format)
        self.total += size - self.sizes[number]
        self.sizes[number] = size
        while self.prefixes[-1][0] > number:
            self.prefixes.pop()

    def restart(self, head: list[Message], first: int, format: Format) -> None:
        self.total = size_of(head, format) + sum(self.sizes[first:])
        del self.prefixes[1:]

    def cached_before(self, number: int) -> int:
        """How much the cache would still hold if this round were rewritten."""
        return self.prefixes[bisect_right(self.prefixes, (number + 1,)) - 1][1]
