"""Search of a body in linear time and constant memory."""

import json
import math
import re
import time
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import Any
from unicodedata import normalize

from counterfoil.artifacts.bodies.chunks import Chunk
from counterfoil.artifacts.bodies.read import Body, clip
from counterfoil.errors import CounterfoilError
from counterfoil.values import valid_unicode

# Each chunk is searched with this much of the next, so a match of this length is found wherever it lies.
REACH_BYTES = 16 * 1024
_BEHIND_BYTES = 2 * 1024
_SHORT_LINE_BYTES = 400  # a longer line is shown as an excerpt around each match
_EXCERPT_BYTES = 100
_NORMALISED_CHARS = 200  # more forms of a longer text could outgrow RE2
_CONTEXT_LINES, _CONTEXT_CHARS = 2, 160

_COLOUR_CODES = r"(?:\x1b\[[0-9;]*[mK])*"
_MARKS = (b"\\", b"\r", b"\x1b")
# A quoted stretch, an escape or a class, in which $ is only itself; or else the anchor.
_ANCHOR = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|(\$)", re.DOTALL)


class Pattern:
    """Plain text, found whatever its case, or an RE2 expression, in which ^ and $ match at each line."""

    def __init__(self, source: str, *, regex: bool) -> None:
        self._source, self._is_regex = valid_unicode(source), regex
        # Compiled as it was given, so that a refusal quotes the caller's own words.
        self._exact = _compile(f"(?m){self._source}" if regex else self._source, literal=not regex)

    @cached_property
    def compiled(self) -> Any:
        """Finds it however it is spelled."""
        if self._is_regex:
            widened = with_any_line_end(self._source)
            return self._exact if widened == self._source else _compile(f"(?m){widened}")
        return _compile("(?i)" + "|".join(map(any_spelling, self._forms)))

    @cached_property
    def _forms(self) -> list[str]:
        """An accent may be part of its letter or follow it, as in the file names of macOS."""
        text = self._source
        if self._is_regex or len(text) > _NORMALISED_CHARS:
            return [text]
        return list(dict.fromkeys([text, normalize("NFC", text), normalize("NFD", text)]))

    def quickest_for(self, data: bytes) -> Any:
        return self.compiled if self._forms[1:] or may_be_respelled(data) else self._exact


