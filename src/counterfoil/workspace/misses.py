"""Why `old` did not match: the nearest text, and how it differs. Each text goes on from the word `old`."""

import re
import unicodedata
from collections import Counter, defaultdict
from difflib import SequenceMatcher

from counterfoil.artifacts.text import counted
from counterfoil.values import strict_json
from counterfoil.workspace.diffs import excerpt, shared
from counterfoil.workspace.replies import listed

_PLACES_SHOWN = 10
_LINES_SHOWN = 12
_LINES_THAT_VOTE = 50
_CANDIDATES = 30
_COMPARED_CHARS = 300
_LEAST_LIKENESS = 0.5
_WORD = re.compile(r"\w+")
_BLANKS = re.compile(r"[ \t]*")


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
