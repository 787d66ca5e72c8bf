"""Diffs as rows, each with its line number on either side."""

import re
from collections.abc import Iterable, Iterator
from difflib import unified_diff
from itertools import islice, takewhile
from typing import NamedTuple

_CONTEXT = 3
_MOST_ROWS = 300
_MOST_LINES_TO_COMPARE = 2_000  # the comparison can take quadratic time
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_KINDS = {"+": "added", "-": "removed", " ": "same"}


class Row(NamedTuple):
    kind: str  # added, removed, same, or gap for what is no line of the file
    text: str
    old: int | None = None
    new: int | None = None


def between(before: str, after: str) -> list[Row]:
    old, new = _lines(before), _lines(after)
    skipped = max(_shared(old, new) - _CONTEXT, 0)
    old, new = old[skipped:], new[skipped:]
    if (same_end := _shared(old[::-1], new[::-1]) - 2 * _CONTEXT) > 0:
        old, new = old[:-same_end], new[:-same_end]
    if max(len(old), len(new)) > _MOST_LINES_TO_COMPARE:
        return parsed(["@@ -1 +1", *(f"-{line}" for line in old), *(f"+{line}" for line in new)], skipped)
    return parsed(unified_diff(old, new, n=_CONTEXT), skipped)


def _shared(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _lines(text: str) -> list[str]:
    """With their endings, so that a change to those alone shows too."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def parsed(unified: Iterable[str], skipped: int = 0) -> list[Row]:
    rows = list(islice(_rows(unified, skipped), _MOST_ROWS + 1))
    if len(rows) > _MOST_ROWS:
        rows[-1] = Row("gap", "The rest of the diff is left out.")
    return rows


def _rows(unified: Iterable[str], skipped: int) -> Iterator[Row]:
    old = new = -1
    for line in unified:
        if hunk := _HUNK.match(line):
            if old >= 0:
                yield Row("gap", "⋯")
            old, new = int(hunk[1]) + skipped, int(hunk[2]) + skipped
        elif old >= 0 and (kind := _KINDS.get(line[:1])):
            text = line[1:].rstrip("\r\n")
            yield Row(kind, text, None if kind == "added" else old, None if kind == "removed" else new)
            old, new = old + (kind != "added"), new + (kind != "removed")
        elif line and not line.startswith(("--- ", "+++ ")):
            yield Row("gap", line)
