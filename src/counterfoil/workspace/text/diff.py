"""Diffs for replies. The work grows with the change, not with the file."""

from difflib import SequenceMatcher

from counterfoil.diffs import shared, trimmed

_LINE_CHARS = 160
_LINES_PER_SIDE = 12
_MOST_LINES_TO_COMPARE = 400
_DIFF_CHARS = 2_000


def of_replacement(text: str, start: int, old: str, new: str, line: int) -> list[str]:
    """The hunks for one replacement, which begins at offset `start`, on `line`."""
    end = start + len(old)
    line_end = text.find("\n", end)
    head = text[text.rfind("\n", 0, start) + 1 : start]
    tail = text[end : line_end if line_end >= 0 else None]
    return between(head + old + tail, head + new + tail, line)


def between(before: str, after: str, first_line: int = 1) -> list[str]:
    same, old, new = trimmed(before.split("\n"), after.split("\n"))
    if max(len(old), len(new)) > _MOST_LINES_TO_COMPARE:
        return _hunk(first_line + same, old, new)
    return [
        row
        for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
        for row in _hunk(first_line + same + new_start, old[old_start:old_end], new[new_start:new_end])
    ]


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
