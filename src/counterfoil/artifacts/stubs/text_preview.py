"""A preview of text: its first lines, an outline, the lines that look like errors, and its last lines."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from counterfoil.artifacts.bodies.chunks import CHUNK_BYTES
from counterfoil.artifacts.bodies.read import Body, clip, read_text
from counterfoil.artifacts.recall.search import Match, Pattern, sample
from counterfoil.limits import MIB

_LINE_CHARS = 240
_TITLE_CHARS = 50
_OUTLINED_CHARS = 128 * 1024  # a longer text has too many parts for a few rows to help
_SCANNED_CHARS = 32 * MIB  # of a longer text, half of this at each end is scanned for errors

_COLOUR = r"(\x1b\[[0-9;]*m)"
_GRAVE_SIGNS = (r"FATAL|CRITICAL|PANIC|(?i:fatal( error)?: |panic: |segmentation fault|out of memory)",)
_ERROR_SIGNS = (
    rf"(\b|{_COLOUR})(ERROR|FATAL|CRITICAL|SEVERE|PANIC|FAIL|FAILED|FAILURE)\b",
    rf"(\b|{_COLOUR})(?i:error|fatal|panic)(\[\w+\]| [A-Z]+[0-9]+)?{_COLOUR}*: ",
    r"[a-zA-Z](Error|Exception)(: |$)|^Traceback \(most|^Exception\b|^Caused by: |panicked at",
    r"""(?i:\[(error|fatal|crit|emerg)\]|(level|severity)["']?[=:] ?["']?(error|fatal|crit))""",
    r"\b[1-9][0-9]* (failed|failing|failures?|errors?)\b|(?i:exit(ed with)? (code|status):? [1-9])",
    r"(?i:segmentation fault|out of memory|command not found|permission denied|connection refused)",
    r"No such file or directory|undefined reference to|ERR!|^npm error|^E: |^E   +\S|^not ok |^make.*\*\*\* ",
    r"[✗✘✖❌]|^[ \t]*× |\b(Job|Build|Step|Tests?|Compilation) failed\b",
)
_GRAVE = re.compile("|".join(_GRAVE_SIGNS))
_SOURCE_CODE = re.compile(r"[;{(,]\s*$|^\W*(raise|throw|except|class|import|from) ")
_NUMBERS = re.compile(r"\d[\da-f]*")
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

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


def text_preview(body: Body, max_chars: int) -> str:
    if body.chars <= max_chars:
        return _readable(read_text(body, 0, body.chars)[0])
    room = max_chars - 3 * _TITLE_CHARS
    if room < _TITLE_CHARS:
        return clip(_readable(read_text(body, 0, max_chars + 1)[0]), max_chars)
    # A quarter at each end is always shown, so errors there need no second place.
    rows = _error_lines(
        body, room // 2, len(_head(body, room // 4)), body.chars - len(_tail(body, room // 4))
    )
    middle = sum(len(row) + 1 for row in rows.values())
    landmarks = ""
    if body.chars <= _OUTLINED_CHARS and middle < room // 4:
        whole = read_text(body, 0, body.chars)[0]
        landmarks = _readable(outline(whole, room // 2 - middle - _TITLE_CHARS))
    room -= middle + (len(landmarks) + _TITLE_CHARS if landmarks else 0)
    head, tail = _head(body, room // 2), _tail(body, room // 2)
    errors = "\n".join(row for at, row in sorted(rows.items()) if len(head) <= at < body.chars - len(tail))
    first_of_tail = body.lines - tail.count("\n", 0, -1)
    sections = (
        (_title(1, head.count("\n"), head.endswith("\n"), 0, len(head)), _readable(head)),
        ("part of an outline, by line", landmarks),
        ("lines that look like errors", errors),
        (
            _title(first_of_tail, body.lines, "\n" in tail[:-1], body.chars - len(tail), body.chars),
            _readable(tail),
        ),
    )
    return "\n".join(f"--- {title} ---\n{text}" for title, text in sections if text)


def _title(first_line: int, last_line: int, whole_lines: bool, start: int, end: int) -> str:
    return f"lines {first_line}-{last_line}" if whole_lines else f"characters {start}-{end}"


def _head(body: Body, max_chars: int) -> str:
    """Whole lines, unless that would waste half of the room."""
    text = read_text(body, 0, max_chars)[0]
    end = text.rfind("\n") + 1
    return text[:end] if end > max_chars // 2 else text


def _tail(body: Body, max_chars: int) -> str:
    text = read_text(body, body.chars - max_chars, body.chars)[0]
    start = text.find("\n") + 1
    return text[start:] if start < max_chars // 2 else text


def _readable(text: str) -> str:
    """Without colour codes, and with a visible sign for each other control character. Never longer."""
    text = _ESCAPES.sub("", text).replace("\r\n", "\n").removesuffix("\n")
    return _CONTROLS.sub(lambda found: chr(0x2400 + ord(found[0])) if found[0] < " " else "\ufffd", text)


def _error_lines(body: Body, max_chars: int, start: int, stop: int) -> dict[int, str]:
    """One line of each kind, by offset: the gravest, then from both ends, where causes and verdicts lie."""
    kinds: dict[str, Match] = {}
    repeated: set[int] = set()
    for match in _error_matches(body, start, stop):
        if not _SOURCE_CODE.search(match.text):
            first = kinds.setdefault(_NUMBERS.sub("", match.text), match)
            if first is not match:
                repeated.add(first.offset)
    found = list(kinds.values())
    order = sorted(
        range(len(found)), key=lambda at: (not _GRAVE.search(found[at].text), min(at, len(found) - 1 - at))
    )
    rows: dict[int, str] = {}
    for match in (found[at] for at in order):
        more = " (and more like it)" if match.offset in repeated else ""
        where = f"{match.line} (offset {match.offset})" if match.text.startswith("…") else match.line
        row = f"{where}: {clip(_readable(match.text).strip(), _LINE_CHARS)}{more}"
        if (max_chars := max_chars - len(row) - 1) < 0:
            break
        rows[match.offset] = row
    return rows


def _error_matches(body: Body, start: int, stop: int) -> Iterator[Match]:
    half = _SCANNED_CHARS // 2
    spans = (
        [(start, stop)] if stop - start <= _SCANNED_CHARS else [(start, start + half), (stop - half, stop)]
    )
    # A flood of errors must not slow the stub down, nor hide a grave one or what comes long after it.
    most_per_chunk = max(20, 200 * CHUNK_BYTES // max(body.size_bytes, CHUNK_BYTES))
    for span in spans:
        yield from sample((_pattern(_ERROR_SIGNS), _pattern(_GRAVE_SIGNS)), body, *span, most_per_chunk)


@cache
def _pattern(signs: tuple[str, ...]) -> Pattern:
    return Pattern("|".join(signs), regex=True)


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
