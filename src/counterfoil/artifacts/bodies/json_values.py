"""A body as JSON, and a short account of a JSON value's shape."""

import io
import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import msgspec

from counterfoil.artifacts.bodies.read import clip
from counterfoil.values import strict_json, to_text

BYTE_ORDER_MARK = b"\xef\xbb\xbf"

_SKIMMED_BYTES = 8 * 1024
_ITEMS, _MEMBERS = msgspec.json.Decoder(list[msgspec.Raw]), msgspec.json.Decoder(dict[str, msgspec.Raw])
_SHAPE_DEPTH = 7
_SAMPLED_VALUES = 40
_NAMED_KEYS = 40  # an object with more is taken for a table from names to like values
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SCALARS = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}


def parse_json(data: bytes) -> Any:
    """Raises ValueError, or RecursionError."""
    data = data.removeprefix(BYTE_ORDER_MARK)
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # The slower parser also takes NaN, lone surrogates and raw control characters.
        return json.loads(to_text(data), strict=False)


def skim_json(data: bytes) -> Any:
    """Like `parse_json`, and several times faster, but fit only for `shape` and for a sample.

    A large array or object keeps its length, and only the members that those look at are parsed.
    """
    try:
        return _skim(msgspec.Raw(data.removeprefix(BYTE_ORDER_MARK).lstrip()), _SHAPE_DEPTH)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return parse_json(data)


def _skim(raw: msgspec.Raw, depth: int) -> Any:
    opening = bytes(memoryview(raw)[:1]) if depth and len(raw) > _SKIMMED_BYTES else b""
    if opening == b"[":
        items: list[Any] = _ITEMS.decode(raw)
        for at in {*range(min(len(items), _SAMPLED_VALUES)), *_spread(range(len(items)))}:
            items[at] = _skim(items[at], depth - 1)
        return items
    if opening == b"{":
        members: dict[str, Any] = _MEMBERS.decode(raw)
        first = islice(members.items(), _NAMED_KEYS + 1)
        return members | {key: _skim(item, depth - 1) for key, item in first}
    return msgspec.json.decode(raw)


def parse_json_lines(data: bytes) -> list[Any]:
    return [parse_json(line) for line in io.BytesIO(data.removeprefix(BYTE_ORDER_MARK)) if line.strip()]


def key_name(key: str) -> str:
    """The key as JMESPath spells it."""
    return key if _IDENTIFIER.fullmatch(key) else strict_json(key)


def shape(value: Any, max_chars: int, *, counts: bool = True) -> str:
    """Such as `{items: [{id: number, note?: string|null}]}`, as deep as fits. It is from a sample."""
    best = ""
    for depth in range(1, _SHAPE_DEPTH + 1):
        deeper = _shape([value], depth, counts)
        if len(deeper) > max_chars or deeper == best:
            return best or clip(deeper, max_chars)
        best = deeper
    return best


def _shape(values: Sequence[Any], depth: int, counts: bool) -> str:
    values = _spread(values)
    kinds = list(dict.fromkeys(_SCALARS[type(value)] for value in values if type(value) in _SCALARS))
    if arrays := [value for value in values if isinstance(value, list)]:
        kinds.insert(0, _array_shape(arrays, depth, counts))
    if objects := [value for value in values if isinstance(value, dict)]:
        kinds.insert(0, _object_shape(objects, depth, counts))
    return "|".join(kinds)


def _array_shape(arrays: list[list[Any]], depth: int, counts: bool) -> str:
    items = [item for array in arrays for item in _spread(array)]
    if not items:
        return "[]"
    count = f"{len(arrays[0])} × " if counts and len(arrays) == 1 else ""
    return f"[{count}{_shape(items, depth - 1, counts) if depth else '…'}]"


def _object_shape(objects: list[dict[str, Any]], depth: int, counts: bool) -> str:
    members: dict[str, list[Any]] = {}
    for each in objects:
        for key, value in islice(each.items(), _NAMED_KEYS + 1):
            members.setdefault(key, []).append(value)
    if not members or not depth:
        return "{…}" if members else "{}"
    if len(members) > _NAMED_KEYS:
        count = len(objects[0]) if counts and len(objects) == 1 else "many"
        keys = ", ".join(clip(key_name(key), 40) for key in islice(members, 5))
        values = [value for found in members.values() for value in found]
        return f"{{{count} keys ({keys}, …): {_shape(values, depth - 1, counts)}}}"
    fields = (
        f"{clip(key_name(key), 60)}{'?' * (len(found) < len(objects))}: {_shape(found, depth - 1, counts)}"
        for key, found in members.items()
    )
    return f"{{{', '.join(fields)}}}"


def _spread(values: Sequence[Any]) -> Sequence[Any]:
    """Some values from all along the sequence, with its first and its last."""
    if len(values) <= _SAMPLED_VALUES:
        return values
    return [values[at * (len(values) - 1) // (_SAMPLED_VALUES - 1)] for at in range(_SAMPLED_VALUES)]