def _compile(expression: str, *, literal: bool = False) -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    options.literal, options.case_sensitive = literal, not literal
    try:
        return re2.compile(expression.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        raise CounterfoilError(
            "bad_regex",
            f"The regex is not valid: {clip(cause, 200)}. The syntax is RE2's, which has no lookaround "
            "or backreferences. To find plain text, use search.",
        ) from None


@dataclass(frozen=True)
class Match:
    """Where a match starts. `text` is its line, or an excerpt if the line is long."""

    offset: int
    line: int
    text: str
    _window: bytes
    _line_span: tuple[int, int] | None

    def context(self) -> tuple[list[str], list[str]]:
        """The lines just before and just after. An excerpt has none."""
        if self._line_span is None:
            return [], []
        start, end = self._line_span
        before = self._window[max(start - _BEHIND_BYTES, 0) : start].split(b"\n")[:-1]
        if start > 0 and len(before) < self.line - 1:
            before = before[1:]  # the first is the end of a line that starts out of sight
        after = self._window[end + 1 : end + 1 + _BEHIND_BYTES].split(b"\n", _CONTEXT_LINES)
        after = after[:-1] if len(after) > _CONTEXT_LINES or not after[-1] else after
        return _context_lines(before[-_CONTEXT_LINES:]), _context_lines(after)


class OutOfTime(Exception):
    """The search passed its deadline. Everything before `offset` has been searched."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


def find(
    pattern: Pattern, body: Body, start: int = 0, stop: int | None = None, *, deadline: float = math.inf
) -> Iterator[Match]:
    """The matches that start from `start` up to `stop`: the first of a short line, all of a long one."""
    stop = body.chars if stop is None else stop
    for window in _windows(body, start):
        for match, resume in _matches(pattern, window, start):
            if match.offset >= stop:
                return
            yield match
            start = resume
        if window.end_char >= stop:
            return
        if time.monotonic() > deadline:
            raise OutOfTime(max(start, window.end_char))


def sample(patterns: Sequence[Pattern], body: Body, start: int, stop: int, most: int) -> Iterator[Match]:
    """Of each chunk, up to `most` short matches of a pattern. Where there are more, the next takes over."""
    for window in _windows(body, start, _SHORT_LINE_BYTES):
        for pattern in patterns:
            found = list(islice(_matches(pattern, window, start), most))
            yield from (match for match, _ in found if match.offset < stop)
            start = found[-1][1] if found else start
            if len(found) < most:
                break
        if window.end_char >= stop:
            return


@dataclass(frozen=True)
class _Window:
    """A chunk as valid UTF-8 at `data[start:end]`, between some of each neighbour."""

    data: bytes
    start: int
    end: int
    chunk: Chunk
    end_char: int
    is_last: bool


def _windows(body: Body, start: int, reach_bytes: int = REACH_BYTES) -> Iterator[_Window]:
    chunks = map(_valid_utf8, map(_past_the_mark, body.chunks(char=max(start - _BEHIND_BYTES, 0))))
    behind = b""
    for chunk, following in pairwise(chain(chunks, [Chunk(b"", body.size_bytes, body.chars, body.lines)])):
        data, ahead, end_char = chunk.data, following.data, following.first_char
        if end_char > start:
            whole = b"".join((behind, data, ahead[: reach_bytes + 1]))
            yield _Window(
                whole, len(behind), len(behind) + len(data), chunk, end_char, len(ahead) <= reach_bytes
            )
        behind = data[-_BEHIND_BYTES:]


def _past_the_mark(chunk: Chunk) -> Chunk:
    """A byte-order mark is no part of the first line, so ^ matches after it."""
    if chunk.first_byte or not chunk.data.startswith(BOM_UTF8):
        return chunk
    return Chunk(chunk.data.removeprefix(BOM_UTF8), len(BOM_UTF8), 1, 0)


def _valid_utf8(chunk: Chunk) -> Chunk:
    # Text with no U+FFFD came from valid UTF-8, unless it holds a surrogate, which starts with the byte ED.
    if chunk.data.isascii() or ("\ufffd" not in chunk.text and b"\xed" not in chunk.data):
        return chunk
    return Chunk(valid_unicode(chunk.text).encode(), chunk.first_byte, chunk.first_char, chunk.first_line)


def _matches(pattern: Pattern, window: _Window, start: int) -> Iterator[tuple[Match, int]]:
    """Each match that starts in the window's own chunk, with the offset from which the search goes on."""
    data, at, offset = window.data, window.start, window.chunk.first_char
    is_ascii, position = window.end_char - offset == window.end - at, at
    if start > offset:
        position += start - offset if is_ascii else len(window.chunk.text[: start - offset].encode())
    # Stopping one byte short lets $ and \b see that the text goes on.
    reach = len(data) if window.is_last else len(data) - 1
    compiled = pattern.quickest_for(data)
    while position < window.end and (found := compiled.search(data, position, reach)):
        first, last = found.span()
        if first >= window.end:
            return
        first = _character_start(data, first)
        offset += first - at if is_ascii else len(_decode(data[at:first]))
        line, at = window.chunk.line_at(first - window.start), first
        if span := _short_line(data, first):
            text, position = _decode(data[span[0] : span[1]]).removesuffix("\r"), span[1] + 1
        else:
            text, position = _excerpt(data, first, last), max(last, first + 1)
            while position < len(data) and data[position] & 0xC0 == 0x80:
                position += 1
        yield Match(offset, line, text, data, span), offset + len(_decode(data[first:position]))


def _short_line(data: bytes, at: int) -> tuple[int, int] | None:
    earliest = max(at - _SHORT_LINE_BYTES - 1, 0)
    start = data.rfind(b"\n", earliest, at) + 1 or earliest
    end = data.find(b"\n", at, start + _SHORT_LINE_BYTES + 1)
    end = len(data) if end < 0 else end
    return (start, end) if end - start <= _SHORT_LINE_BYTES else None


def _excerpt(data: bytes, first: int, last: int) -> str:
    start, end = max(first - _EXCERPT_BYTES, 0), min(last, first + 2 * _EXCERPT_BYTES) + _EXCERPT_BYTES
    _, starts_line, before = data[start:first].rpartition(b"\n")
    after, ends_line, _ = data[first:end].partition(b"\n")
    opening = "" if starts_line or start == 0 else "…"
    return opening + _decode(before + after) + ("" if ends_line or end >= len(data) else "…")


def _character_start(data: bytes, at: int) -> int:
    while data[at] & 0xC0 == 0x80:
        at -= 1
    return at


def _decode(data: bytes) -> str:
    return data.decode(errors="ignore")  # only a character cut by a slice's edge can be invalid


def _context_lines(lines: list[bytes]) -> list[str]:
    return [clip(_decode(line).removesuffix("\r"), _CONTEXT_CHARS) for line in lines]


def may_be_respelled(data: bytes) -> bool:
    """If not, `any_spelling` finds no more than the text itself does."""
    return any(mark in data for mark in _MARKS)


def any_spelling(text: str) -> str:
    """The text, also with JSON's escapes, with CR LF for a line feed, or with colour codes inside it."""
    return _COLOUR_CODES.join(f"(?:{'|'.join(map(_quoted, _spellings(character)))})" for character in text)


def _spellings(character: str) -> list[str]:
    if character.isascii() and (character.isalnum() or character == " "):
        return [character]
    cases = [case for case in (character, character.lower(), character.upper()) if len(case) == 1]
    escapes = [json.dumps(case)[1:-1] for case in cases]
    if character.isascii():  # some writers escape < > & ' and the like
        escapes.append(f"\\u{ord(character):04x}")
    others = {"\n": ["\r\n", "\\r\\n"], "/": ["\\/"]}.get(character, [])
    return list(dict.fromkeys([character, *escapes, *others]))


def _quoted(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def with_any_line_end(regex: str) -> str:
    """RE2's $ knows only the line feed. This one also matches before CR LF."""
    return _ANCHOR.sub(lambda found: r"(?:\r?$)" if found[1] else found[0], regex)
