"""The `recall` tool's definition, and its arguments as models really send them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from counterfoil.artifacts.search import REACH_BYTES, Pattern
from counterfoil.artifacts.text import clip
from counterfoil.errors import CounterfoilError

RECALL_DESCRIPTION = (
    "Read a stored tool result by its handle (cf_...), without running the tool again. Find things with "
    "search or regex, pick from JSON with query, or page with lines or offset. A search with no handle looks "
    "through all that this session has seen. A reply's first line says how to go on."
)

_ARGUMENTS = {
    "handle": ("string", "The handle that the stub names. Leave it out to search the whole session."),
    "offset": ("integer", "The character to start at, from 0. A negative offset counts from the end."),
    "limit": ("integer", "The most characters to return; in a search, the most matches."),
    "lines": ("string", 'Lines, from 1: "120-180", "120", "120-" (onwards) or "-50" (the last 50).'),
    "search": ("string", "Plain text to find, in any case. Gives matches with context and positions."),
    "regex": ("string", "A regular expression (RE2) to find, in place of search."),
    "query": ("string", "JMESPath, such as items[?id==`7`].name. The other arguments apply to its result."),
}
RECALL_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {name: {"type": kind, "description": text} for name, (kind, text) in _ARGUMENTS.items()},
    "additionalProperties": False,
}

_LONGEST_CHARS = REACH_BYTES // 4  # so that any text that can be searched for is found across chunks
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.0*)?")
_LINES = re.compile(r"([0-9]{1,18})?\s*(-|–|:|,|\.\.)?\s*([0-9]{1,18})?")


@dataclass(frozen=True)
class Request:
    """`lines` is a first and a last; a negative first counts from the end, and no last means the end."""

    offset: int
    limit: int | None
    lines: tuple[int, int | None] | None
    pattern: Pattern | None
    query: str | None


def parse_request(options: Mapping[str, Any]) -> Request:
    """Null and the empty string mean "not given", as does 0, which models send to fill a field."""
    given = {name: value for name, value in options.items() if value not in (None, "", [])}
    if unknown := [name for name in given if name not in _ARGUMENTS]:
        raise _refusal(f"recall has no argument {_shown(unknown[0])}. It takes {', '.join(_ARGUMENTS)}.")
    limit = _whole_number("limit", given.get("limit", 0))
    if limit < 0:
        raise _refusal(f"limit must be 1 or more, not {limit}.")
    return Request(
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
