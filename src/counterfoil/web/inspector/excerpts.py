"""A screenful of an artifact, as numbered rows. All but indented JSON is a reply of `recall`, taken apart."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import msgspec

from counterfoil import Artifact, Store
from counterfoil.web.inspector.visits import Visit

_LINES, _CHARS = 200, 18_000
_INDENTED_BYTES = 1024 * 1024
_INDENTED_LINE_CHARS = 2_000
_INDENTED_DEPTH = 40  # indentation multiplies the size
_DECODED_BYTES = 16 * 1024 * 1024  # text in another charset is read whole, even for its first line
_OPENS_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_PAGE = re.compile(r"characters (\d+)-(\d+) of (\d+), lines (\d+)-(\d+) of (\d+)")
_SPAN = re.compile(r" in characters (\d+)-(\d+) of (\d+)")
_ROW = re.compile(r"(\d+)(?::(\d+):|-) (.*)", re.DOTALL)


class Row(NamedTuple):
    """No `line` marks a gap. A match has its `offset`."""

    line: int | None
    text: str = ""
    offset: int | None = None

    @property
    def place(self) -> dict[str, int | None]:
        """The parameters of a page that shows this match among its neighbours."""
        assert self.line and self.offset is not None
        if self.text.startswith("…"):  # deep in a long line
            return {"line": self.line, "offset": max(self.offset - 200, 0), "find": self.line}
        return {"line": max(self.line - 5, 1), "find": self.line}


@dataclass(kw_only=True)
class Excerpt:
    """`moves` gives the parameters of the first, previous, next and last page, where there is one."""

    summary: str
    rows: list[Row]
    moves: dict[str, dict[str, int | None]] = field(default_factory=dict)
    is_json: bool = False
    is_indented: bool = False


def search(visit: Visit, info: Artifact) -> Excerpt:
    mode = visit.text("mode")
    if mode == "query":
        return _recalled(visit, info, query=visit.text("q"))
    offset = visit.number("offset")
    pattern = {"regex" if mode == "regex" else "search": visit.text("q")}
    reply = visit.store.artifacts.recall(info.handle, **pattern, offset=offset, limit=50)
    heading, _, listing = reply.partition("\n")
    rows = [
        Row(int(row[1]), row[3], int(row[2]) if row[2] else None) if row else Row(None)
        for row in map(_ROW.fullmatch, listing.split("\n") if listing else ())
    ]
    count = sum(row.offset is not None for row in rows)
    summary = f"{count or 'No'} {'match' if count == 1 else 'matches'}"
    if span := _SPAN.search(heading):
        summary += " in characters {:,}–{:,} of {:,}".format(*map(int, span.groups()))
    excerpt = Excerpt(summary=summary, rows=rows)
    if offset:
        excerpt.moves["first"] = {}
    if reply.next_offset is not None:
        excerpt.moves["next"] = {"offset": reply.next_offset}
    return excerpt


def media_type(info: Artifact) -> str:
    return info.content_type.partition(";")[0].strip()


def first_line(store: Store, info: Artifact) -> str:
    if "charset=" not in info.content_type.lower():
        opening = store.artifacts.read(info.handle, 0, 400).decode("utf-8-sig", "ignore")
    elif info.size <= _DECODED_BYTES:
        opening = store.artifacts.recall(info.handle, limit=400).partition("\n")[2]
    else:
        return ""
    return opening.strip().partition("\n")[0].rstrip()


def first_match(store: Store, info: Artifact, text: str) -> str | None:
    reply = store.artifacts.recall(info.handle, search=text, limit=1)
    for row in map(_ROW.fullmatch, reply.split("\n")):
        if row and row[2]:
            return row[3]
    return None if reply.next_offset is None else "No match at its start. Open it to search further."


def page(visit: Visit, info: Artifact) -> Excerpt:
    if visit.text("as") != "text" and (lines := _indented(visit, info)):
        first = min(visit.number("line") or 1, len(lines))
        rows = [Row(n, text) for n, text in enumerate(lines[first - 1 : first - 1 + _LINES], first)]
        excerpt = _of_lines(rows, len(lines))
        excerpt.is_json = excerpt.is_indented = True
        if first > 1:
            excerpt.moves |= {"first": {}, "previous": {"line": max(first - _LINES, 1)}}
        if (beyond := first + _LINES) <= len(lines):
            excerpt.moves |= {"next": {"line": beyond}, "last": {"line": len(lines) - _LINES + 1}}
        return excerpt
    return _recalled(visit, info)


def _indented(visit: Visit, info: Artifact) -> list[str] | None:
    read, most = visit.store.artifacts.read, _INDENTED_LINE_CHARS
    if info.size > _INDENTED_BYTES or not _OPENS_JSON.match(read(info.handle, 0, 64)):
        return None
    return [
        line if len(line) <= most else f"{line[:most]}… {len(line) - most:,} more characters"
        for line in _json_lines(read(info.handle))
    ]


def _json_lines(data: bytes) -> list[str]:
    """Numbers stay as they are spelled. There are no lines if it is not JSON, or is nested too deeply."""
    try:
        text = msgspec.json.format(data.decode("utf-8-sig"), indent=-1)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return []
    brackets = re.findall(r"[][{}]", _STRING.sub("", text))
    if max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets)) > _INDENTED_DEPTH:
        return []
    if "\\u" in text:
        text = _STRING.sub(lambda string: json.dumps(json.loads(string[0]), ensure_ascii=False), text)
    return msgspec.json.format(text).split("\n")


def _recalled(visit: Visit, info: Artifact, query: str | None = None) -> Excerpt:
    """A page starts at a line or an offset, or it ends `before` an offset. So neighbours always join up."""
    recall = partial(visit.store.artifacts.recall, info.handle, query=query)
    line, offset, before = visit.number("line"), visit.number("offset"), visit.number("before")
    if before:
        reply = recall(offset=max(before - _CHARS - 1, 0), limit=1)
    else:
        reply = recall(lines=f"{line or 1}-", offset=offset, limit=1)
    if not (found := _stretch(reply)):
        summary = reply.partition("\n")[0].partition(": ")[2]
        return Excerpt(summary=summary.removesuffix("]").capitalize(), rows=[])
    start, _, chars, first, _, total = found
    text = _read(recall, start, min(before or start + _CHARS, chars))
    if before:
        skipped = _before_a_page(text, is_first=not start)
        start, first, text = start + skipped, first + text.count("\n", 0, skipped), text[skipped:]
    else:
        text = _a_page_of(text, is_last=start + len(text) == chars)
    end, texts = start + len(text), text.removesuffix("\n").split("\n")
    excerpt = _of_lines([Row(n, text.removesuffix("\r")) for n, text in enumerate(texts, first)], total)
    is_in_a_line = bool(start) and _read(recall, start - 1, start) != "\n"
    if is_in_a_line or not (end == chars or text.endswith("\n")):
        excerpt.summary += f", characters {start:,}–{end:,} of {chars:,}"
    is_json = text.startswith(("{", "[")) if query else media_type(info) == "application/json"
    excerpt.is_json = is_json and not is_in_a_line  # colours need to know where a string starts
    excerpt.moves = {"first": {}, "previous": {"before": start}} if start else {}
    excerpt.moves |= {"next": {"offset": end}, "last": {"before": chars}} if end < chars else {}
    return excerpt


def _stretch(reply: str) -> tuple[int, ...] | None:
    """The characters that a reply holds and how many there are, and likewise the lines."""
    found = _PAGE.match(reply.partition("\n")[0].partition(": ")[2])
    return tuple(map(int, found.groups())) if found else None


def _read(recall: Callable[..., str], start: int, end: int) -> str:
    text = ""
    while (at := start + len(text)) < end and (more := recall(offset=at, limit=end - at).partition("\n")[2]):
        text += more
    return text


def _a_page_of(text: str, *, is_last: bool) -> str:
    """Whole lines from its start, unless one alone is too long."""
    lines = text.split("\n", _LINES)
    is_whole = len(lines) == 1 or (is_last and len(lines) <= _LINES)
    return text if is_whole else text[: len(text) - len(lines[-1])]


def _before_a_page(text: str, *, is_first: bool) -> int:
    """How much of its start must go, so that it is a page of whole lines."""
    lines = text.removesuffix("\n").rsplit("\n", _LINES)
    is_whole = len(lines) == 1 or (is_first and len(lines) <= _LINES)
    return 0 if is_whole else len(lines[0]) + 1


def _of_lines(rows: list[Row], total: int) -> Excerpt:
    first, last = rows[0].line or 1, rows[-1].line or 1
    span = f"Line {first:,}" if first == last else f"Lines {first:,}–{last:,}"
    return Excerpt(summary=f"{span} of {total:,}", rows=rows)
