"""Whole diffs of files. The hunks, and the sentences above them, make the new bytes from the old."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from counterfoil.diffs import shared_lines
from counterfoil.text import Encoding
from counterfoil.workspace.changes import printable
from counterfoil.workspace.text.file_text import FileText, decode

_CONTEXT_LINES = 3
_ENDING = re.compile(r"\r?\n")
_ENDINGS = {"\n": "LF", "\r\n": "CRLF", "\r": "CR"}

_Span = tuple[int, int, int, int]  # where a stretch starts and ends in the old lines, and in the new


def of_contents(path: str, before: bytes | None, after: bytes | None) -> str:
    """A unified diff of two files' bytes, or the reason why there is none. None is a content that is gone."""
    if before is None or after is None:
        return "Its content is no longer kept."
    old, new = decode(before), decode(after)
    if old and new:
        return unified(path, old, new)
    return f"It is binary, and goes from {len(before):,} bytes to {len(after):,}."


def unified(path: str, before: FileText, after: FileText) -> str:
    """What no line would show, such as a change of line endings, is said in words before the hunks."""
    old_ending = _ending_of(before.raw, "\n")
    new_ending = _ending_of(after.raw, old_ending)
    if not (old_ending and new_ending):  # they are mixed, so each carriage return stays in its line
        old_ending = new_ending = "\n"
    old, new = _Lines.of(before.raw, old_ending), _Lines.of(after.raw, new_ending)
    rows = list(_remarks(before, after, old, new)) if after.encode() else []
    if hunks := list(_hunks(old.lines, new.lines)):
        rows += [f"--- {printable(path)}", f"+++ {printable(path)}", *hunks]
    if not rows and before.encode() != after.encode():
        return "Its text is the same, in other bytes."
    return "\n".join(rows) or "Its content is the same."


class _Lines(NamedTuple):
    lines: list[str]
    ending: str
    is_ended: bool

    @classmethod
    def of(cls, text: str, ending: str) -> "_Lines":
        *lines, rest = text.split(ending)
        return cls([*lines, rest] if rest else lines, ending, not rest)


def _ending_of(text: str, default: str | None) -> str | None:
    """None if there are several."""
    endings = set(_ENDING.findall(text)) or ({"\r"} if "\r" in text else {default})
    return endings.pop() if len(endings) == 1 else None


def _remarks(before: FileText, after: FileText, old: _Lines, new: _Lines) -> Iterator[str]:
    if before.encoding != after.encoding:
        was = f" It was {_name(before.encoding)}." if before.encode() else ""
        yield f"Its encoding is now {_name(after.encoding)}.{was}"
    if old.ending != new.ending:
        was = f" They ended in {_ENDINGS[old.ending]}." if old.ending in before.raw else ""
        yield f"Its lines now end in {_ENDINGS[new.ending]}.{was}"
    if old.is_ended != new.is_ended and new.lines:
        yield f"Its last line now has {'a' if new.is_ended else 'no'} line ending."


def _name(encoding: Encoding) -> str:
    return encoding.name.upper() + " with a byte-order mark" * bool(encoding.mark)


def _hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    for group in _grouped(_differing(old, new)):
        lead, trail = min(group[0][0], _CONTEXT_LINES), min(len(old) - group[-1][1], _CONTEXT_LINES)
        at, end = group[0][0] - lead, group[-1][1] + trail
        yield f"@@ -{_span(at, end)} +{_span(group[0][2] - lead, group[-1][3] + trail)} @@"
        for old_start, old_end, new_start, new_end in group:
            yield from (f" {line}" for line in old[at:old_start])
            yield from (f"-{line}" for line in old[old_start:old_end])
            yield from (f"+{line}" for line in new[new_start:new_end])
            at = old_end
        yield from (f" {line}" for line in old[at:end])


def _differing(old: Sequence[str], new: Sequence[str]) -> Iterator[_Span]:
    old_start = new_start = 0
    for old_at, new_at in (*shared_lines(old, new), (len(old), len(new))):
        if old_at > old_start or new_at > new_start:
            yield old_start, old_at, new_start, new_at
        old_start, new_start = old_at + 1, new_at + 1


def _grouped(spans: Iterator[_Span]) -> list[list[_Span]]:
    groups: list[list[_Span]] = []
    for span in spans:
        if not groups or span[0] - groups[-1][-1][1] > 2 * _CONTEXT_LINES:
            groups.append([])
        groups[-1].append(span)
    return groups


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
