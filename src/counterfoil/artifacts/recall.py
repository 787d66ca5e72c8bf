"""The `recall` tool. A reply's first line names the handle and says how to go on; the text follows."""

import math
import time
from collections.abc import Mapping
from typing import Any, Self

from counterfoil.artifacts.bodies import Body
from counterfoil.artifacts.catalog import Artifact
from counterfoil.artifacts.charsets import as_text
from counterfoil.artifacts.match_listing import LEGEND, listing
from counterfoil.artifacts.recall_request import RECALL_DESCRIPTION, RECALL_SCHEMA, Request, parse_request
from counterfoil.artifacts.search import Pattern, find
from counterfoil.artifacts.text import counted, line_start, read_text, text_body
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits

__all__ = ["RECALL_DESCRIPTION", "RECALL_SCHEMA", "Reply", "recall"]

_FIRST_LINE_CHARS = 240  # the most that a first line takes beside its subject


class Reply(str):
    """The text of a reply. If there is more, the same request with `offset=next_offset` gets it."""

    next_offset: int | None

    def __new__(cls, text: str, next_offset: int | None = None) -> Self:
        reply = super().__new__(cls, text)
        reply.next_offset = next_offset
        return reply


def recall(artifact: Artifact, body: Body, options: Mapping[str, Any], limits: Limits) -> Reply:
    request = parse_request(options)
    subject, body = artifact.handle, as_text(artifact.content_type, body)
    if request.query is not None:
        from counterfoil.artifacts.query import answer

        text, remark = answer(request.query, body, limits)
        if remark:
            return Reply(f"[{subject}, query result: {remark}]\n{text}")
        body, subject = text_body(text), f"{subject}, query result"
    start, stop = _span(subject, body, request)
    room = limits.recall_chars - len(subject) - _FIRST_LINE_CHARS
    if request.pattern is None:
        summary, text, next_offset = _page(body, start, stop, request, room)
    else:
        summary, text, next_offset = _search(request.pattern, body, (start, stop), request, room, limits)
    if next_offset is not None:
        summary += f" To go on, repeat the call with offset={next_offset}."
    return Reply(f"[{subject}: {summary}]\n{text}", next_offset)


def _span(subject: str, body: Body, request: Request) -> tuple[int, int]:
    """The characters that the request is about: those of its lines, from its offset on."""
    start, stop = 0, body.chars
    if request.lines:
        first, last = request.lines
        if first > max(body.lines, 1):
            raise CounterfoilError(
                "out_of_range",
                f"There is no line {first} in {subject}, which has {counted(body.lines, 'line')}.",
            )
        start = line_start(body, first if first > 0 else body.lines + first + 1)
        stop = line_start(body, last + 1) if last else stop
    offset = request.offset if request.offset >= 0 else body.chars + request.offset
    if offset > stop:
        ends = "those lines of" if request.lines else "the text of"
        raise CounterfoilError(
            "out_of_range", f"The offset {offset} is past {ends} {subject}. Give one below {stop}, or none."
        )
    return max(start, offset), stop


def _page(body: Body, start: int, stop: int, request: Request, room: int) -> tuple[str, str, int | None]:
    if start == stop:
        return f"nothing from offset {start} on, of {counted(body.chars, 'character')}. The end.", "", None
    text, first_line = read_text(body, start, min(stop, start + min(room, request.limit or room)))
    if request.lines and start + len(text) < stop:
        text = text[: text.rfind("\n") + 1] or text  # whole lines, unless one alone is too long
    end, last_line = start + len(text), first_line + text.count("\n", 0, -1)
    summary = f"characters {start}-{end} of {body.chars}, lines {first_line}-{last_line} of {body.lines}."
    return summary + (" The end." if end == body.chars else ""), text, end if end < stop else None


def _search(
    pattern: Pattern, body: Body, span: tuple[int, int], request: Request, room: int, limits: Limits
) -> tuple[str, str, int | None]:
    matches = find(pattern, body, *span, deadline=time.monotonic() + limits.recall_seconds)
    found = listing(matches, room, request.limit or math.inf)
    start, end = span[0], span[1] if found.next_offset is None else found.next_offset
    where = (
        "the whole text" if (start, end) == (0, body.chars) else f"characters {start}-{end} of {body.chars}"
    )
    if not found.count:
        return f"no match in {where}.", "", found.next_offset
    summary = f"{found.count} {'match' if found.count == 1 else 'matches'} in {where}. {LEGEND}."
    return summary, found.text, found.next_offset
