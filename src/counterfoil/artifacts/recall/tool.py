"""The `recall` tool: its arguments as models really send them, and its replies.

A reply's first line names the handle and says how to go on; the text follows.
"""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from counterfoil.artifacts.bodies.decode import as_text
from counterfoil.artifacts.bodies.read import (
    Body,
    clip,
    counted,
    line_start,
    read_text,
    start_within,
    text_body,
)
from counterfoil.artifacts.catalog import Artifact
from counterfoil.artifacts.recall.definition import ARGUMENTS
from counterfoil.artifacts.recall.matches import LEGEND, listing
from counterfoil.artifacts.recall.search import REACH_BYTES, Pattern, find
from counterfoil.errors import CounterfoilError
from counterfoil.limits import Limits

_LONGEST_CHARS = REACH_BYTES // 4  # so that any text that can be searched for is found across chunks
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.0*)?")
_LINES = re.compile(r"([0-9]{1,18})?\s*(-|–|:|,|\.\.)?\s*([0-9]{1,18})?")

_FIRST_LINE_CHARS = 240  # the most that a first line takes beside its subject


@dataclass(frozen=True)
class RecallArguments:
    """`lines` is a first and a last; a negative first counts from the end, and no last means the end."""

    offset: int
    limit: int | None
    lines: tuple[int, int | None] | None
    pattern: Pattern | None
    query: str | None


def parse_request(options: Mapping[str, Any]) -> RecallArguments:
    """Null and the empty string mean "not given", as does 0, which models send to fill a field."""
    given = {name: value for name, value in options.items() if value not in (None, "", [])}
    if unknown := [name for name in given if name not in ARGUMENTS]:
        raise _refusal(f"recall has no argument {_shown(unknown[0])}. It takes {', '.join(ARGUMENTS)}.")
    limit = _whole_number("limit", given.get("limit", 0))
    if limit < 0:
        raise _refusal(f"limit must be 1 or more, not {limit}.")
    return RecallArguments(
        offset=_whole_number("offset", given.get("offset", 0)),
        limit=limit or None,
        lines=_lines(given.get("lines", 0)),
        pattern=_pattern(given.get("search"), given.get("regex", False)),
        query=_text("query", given.get("query", "")).strip() or None,
    )


def _whole_number(name: str, value: Any) -> int:
    if isinstance(value, str | int | float) and _WHOLE_NUMBER.fullmatch(text := _spelled(value)):
        return int(text.partition(".")[0])
    raise _refusal(f"{name} must be a whole number, not {_shown(value)}.")


def _spelled(value: str | float) -> str:
    if isinstance(value, str):
        return value.strip().replace(",", "").replace("_", "")
    return str(value) if abs(value) < 1e18 else ""


def _lines(value: Any) -> tuple[int, int | None] | None:
    parts = value if isinstance(value, list | tuple) else [value]
    text = "-".join(part if isinstance(part, str) else str(_whole_number("lines", part)) for part in parts)
    found = _LINES.fullmatch(text.strip().strip("[]"))
    first, dash, last = found.groups() if found else (None, None, None)
    if first and not dash and not last:
        return (int(first), int(first)) if int(first) else None
    if first and dash and (not last or int(last) >= max(int(first), 1)):
        return max(int(first), 1), int(last) if last else None
    if not first and dash == "-" and last and int(last):
        return -int(last), None
    raise _refusal(f'lines must be like "120-180", "120", "120-" or "-50", not {_shown(value)}.')


def _pattern(search: Any, regex: Any) -> Pattern | None:
    """`regex` is an expression. Some models take it for a switch on `search`, which works too."""
    if search is not None and isinstance(regex, str) and regex.lower() in ("true", "false"):
        regex = regex.lower() == "true"
    if isinstance(regex, bool) or regex == 0:
        return None if search is None else Pattern(_text("search", search), regex=bool(regex))
    if search not in (None, regex):
        raise _refusal("Give search or regex, not both.")
    return Pattern(_text("regex", regex), regex=True)


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise _refusal(f"{name} must be a string, not {_shown(value)}.")
    text = value if isinstance(value, str) else _spelled(value)
    if len(text) > _LONGEST_CHARS:
        raise _refusal(f"{name} is over the limit of {_LONGEST_CHARS:,} characters. Shorten it.")
    return text


def _shown(value: Any) -> str:
    try:
        return clip(ascii(value), 80)
    except (ValueError, RecursionError):  # too long a number, or too deep a list
        return f"that {type(value).__name__}"


def _refusal(message: str) -> CounterfoilError:
    return CounterfoilError("invalid_arguments", message)


class Page(str):
    """The text of a reply. If there is more, the same request with `offset=next_offset` gets it."""

    next_offset: int | None

    def __new__(cls, text: str, next_offset: int | None = None) -> Self:
        reply = super().__new__(cls, text)
        reply.next_offset = next_offset
        return reply


def recall(artifact: Artifact, body: Body, options: Mapping[str, Any], limits: Limits) -> Page:
    request = parse_request(options)
    subject, body = artifact.handle, as_text(artifact.content_type, body)
    if request.query is not None:
        from counterfoil.artifacts.recall.query import answer

        text, remark = answer(request.query, body, limits)
        if remark:
            return Page(f"[{subject}, query result: {remark}]\n{text}")
        body, subject = text_body(text), f"{subject}, query result"
    start, stop = _span(subject, body, request)
    room = limits.recall_chars - len(subject) - _FIRST_LINE_CHARS
    if request.pattern is None:
        summary, text, next_offset = _page(body, start, stop, request, room)
    else:
        summary, text, next_offset = _search(request.pattern, body, (start, stop), request, room, limits)
    if next_offset is not None:
        summary += f" To go on, repeat the call with offset={next_offset}."
    return Page(f"[{subject}: {summary}]\n{text}", next_offset)


def _span(subject: str, body: Body, request: RecallArguments) -> tuple[int, int]:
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


def _page(
    body: Body, start: int, stop: int, request: RecallArguments, room: int
) -> tuple[str, str, int | None]:
    if start == stop:
        return f"nothing from offset {start} on, of {counted(body.chars, 'character')}. The end.", "", None
    text, first_line = read_text(body, start, min(stop, start + min(room, request.limit or room)))
    text = start_within(text, room)
    if request.lines and start + len(text) < stop:
        text = text[: text.rfind("\n") + 1] or text  # whole lines, unless one alone is too long
    end, last_line = start + len(text), first_line + text.count("\n", 0, -1)
    summary = f"characters {start}-{end} of {body.chars}, lines {first_line}-{last_line} of {body.lines}."
    return summary + (" The end." if end == body.chars else ""), text, end if end < stop else None


def _search(
    pattern: Pattern, body: Body, span: tuple[int, int], request: RecallArguments, room: int, limits: Limits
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
