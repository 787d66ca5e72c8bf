"""The outline of a diff, a document or source code: the lines from which a reader picks where to page."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from counterfoil.artifacts.text import clip

_ROW_CHARS = 70
_FEWEST_ROWS = 3

# Each starts at a line feed, which `re` finds far faster than the start of a line.
_DIFF = re.compile(r"\ndiff --git a/(?P<name>[^\n]{1,300}) b/")
_HEADING = re.compile(r"\n(?:```|(?P<name>(?P<depth>#{1,3}) [^\n]+))")
_DEFINITION = re.compile(
    r"\n(?P<depth>\t| {4})?(?P<name>"
    r"(?:export |default |pub |public |private |protected |static |abstract |async ){0,3}"
    r"(?:(?:def|class|fn|func|function|interface|struct|enum|impl|trait) "
    r"(?:\([^\n)]{1,40}\) )?\w+(?= ?[(:<{]| extends | implements | for \w+ \{)"
    r"|(?<=private |\tpublic | public )\w+(?=\()|(?<=async )\w+(?=\()))"
)


class _Mark(NamedTuple):
    offset: int
    depth: int
    name: str


def outline(text: str, max_chars: int) -> str:
    """Rows of `line: name`. Inner levels go first if there is no room, and then rows at even steps."""
    marks = _marks(f"\n{text}")
    rows, line, at = [], 1, 0
    for mark in marks:
        line, at = line + text.count("\n", at, mark.offset), mark.offset
        rows.append((mark.depth, f"{line}: {clip(mark.name.strip(), _ROW_CHARS)}"))
    while rows and _size(rows) > max_chars:
        deepest = max(depth for depth, _ in rows)
        outer = [row for row in rows if row[0] < deepest]
        if len(outer) < 2 * _FEWEST_ROWS:
            break
        rows = outer
    step = _size(rows) // max(max_chars, 1) + 1
    while len(rows[::step]) > 1 and _size(rows[::step]) > max_chars:
        step += 1
    return "\n".join(row for _, row in rows[::step]) if len(rows[::step]) >= _FEWEST_ROWS else ""


def _marks(text: str) -> list[_Mark]:
    if "\ndiff --git " in text[:2_000]:
        return [_Mark(found.start(), 0, found["name"]) for found in _DIFF.finditer(text)]
    # In code, a line that starts with one # is a comment.
    if text[:200].lstrip("\n\ufeff").startswith(("# ", "## ", "---")) and "\n## " in text:
        return list(_headings(text))
    return [_Mark(at.start(), bool(at["depth"]), at["name"]) for at in _DEFINITION.finditer(text)]


def _headings(text: str) -> Iterator[_Mark]:
    in_code = False
    for found in _HEADING.finditer(text):
        if not found["name"]:
            in_code = not in_code
        elif not in_code:
            yield _Mark(found.start(), len(found["depth"]), found["name"])


def _size(rows: list[tuple[int, str]]) -> int:
    return sum(len(row) + 1 for _, row in rows)
