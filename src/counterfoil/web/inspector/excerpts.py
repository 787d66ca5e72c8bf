"""A screenful of an artifact, as numbered rows. All but indented JSON is a reply of `recall`, taken apart."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil import Artifact, Store
from counterfoil.web.inspector.indenting import indented
from counterfoil.web.inspector.visits import Visit

_LINES = 200
_INDENTED_BYTES = 1024 * 1024
_INDENTED_LINE_CHARS = 2_000
_DECODED_BYTES = 16 * 1024 * 1024  # text in another charset is read whole, even for its first line
_OPENS_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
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
        return excerpt
    return _recalled(visit, info)


def _indented(visit: Visit, info: Artifact) -> list[str] | None:
    read, most = visit.store.artifacts.read, _INDENTED_LINE_CHARS
    if info.size > _INDENTED_BYTES or not _OPENS_JSON.match(read(info.handle, 0, 64)):
        return None
    return [
        line if len(line) <= most else f"{line[:most]}… {len(line) - most:,} more characters"
        for line in indented(read(info.handle)) or ()
    ]


def _recalled(visit: Visit, info: Artifact, query: str | None = None) -> Excerpt:
    line, offset = visit.number("line") or 1, visit.number("offset")
    lines = f"{line}-{line + _LINES - 1}"
    reply = visit.store.artifacts.recall(info.handle, query=query, lines=lines, offset=offset)
    heading, _, text = reply.partition("\n")
    is_json = text.startswith(("{", "[")) if query else media_type(info) == "application/json"
    if not text or not (found := _PAGE.match(heading.partition(": ")[2])):
        return Excerpt(summary=heading.partition(": ")[2].removesuffix("]").capitalize(), rows=[])
    start, end, chars, first, last, total = map(int, found.groups())
    texts = text.removesuffix("\n").split("\n")
    excerpt = _of_lines([Row(n, text.removesuffix("\r")) for n, text in enumerate(texts, first)], total)
    excerpt.is_json = is_json and not offset  # colours need to know where a string starts
    is_cut = reply.next_offset is not None and not text.endswith("\n")
    if offset or is_cut:  # within one enormous line
        excerpt.summary += f", characters {start:,}–{end:,} of {chars:,}"
    if is_cut:
        excerpt.moves["next"] = {"line": last, "offset": end}
    if offset:
        back = start - visit.store.limits.recall_chars * 9 // 10
        excerpt.moves |= {"first": {}, "previous": {"line": first, "offset": back if back > 0 else None}}
    return excerpt


def _of_lines(rows: list[Row], total: int) -> Excerpt:
    first, last = rows[0].line or 1, rows[-1].line or 1
    span = f"Line {first:,}" if first == last else f"Lines {first:,}–{last:,}"
    excerpt = Excerpt(summary=f"{span} of {total:,}", rows=rows)
    step = len(rows) if last < total else _LINES  # long lines make short pages
    if first > 1:
        excerpt.moves |= {"first": {}, "previous": {"line": max(first - step, 1)}}
    if last < total:
        excerpt.moves |= {"next": {"line": last + 1}, "last": {"line": max(total - step + 1, last + 1)}}
    return excerpt
