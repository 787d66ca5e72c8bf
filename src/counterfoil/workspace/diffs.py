"""Diffs for replies and for drift. The work grows with the change, not with the file."""

from collections.abc import Iterable
from difflib import SequenceMatcher

_LINE_CHARS = 160
_LINES_PER_SIDE = 12
_MOST_LINES_TO_COMPARE = 400
_DIFF_CHARS = 2_000
_CONTEXT_LINES = 3
_MOST_LINES_TO_DIFF = 5_000


def of_replacement(text: str, start: int, old: str, new: str, line: int) -> list[str]:
    """The hunks for one replacement, which begins at offset `start`, on `line`."""
    end = start + len(old)
    line_end = text.find("\n", end)
    head = text[text.rfind("\n", 0, start) + 1 : start]
    tail = text[end : line_end if line_end >= 0 else None]
    return between(head + old + tail, head + new + tail, line)


def between(before: str, after: str, first_line: int = 1) -> list[str]:
    old, new = before.split("\n"), after.split("\n")
    same = shared(old, new)
    old, new = old[same:], new[same:]
    same_end = shared(reversed(old), reversed(new))
    old, new = old[: len(old) - same_end], new[: len(new) - same_end]
    if max(len(old), len(new)) > _MOST_LINES_TO_COMPARE:
        return _hunk(first_line + same, old, new)
    return [
        row
        for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
        for row in _hunk(first_line + same + new_start, old[old_start:old_end], new[new_start:new_end])
    ]


def shared(left: Iterable[str], right: Iterable[str]) -> int:
    """How many lines, or characters, the two have in common at their start."""
    count = 0
    for one, other in zip(left, right, strict=False):
        if one != other:
            break
        count += 1
    return count


def _hunk(line: int, old: list[str], new: list[str]) -> list[str]:
    differs_at = shared(old[0], new[0]) if old and new else 0
    rows = [f"@@ line {line} @@"]
    for sign, lines in (("-", old), ("+", new)):
        rows += [sign + excerpt(text, differs_at) for text in lines[:1]]
        rows += [sign + excerpt(text) for text in lines[1:_LINES_PER_SIDE]]
        if len(lines) > _LINES_PER_SIDE:
            rows.append(f"{sign}… {len(lines) - _LINES_PER_SIDE:,} more")
    return rows


def excerpt(line: str, around: int = 0) -> str:
    """A line, or the part of a long one that holds the given column."""
    if len(line) <= _LINE_CHARS:
        return line
    start = max(around - _LINE_CHARS // 2, 0)
    end = start + _LINE_CHARS
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")


def shortened(rows: list[str], most_chars: int = _DIFF_CHARS) -> str:
    chars = 0
    for index, row in enumerate(rows):
        chars += len(row) + 1
        if chars > most_chars:
            return "\n".join([*rows[:index], f"… {len(rows) - index:,} more lines"])
    return "\n".join(rows)


def unified(path: str, before: str, after: str) -> str:
    """A unified diff, which says so where it leaves lines out."""
    old, new = (text.removesuffix("\n").split("\n") if text else [] for text in (before, after))
    if old == new:
        return "Only the encoding or the line endings differ."
    start = max(shared(old, new) - _CONTEXT_LINES, 0)
    end = max(shared(reversed(old[start:]), reversed(new[start:])) - _CONTEXT_LINES, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    is_cut = max(len(old), len(new)) > _MOST_LINES_TO_DIFF
    old, new = old[:_MOST_LINES_TO_DIFF], new[:_MOST_LINES_TO_DIFF]
    rows = [f"--- {path}", f"+++ {path}"]
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        first, last = group[0], group[-1]
        rows.append(
            f"@@ -{_span(start + first[1], start + last[2])} +{_span(start + first[3], start + last[4])} @@"
        )
        for tag, old_start, old_end, new_start, new_end in group:
            rows += [(" " if tag == "equal" else "-") + line for line in old[old_start:old_end]]
            rows += ["+" + line for line in new[new_start:new_end] if tag != "equal"]
    if is_cut:
        rows.append(f"… not compared past line {start + _MOST_LINES_TO_DIFF:,}")
    return "\n".join(rows)


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
