"""Literal replacement in a text: where `old` is and what the text becomes, or else why it did not match."""

import re
import sys
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice

from counterfoil.artifacts.bodies.read import counted
from counterfoil.diffs import shared
from counterfoil.values import strict_json
from counterfoil.workspace.replies import listed
from counterfoil.workspace.text import diff
from counterfoil.workspace.text.diff import excerpt
from counterfoil.workspace.text.file_text import Text, with_line_feeds

_PLACES_IN_DIFF = 3
_PLACES_COUNTED = 1_000
_PIECES_HELD = 10_000

_PLACES_SHOWN = 10
_LINES_SHOWN = 12
_LINES_THAT_VOTE = 50
_CANDIDATES = 30
_COMPARED_CHARS = 300
_LEAST_LIKENESS = 0.5
_WORD = re.compile(r"\w+")
_BLANKS = re.compile(r"[ \t]*")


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
            raise Miss("no_match", absent(self.text.plain, old, edit.new))
        everywhere = list(islice(_starts(within, old, overlapping=True), _PLACES_COUNTED))
        lines = [self._unmoved(line) for line in _lines_of(within, everywhere)]
        if not starts:
            raise Miss("no_match", elsewhere(lines, edit.line))
        more = len(everywhere) == _PLACES_COUNTED
        raise Miss("ambiguous_match", ambiguous(within, everywhere, lines, more=more))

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
            self.diff += diff.of_replacement(within, start, old, new, line)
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


def ambiguous(text: str, starts: list[int], lines: list[int], *, more: bool) -> str:
    rows = []
    for start, line in list(zip(starts, lines, strict=True))[:_PLACES_SHOWN]:
        begin, end = text.rfind("\n", 0, start) + 1, text.find("\n", start)
        rows.append(f"  line {line}: {excerpt(text[begin : end if end >= 0 else None], start - begin)}")
    if len(starts) > _PLACES_SHOWN:
        rows.append("  …")
    return "\n".join(
        [
            f"matches {'at least ' if more else ''}{len(starts):,} places:",
            *rows,
            "Add neighbouring text to `old`, or choose a place with `line`, or set `all`.",
        ]
    )


def elsewhere(lines: list[int], asked: int | None) -> str:
    places = listed(dict.fromkeys(lines), _PLACES_SHOWN)
    return f"is not on line {asked}. It starts on line {places}."


def absent(text: str, old: str, new: str) -> str:
    rows = ["was not found."]
    if len(new.strip()) > 8 and (at := text.find(new)) >= 0:
        line = text.count("\n", 0, at) + 1
        rows[0] += f" `new` is already on line {line}, so the change may have been made."
    lines, wanted = text.split("\n"), old.strip("\n").split("\n")
    first = _nearest(lines, wanted)
    if first is None:
        return f"{rows[0]} Nothing in the file is like it."
    near = lines[first : first + len(wanted)]
    index, column, difference = _first_difference(near, wanted, ends_line=old.endswith("\n"))
    top = max(index - _LINES_SHOWN // 2, 0)
    shown = [
        excerpt(line, column if at == index else 0) for at, line in enumerate(near[top:][:_LINES_SHOWN], top)
    ]
    rows[0] += f" The nearest text, from line {first + top + 1}:"
    return "\n".join([*rows, *shown, f"On line {first + index + 1}, {difference}."])


def _nearest(lines: list[str], wanted: list[str]) -> int | None:
    """The index of the line from which the file is most like `wanted`."""
    offsets = defaultdict(list)
    for offset, line in enumerate(wanted[:_LINES_THAT_VOTE]):
        if squeezed := "".join(line.split()):
            offsets[squeezed].append(offset)
    # A line that is the same but for its blanks votes for where the text would start.
    votes: Counter[int] = Counter()
    for index, line in enumerate(lines):
        squeezed = "".join(line.split())
        for offset in offsets.get(squeezed, ()):
            votes[max(index - offset, 0)] += len(squeezed)
    if votes and (best := votes.most_common(1)[0])[1] * 4 >= sum(map(len, offsets)):
        return best[0]
    longest = max(wanted[:_LINES_THAT_VOTE], key=len)
    alike = _most_alike(lines, longest.strip()[:_COMPARED_CHARS])
    return None if alike is None else max(alike - wanted.index(longest), 0)


def _most_alike(lines: list[str], wanted: str) -> int | None:
    clues = sorted(set(_WORD.findall(wanted)), key=lambda word: (-len(word), word))[:6]
    clues += [wanted[:3], wanted[-3:]]
    scores = Counter[int]()
    for clue in filter(None, clues):
        for index in [index for index, line in enumerate(lines) if clue in line]:
            scores[index] += len(clue)

    def likeness(index: int) -> float:
        part = lines[index][_alignment(lines[index], wanted) :][: len(wanted) + 8]
        return SequenceMatcher(None, part, wanted, autojunk=False).ratio()

    best = max((index for index, _ in scores.most_common(_CANDIDATES)), key=likeness, default=None)
    return best if best is not None and likeness(best) >= _LEAST_LIKENESS else None


def _alignment(line: str, wanted: str) -> int:
    """The column of `line` at which `wanted` most likely begins, since `old` may start inside a line."""
    for length in (64, 32, 16, 8, 4, 2):
        if wanted[:length].strip() and (column := line.find(wanted[:length])) >= 0:
            return column
    return 0


def _first_difference(near: list[str], wanted: list[str], *, ends_line: bool) -> tuple[int, int, str]:
    """The line and the column where the two part, and what each has there."""
    for index, (has, wants) in enumerate(zip(near, wanted, strict=False)):
        start = _alignment(has, wants) if index == 0 and not wants[:1].isspace() else 0
        has = has[start:]
        if has == wants or (index == len(wanted) - 1 and not ends_line and has.startswith(wants)):
            continue
        column = shared(has, wants)
        if has[column : column + 1] in " \t" and wants[column : column + 1] in " \t":
            column = len(has[:column].rstrip(" \t"))
        elif " " in (has[column : column + 1], wants[column : column + 1]):
            column = len(has[:column].rstrip(" "))
        return index, start + column, _contrast(has[column:], wants[column:])
    if len(near) < len(wanted):
        return len(near) - 1, 0, "the file ends where `old` goes on"
    return 0, 0, "the text is the same, but not the line breaks that `old` has before or after it"


def _contrast(has: str, wants: str) -> str:
    blanks = [_BLANKS.match(rest)[0] for rest in (has, wants)]  # type: ignore[index]
    if blanks[0] == blanks[1]:
        has, wants = has[len(blanks[0]) :], wants[len(blanks[1]) :]
    return f"the file has {_described(has)} where `old` has {_described(wants)}"


def _described(rest: str) -> str:
    if not rest:
        return "the end of the line"
    if blanks := rest[: len(rest) - len(rest.lstrip(" \t"))]:
        kinds = Counter(blanks).items()
        return listed(counted(count, "tab" if blank == "\t" else "space") for blank, count in kinds)
    if "\udc80" <= rest[0] <= "\udcff":
        return f"the byte 0x{ord(rest[0]) & 0xFF:02X}, which is not UTF-8 and cannot be matched,"
    if rest[1:] and unicodedata.combining(rest[1]):  # it looks just like the composed letter
        return f"{_named(rest[0])} and {_named(rest[1])}"
    return strict_json(rest[:30]) if rest[0].isascii() and rest[0].isprintable() else _named(rest[0])


def _named(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
