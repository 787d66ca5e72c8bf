"""Taking a secret out of bytes, text, names and plain values. What was JSON stays JSON."""

import json
import re
from bisect import bisect_left
from typing import Any

from counterfoil.limits import MIB
from counterfoil.scrub.secret_forms import HANDLES, MARK, Fragments, Hit, Spellings, spliced
from counterfoil.values import SCRUB_MARK, to_bytes, to_text

NAME_MARK = "scrubbed"  # for ids and names, whose grammars have no room for brackets
LARGEST_EXCERPT_BYTES = MIB

_SCALAR = re.compile(rb'"(?:[^"\\]++|\\.)*+"|-?[0-9A-Za-z][0-9A-Za-z.+-]*+', re.DOTALL)
_OPENS_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*["\[{]')
_NUMBER = re.compile(r"[0-9.eE+-]+")
_IDS = frozenset({"id", "call_id", "tool_call_id", "tool_use_id"})  # each must change as it does in its call
_NAMES = frozenset({"name", "tool"})
_NAME = re.compile(r"[\w-]+", re.ASCII)
_PAYLOADS = frozenset({"arguments", "input"})


class Eraser:
    """`suspects` are the handles of bodies that held the secret, or may have."""

    def __init__(self, secret: str) -> None:
        self.spellings = Spellings(secret)
        self.suspects: set[bytes] = set()
        self._fragments = Fragments(self.spellings.texts)
        self._is_number = bool(_NUMBER.fullmatch(secret))

    def may_change(self, packed: bytes) -> bool:
        """A quick look at a packed value, which spares most of them the walk."""
        return self._is_number or self._fragments.may_be_in(packed) or self.spellings.are_in(packed)

    def data(self, data: bytes, *, is_json: bool = False, is_excerpt: bool = False) -> bytes:
        is_small = len(data) <= LARGEST_EXCERPT_BYTES
        is_excerpt = is_small and (is_excerpt or not self.suspects.isdisjoint(HANDLES.findall(data)))
        whole = self.spellings.hits(data)
        if not (hits := self._with_fragments(data, whole, is_excerpt)):
            return data
        if (is_json or _OPENS_JSON.match(data)) and _parses(data):
            return self._json(data, whole, hits, is_excerpt)
        return spliced(data, hits)

    def _with_fragments(self, data: bytes, whole: list[Hit], is_excerpt: bool) -> list[Hit]:
        if len(data) > LARGEST_EXCERPT_BYTES or not (is_excerpt or self._fragments.may_be_in(data)):
            return whole
        parts = self._fragments.hits(data, is_excerpt=is_excerpt)
        return sorted([*whole, *parts], key=lambda hit: (hit.start, -hit.end))

    def _json(self, data: bytes, whole: list[Hit], hits: list[Hit], is_excerpt: bool) -> bytes:
        """Only the scalars that were hit change, so every other byte stays as it was."""
        touched, crossed = _Spans(hits), _Spans(whole)

        def rewritten(scalar: re.Match[bytes]) -> bytes:
            start, end = scalar.span()
            if not touched.overlap(start, end):
                return scalar[0]
            if data[start] != ord('"'):
                return b'"%s"' % MARK if crossed.overlap(start, end) else scalar[0]
            if crossed.overlap(start, start + 1) or crossed.overlap(end - 1, end):  # it is JSON itself
                return b'"%s"' % MARK
            return self._json_string(scalar[0], is_excerpt)

        return _SCALAR.sub(rewritten, data)

    def _json_string(self, literal: bytes, is_excerpt: bool) -> bytes:
        held = to_bytes(json.loads(to_text(literal)))
        meant = self.data(held, is_excerpt=is_excerpt)
        in_place = spliced(literal, self.spellings.hits(literal))
        if _parses(in_place) and meant in (held, to_bytes(json.loads(to_text(in_place)))):
            return in_place
        anew = to_bytes(json.dumps(to_text(meant), ensure_ascii=literal.isascii()))
        return b'"%s"' % MARK if self.spellings.are_in(anew) else anew

    def text(self, text: str, *, is_json: bool = False) -> str:
        data = to_bytes(text)
        erased = self.data(data, is_json=is_json)
        return text if erased == data else to_text(erased)

    def name(self, name: str) -> str:
        data = to_bytes(name)
        hits = [hit._replace(replacement=NAME_MARK.encode()) for hit in self.spellings.hits(data)]
        return to_text(spliced(data, hits)) if hits else name

    def value(self, value: Any, *, numbers: bool = True, names: bool = False) -> Any:
        """The same object if it is clean. With `names`, ids and tools' names stay valid for a provider."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, bytes):
            return value if (erased := self.data(value)) == value else erased
        if isinstance(value, list | tuple):
            items = [self.value(item, numbers=numbers, names=names) for item in value]
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        if isinstance(value, dict):
            return self._mapping(value, numbers, names)
        is_number = type(value) is float or (type(value) is int and value.bit_length() < 4096)
        if numbers and self._is_number and is_number and self.spellings.are_in(repr(value).encode()):
            return SCRUB_MARK
        return value

    def _mapping(self, mapping: dict[str, Any], numbers: bool, names: bool) -> dict[str, Any]:
        erased: dict[str, Any] = {}
        is_same = True
        for old_key, old in mapping.items():
            key = self.text(old_key)
            while key is not old_key and (key in erased or key in mapping):
                key += "_"
            if names and isinstance(old, str) and (key in _IDS or (key in _NAMES and _NAME.fullmatch(old))):
                erased[key] = self.name(old)
            else:
                erased[key] = self.value(old, numbers=numbers, names=names and key not in _PAYLOADS)
            is_same = is_same and key is old_key and erased[key] is old
        return mapping if is_same else erased


class _Spans:
    def __init__(self, hits: list[Hit]) -> None:
        self._starts = [hit.start for hit in hits]
        self._furthest = [0]
        for hit in hits:
            self._furthest.append(max(self._furthest[-1], hit.end))

    def overlap(self, start: int, end: int) -> bool:
        return self._furthest[bisect_left(self._starts, end)] > start


def _parses(data: bytes) -> bool:
    try:
        json.loads(data.decode("utf-8-sig", "surrogatepass"), parse_int=len, parse_float=len)
    except (ValueError, RecursionError):
        return False
    return True
