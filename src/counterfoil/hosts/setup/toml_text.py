"""Adding a table to TOML and taking it out again, so that every other byte stays."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

_TOKEN = re.compile(
    r'''"""(?:[^\\]|\\.)*?"{3,5}|\'\'\'.*?'{3,5}|"(?:[^"\\]|\\.)*"|'[^']*'|#[^\r\n]*|[^\s"'#\[\]{}]+|\S''',
    re.DOTALL,
)
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_TWO_NEWLINES = re.compile(r"(\r?\n){0,2}\Z")
_BOM = "\ufeff"

Malformed = tomllib.TOMLDecodeError


def parse(text: str) -> dict[str, Any]:
    """Raises `Malformed`, which names the line."""
    return tomllib.loads(text.removeprefix(_BOM))


def add_table(text: str, keys: tuple[str, ...], values: Mapping[str, Any]) -> str:
    """At the end, after an empty line. The file ends in a newline if it did before."""
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = [f"[{'.'.join(keys)}]", *(f"{key} = {_spelled(value)}" for key, value in values.items())]
    if not text.removeprefix(_BOM):
        return text + newline.join(lines) + newline
    body = re.sub(r"\r?\n\Z", "", text)
    return body + newline.join(["", "", *lines]) + text[len(body) :]


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_spelled(key)} = {_spelled(each)}' for key, each in value.items())} }}"
    return (
        f"[{', '.join(map(_spelled, value))}]"
        if isinstance(value, list)
        else json.dumps(value, ensure_ascii=False)
    )


def remove_table(text: str, keys: tuple[str, ...]) -> str:
    """With the tables under it, wherever they are. A comment after its last line stays."""
    bom, text = _BOM * text.startswith(_BOM), text.removeprefix(_BOM)
    for start, end in reversed(
        [(start, end) for name, start, end in _tables(text) if name[: len(keys)] == keys]
    ):
        before, after = text[:start], text[end:]
        text = (
            _TWO_NEWLINES.sub("", before, count=1) + after if before else re.sub(r"\A(\r?\n){1,2}", "", after)
        )
    return bom + text


def _tables(text: str) -> Iterator[tuple[tuple[str, ...], int, int]]:
    """Each one's name, the start of its header's line, and the end of its last line that is no comment."""
    name: tuple[str, ...] | None = None
    start = end = depth = 0
    for token in _TOKEN.finditer(text):
        line_start = text.rfind("\n", 0, token.start()) + 1
        line = _REST_OF_LINE.match(text, token.end())
        assert line
        if token[0] == "[" and not depth and not text[line_start : token.start()].strip():
            if name:
                yield name, start, end
            name, start = _name(text[line_start : line.end()]), line_start
        depth += (token[0] in "[{") - (token[0] in "]}")
        if not token[0].startswith("#"):
            end = line.end()
    if name:
        yield name, start, end


def _name(header: str) -> tuple[str, ...]:
    keys, table = [], tomllib.loads(header)
    while table and isinstance(table, dict):
        key, table = table.popitem()
        keys.append(key)
    return tuple(keys)
