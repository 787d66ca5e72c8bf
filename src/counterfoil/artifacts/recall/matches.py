"""The matches of a search, as a model reads them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from counterfoil.artifacts.bodies.read import clip, start_within, weight
from counterfoil.artifacts.recall.search import Match, OutOfTime

LEGEND = "Matches read line:offset: text"


@dataclass(frozen=True)
class Listing:
    """Matches with their context. If there may be more, the search goes on from `next_offset`."""

    text: str
    count: int
    next_offset: int | None


def listing(matches: Iterable[Match], max_chars: int, max_matches: float = math.inf) -> Listing:
    """As many of one body's matches as fit, in grep's manner. The first is cut to fit if need be."""
    rows: list[str] = []
    trailing: list[str] = []  # the last match's context, which the next match may take over
    count = used = last_line = 0
    next_offset = None
    try:
        for match in matches:
            before, after = match.context()
            gap = match.line - last_line - 1
            kept = trailing[: max(gap, 0)]
            before = before[max(len(before) - (gap - len(kept)), 0) :]
            new = [*kept, *(["--"] if count and gap > len(kept) + len(before) else [])]
            new += _numbered(before, match.line - len(before))
            new.append(row := f"{match.line}:{match.offset}: {match.text}")
            following = _numbered(after, match.line + 1)
            if used + _size(new) + _size(following) > max_chars or count >= max_matches:
                if count:
                    next_offset = match.offset
                    break
                new, following = [clip(row, len(start_within(row, max_chars)))], []
            rows += new
            count, used, last_line, trailing = count + 1, used + _size(new), match.line, following
    except OutOfTime as stopped:
        next_offset = stopped.offset
    return Listing("\n".join(rows + trailing), count, next_offset)


def _numbered(lines: list[str], first: int) -> list[str]:
    return [f"{number}- {text}" for number, text in enumerate(lines, first)]


def _size(rows: list[str]) -> int:
    return sum(weight(row) + 1 for row in rows)
