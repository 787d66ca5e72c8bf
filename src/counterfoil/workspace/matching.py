"""Literal replacement in a text: where `old` is, and what the text becomes."""

import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from counterfoil.workspace import diffs, misses
from counterfoil.workspace.text import Text, with_line_feeds

_PLACES_IN_DIFF = 3
_PLACES_COUNTED = 1_000
_PIECES_HELD = 10_000


@dataclass(frozen=True)
class Replacement:
    old: str
    new: str
    all: bool = False
    line: int | None = None


class Miss(Exception):
    """`old` is absent or ambiguous. `explanation` goes on from the words "`old`"."""

    def __init__(self, code: str, explanation: str) -> None:
        self.code, self.explanation = code, explanation


class Overgrown(Exception):
    """The text would be over its limit, so it was not made."""


class Revision:
    """A text under the replacements of one call. Each applies to the result of those before it."""

    def __init__(self, text: Text, most_chars: int = sys.maxsize) -> None:
        self.text, self._most_chars = text, most_chars
        self.diff: list[str] = []
        self.places = 0
        # For each replacement that moved lines: the last line of each place, and by how much.
        self._moves: list[tuple[Sequence[int], int]] = []

    def apply(self, edit: Replacement) -> None:
        text, old = self.text, with_line_feeds(edit.old)
        new = edit.new if old == edit.old else with_line_feeds(edit.new)
        # An edit that is about the line endings themselves is taken to the letter.
        verbatim = old == with_line_feeds(edit.new) or ("\r" in old and old not in text.plain)
        verbatim = verbatim and edit.old in text.raw
        within, old, new = (text.raw, edit.old, edit.new) if verbatim else (text.plain, old, new)
        starts = self._choose(within, old, edit)
        if len(within) + len(starts) * (len(new) - len(old)) > self._most_chars:
            raise Overgrown
        if verbatim:
            spans = ((start, start + len(old), new) for start in starts)
        else:
            raw_spans = ((text.raw_offset(start), text.raw_offset(start + len(old))) for start in starts)
            spans = ((start, end, text.with_own_endings(new, start, end)) for start, end in raw_spans)
        self._note(within, starts, old, new)
        self.text = Text(_spliced(text.raw, spans), text.encoding)

    def _choose(self, within: str, old: str, edit: Replacement) -> Sequence[int]:
        if edit.line is None:
            found = _starts(within, old, overlapping=not edit.all)
        else:
            found = _starts_on_line(within, old, self._moved(edit.line), overlapping=not edit.all)
        starts = array("q", found if edit.all else islice(found, 2))
        if len(starts) == 1 or (starts and edit.all):
            return starts
        if old not in within:
            raise Miss("no_match", misses.absent(self.text.plain, old, edit.new))
        everywhere = list(islice(_starts(within, old, overlapping=True), _PLACES_COUNTED))
        lines = [self._unmoved(line) for line in _lines_of(within, everywhere)]
        if not starts:
            raise Miss("no_match", misses.elsewhere(lines, edit.line))
        more = len(everywhere) == _PLACES_COUNTED
        raise Miss("ambiguous_match", misses.ambiguous(within, everywhere, lines, more=more))

    def _moved(self, line: int) -> int:
        """Where a line of the file, as it was before this call, is now."""
        for last_lines, by in self._moves:
            line += by * sum(last < line for last in last_lines)
        return line

    def _unmoved(self, line: int) -> int:
        for last_lines, by in reversed(self._moves):
            line -= by * sum(last + by * count < line for count, last in enumerate(last_lines, 1))
        return line

    def _note(self, within: str, starts: Sequence[int], old: str, new: str) -> None:
        if by := new.count("\n") - old.count("\n"):
            more = old.count("\n", 0, -1)
            self._moves.append((array("q", (line + more for line in _lines_of(within, starts))), by))
        for start, line in zip(starts[:_PLACES_IN_DIFF], _lines_of(within, starts), strict=False):
            self.diff += diffs.of_replacement(within, start, old, new, line)
        self.places += len(starts)


def _starts(
    text: str, old: str, begin: int = 0, end: int | None = None, *, overlapping: bool
) -> Iterator[int]:
    while (start := text.find(old, begin, end)) >= 0:
        yield start
        begin = start + (1 if overlapping else len(old))


def _starts_on_line(text: str, old: str, line: int, *, overlapping: bool) -> Iterator[int]:
    """Matches that start on the line or, if there are none, those that run into it."""
    if not 1 <= line <= text.count("\n") + 1:
        return iter(())
    rest = text.split("\n", line - 1)[-1]
    begin = len(text) - len(rest)
    end = begin + (rest.find("\n") + 1 or len(rest)) + len(old) - 1
    if text.find(old, begin, end) < 0:
        begin = max(begin - len(old) + 1, 0)
    return _starts(text, old, begin, end, overlapping=overlapping)


def _lines_of(text: str, starts: Sequence[int]) -> Iterator[int]:
    line, counted_to = 1, 0
    for start in starts:
        line += text.count("\n", counted_to, start)
        counted_to = start
        yield line


def _spliced(raw: str, spans: Iterable[tuple[int, int, str]]) -> str:
    pieces, joined, copied_to = [], [], 0
    for start, end, new in spans:
        pieces += [raw[copied_to:start], new]
        copied_to = end
        if len(pieces) > _PIECES_HELD:  # millions of short strings take far more memory than their text
            joined.append("".join(pieces))
            pieces.clear()
    return "".join([*joined, *pieces, raw[copied_to:]])
