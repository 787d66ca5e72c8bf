"""A preview of JSON: its shape, a sample, and the text of a string that makes up most of it."""

import re
from itertools import islice
from typing import Any

from counterfoil.artifacts.bodies.json_values import (
    BYTE_ORDER_MARK,
    key_name,
    parse_json,
    parse_json_lines,
    shape,
    skim_json,
)
from counterfoil.artifacts.bodies.read import Body, clip, counted, text_body
from counterfoil.artifacts.stubs.text_preview import text_preview
from counterfoil.limits import MIB
from counterfoil.values import strict_json

_PARSED_BYTES = 8 * MIB  # a longer document is judged by its start
_START_BYTES = 64 * 1024
_TITLE_CHARS = 120
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[][{},]', re.DOTALL)
# Ever smaller samples: items of an array, keys of an object, characters of a string, levels.
_SAMPLE_SIZES = ((3, 40, 200, 8), (2, 20, 100, 6), (1, 20, 80, 5), (1, 8, 60, 4), (1, 4, 40, 2))


def json_preview(body: Body, max_chars: int) -> tuple[str, str] | None:
    """What kind of JSON the body is, and its preview. None if it is not JSON."""
    start = body.read(0, _START_BYTES).removeprefix(BYTE_ORDER_MARK).lstrip()
    if not start.startswith((b"{", b"[")):
        return None
    try:
        if records := _first_records(start):
            heading = f"--- shape of a line ---\n{shape(records, max_chars // 4, counts=False)[1:-1]}\n"
            return "JSON Lines", heading + text_preview(body, max(max_chars - len(heading), 0))
        if body.size_bytes <= _PARSED_BYTES:
            return "JSON", _preview(skim_json(body.read()), body.chars, max_chars)
        if value := parse_json(_closed(start)):
            return "JSON", _outline(value, max_chars, whole=False)
    except (ValueError, RecursionError):
        pass
    return None


def _first_records(start: bytes) -> list[Any] | None:
    lines = [line for line in start.split(b"\n", 40)[:-1] if line.strip()]
    try:
        return parse_json_lines(b"\n".join(lines)) if len(lines) > 1 else None
    except ValueError:
        return None


def _closed(start: bytes) -> bytes:
    """The start of a document, cut at its last comma and closed, so that it parses."""
    closers, end, closers_at_end = b"", 0, b""
    for token in _TOKEN.finditer(start):
        if token[0] == b",":
            end, closers_at_end = token.start(), closers
        elif token[0] in (b"[", b"{"):
            closers = (b"]" if token[0] == b"[" else b"}") + closers
        elif token[0] in (b"]", b"}"):
            closers = closers[1:]
    if end < len(start) // 2:
        raise ValueError("mostly one string, which is better shown as text")
    return start[:end] + closers_at_end


def _preview(value: Any, chars: int, max_chars: int) -> str:
    path, text = _longest_string(value, "", 4)
    if len(text) < max(chars // 2, max_chars):
        return _outline(value, max_chars, whole=True)
    # Many tools wrap a log or a file in JSON, where it is one line full of escapes.
    inner = text_body(text)
    outline = _outline(value, max_chars // 4, whole=True)
    size = counted(inner.lines, "line")
    heading = f"{outline}\n=== query={strict_json(path)} gives this text of {size}, to page or search ===\n"
    return heading + text_preview(inner, max(max_chars - len(heading), 0))


def _longest_string(value: Any, path: str, depth: int) -> tuple[str, str]:
    if isinstance(value, str):
        return path.removeprefix("."), value
    children: list[tuple[str, Any]] = []
    if depth and isinstance(value, dict) and len(value) <= 30:
        children = [(f"{path}.{key_name(key)}", item) for key, item in value.items() if len(key) <= 60]
    elif depth and isinstance(value, list) and len(value) <= 5:
        children = [(f"{path}[{at}]", item) for at, item in enumerate(value)]
    found = (_longest_string(item, where, depth - 1) for where, item in children)
    return max(found, key=lambda pair: len(pair[1]), default=("", ""))


def _outline(value: Any, max_chars: int, *, whole: bool) -> str:
    outline = shape(value, max(max_chars - _TITLE_CHARS, 0) // 2, counts=whole)
    room = max(max_chars - _TITLE_CHARS - len(outline), 0)
    for sizes in _SAMPLE_SIZES:
        if len(sample := strict_json(_sample(value, *sizes, whole))) <= room:
            break
    source = "" if whole else ", judged by the start"
    return f"--- shape{source} ---\n{outline}\n--- sample, cut at each … ---\n{clip(sample, room)}"


def _sample(value: Any, items: int, keys: int, chars: int, depth: int, counts: bool) -> Any:
    if isinstance(value, str):
        return clip(value, chars)
    if not isinstance(value, list | dict) or not value:
        return value
    if not depth:
        return "…"
    inner = (items, keys, chars, depth - 1, counts)
    left_out = len(value) - (items if isinstance(value, list) else keys)
    more = f"{left_out} more" if counts else "more"
    if isinstance(value, list):
        return [_sample(item, *inner) for item in value[:items]] + ([f"… {more}"] if left_out > 0 else [])
    members = {clip(key, chars): _sample(item, *inner) for key, item in islice(value.items(), keys)}
    return members | ({"…": more} if left_out > 0 else {})
