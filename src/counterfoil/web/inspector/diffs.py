"""Unified diffs as rows for a page. Whatever a page leaves out, it counts, and links to."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

from counterfoil.diffs import shared
from counterfoil.web.inspector.visits import Slice, Visit

_PAGE_ROWS = 3_000  # of all the diffs on a page
_FILE_ROWS, _FEWEST_ROWS = 1_000, 40
_LINE_CHARS = 600
_HUNKS = re.compile(r"(?m)^--- .*\n\+\+\+ .*\n(?=@@ -)")
_HUNK = re.compile(r"@@ -(\d+),\d+ \+(\d+)")
_KINDS = {"+": "added", "-": "removed", " ": "same"}


class Row(NamedTuple):
    """`kind` is added, removed or same. A gap stands for unchanged lines, and a cut for `left_out` rows."""

    kind: str
    text: str = ""
    old: int | None = None
    new: int | None = None
    differs: tuple[int, int] = (0, 0)  # the characters in which it differs from its counterpart
    left_out: int = 0
    is_clipped: bool = False


@dataclass(kw_only=True)
class Diff:
    """`remarks` say what no line shows, or why there are no lines. `page` is set if it is shown whole."""

    remarks: list[str]
    rows: list[Row] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    page: Slice | None = None

    @property
    def is_clipped(self) -> bool:
        return any(row.is_clipped for row in self.rows)


class Diffs:
    """Those of one page, which share its room. With `whole` in its address, a page has one file's alone."""

    def __init__(self, visit: Visit) -> None:
        self._visit, self._room = visit, _PAGE_ROWS

    def is_wanted(self, path: str) -> bool:
        """An address cannot spell a name that is not Unicode."""
        return self._visit.text("whole") in ("", path.encode(errors="replace").decode())

    def of(self, texts: Mapping[str, str]) -> dict[str, Diff]:
        return {path: self._of(text) for path, text in texts.items() if self.is_wanted(path)}

    def _of(self, unified: str) -> Diff:
        words, *hunks = _HUNKS.split(unified, maxsplit=1)
        rows = list(_rows(hunks[0].split("\n"))) if hunks else []
        added, removed = (sum(row.kind == kind for row in rows) for kind in ("added", "removed"))
        diff = Diff(remarks=[line for line in words.split("\n") if line], added=added, removed=removed)
        if self._visit.text("whole"):
            diff.page = self._visit.paged(rows, _PAGE_ROWS)
            diff.rows = _compared(list(diff.page.rows))
        else:
            fitting = _shortened(rows, min(self._room, _FILE_ROWS) if self._room >= _FEWEST_ROWS else 0)
            diff.rows = list(map(_clipped, _compared(fitting)))
            self._room -= len(fitting)
        return diff


def _rows(lines: list[str]) -> Iterator[Row]:
    old = new = -1
    for line in lines:
        if hunk := _HUNK.match(line):
            if old >= 0:
                yield Row("gap")
            old, new = int(hunk[1]), int(hunk[2])
        else:
            kind = _KINDS[line[0]]
            yield Row(kind, line[1:], None if kind == "added" else old, None if kind == "removed" else new)
            old, new = old + (kind != "added"), new + (kind != "removed")


def _shortened(rows: list[Row], most: int) -> list[Row]:
    """Long runs are cut first, so that a rewrite shows some of both its sides."""
    if len(rows) <= most:
        return rows
    kept: list[Row] = []
    taken, longest = 0, min(most // 3, 2 * _FEWEST_ROWS)
    for _, each in groupby(rows, attrgetter("kind")):
        if len(kept) + longest >= most:
            return [*kept, _cut(rows[taken:])]
        run = list(each)
        kept += [*run[:longest], _cut(run[longest:])] if run[longest:] else run
        taken += len(run)
    return kept


def _cut(rows: list[Row]) -> Row:
    return Row("cut", left_out=sum(row.kind != "gap" for row in rows))


def _compared(rows: list[Row]) -> list[Row]:
    """Where lines replace as many others, each is set against the one that it replaces."""
    runs = [list(run) for _, run in groupby(rows, attrgetter("kind"))]
    for removed, added in pairwise(runs):
        if (removed[0].kind, added[0].kind, len(removed)) != ("removed", "added", len(added)):
            continue
        for at, (old, new) in enumerate(zip(removed, added, strict=True)):
            head = shared(old.text, new.text)
            tail = shared(reversed(old.text[head:]), reversed(new.text[head:]))
            if 3 * (head + tail) >= max(len(old.text), len(new.text)) or head > _LINE_CHARS // 2:
                removed[at] = old._replace(differs=(head, len(old.text) - tail))
                added[at] = new._replace(differs=(head, len(new.text) - tail))
    return [row for run in runs for row in run]


def _clipped(row: Row) -> Row:
    """To the part of a long line where it starts to differ."""
    if len(row.text) <= _LINE_CHARS:
        return row
    start = max(row.differs[0] - _LINE_CHARS // 4, 0)
    lead, end = "…" * bool(start), start + _LINE_CHARS
    first, last = (min(at, end) - start + len(lead) for at in row.differs)
    text = lead + row.text[start:end] + "…" * (end < len(row.text))
    return row._replace(text=text, differs=(first, last), is_clipped=True)
