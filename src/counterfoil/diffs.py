"""What two texts share: at their ends, which a diff need not compare, and line by line."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from operator import eq

_MOST_EDITS = 600  # in one search, which takes their square in time
_MOST_SEARCHES = 10


def shared(left: Iterable[str], right: Iterable[str]) -> int:
    """How many lines, or characters, the two have in common at their start."""
    return sum(takewhile(bool, map(eq, left, right)))


def trimmed(old: list[str], new: list[str], context: int = 0) -> tuple[int, list[str], list[str]]:
    """How many lines went from the start, and each side with only `context` lines of the common ends."""
    head = shared(old, new)
    tail = shared(reversed(old[head:]), reversed(new[head:]))
    head, tail = max(head - context, 0), max(tail - context, 0)
    return head, old[head : len(old) - tail], new[head : len(new) - tail]


def shared_lines(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    """In order, the indexes on both sides of the lines that stay. Past thousands of edits, it misses some."""
    head = shared(old, new)
    tail = shared(reversed(old[head:]), reversed(new[head:]))
    yield from ((at, at) for at in range(head))
    # Leaving out the lines that only one side has makes a rewrite as quick as a small edit.
    both = set(old[head : len(old) - tail]).intersection(new[head : len(new) - tail])
    left, right = ([at for at in range(head, len(side) - tail) if side[at] in both] for side in (old, new))
    for _ in range(_MOST_SEARCHES):
        pairs, x, y = _search([old[at] for at in left], [new[at] for at in right])
        yield from ((left[old_at], right[new_at]) for old_at, new_at in pairs)
        left, right = left[x:], right[y:]
        if not (left and right):
            break
    yield from ((len(old) - back, len(new) - back) for back in range(tail, 0, -1))


def _search(old: list[str], new: list[str]) -> tuple[list[tuple[int, int]], int, int]:
    """Myers's algorithm. It gives the pairs on its furthest path, and where in each side that ends."""
    # After each number of edits, by diagonal: where its last run of equal lines starts and ends in `old`,
    # and the diagonal before.
    rounds: list[dict[int, tuple[int, int, int]]] = []
    reached, is_done = {1: (0, 0, 0)}, False
    while not is_done and len(rounds) <= _MOST_EDITS:
        before, reached = reached, {}
        for k in range(-len(rounds), len(rounds) + 1, 2):
            added = before[k + 1][1] if k + 1 in before else -1
            removed = before[k - 1][1] + 1 if k - 1 in before else -1
            start = x = max(added, removed)
            if 0 <= x <= len(old) and x - k <= len(new):
                while x < len(old) and x - k < len(new) and old[x] == new[x - k]:
                    x += 1
                reached[k] = (start, x, k + 1 if added >= removed else k - 1)
                is_done |= (x, x - k) == (len(old), len(new))
        rounds.append(reached)
    k = last = max(reached, key=lambda k: 2 * reached[k][1] - k)
    pairs: list[tuple[int, int]] = []
    for each in reversed(rounds):
        start, end, earlier = each[k]
        pairs += [(x, x - k) for x in reversed(range(start, end))]
        k = earlier
    return pairs[::-1], reached[last][1], reached[last][1] - last
