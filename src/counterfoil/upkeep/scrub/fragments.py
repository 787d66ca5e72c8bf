"""Parts of a secret, which are left where Counterfoil cut a text short: in previews, pages and diffs.

A part may well be innocent, like the `https://` of a URL, so it counts only where it touches a cut. Any text
is cut at an ellipsis, and a page at both ends. An excerpt, which is a text that names the handle of a body
that held the secret, may also be cut at the edge of any line or string.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from counterfoil.artifacts.catalog import HANDLE
from counterfoil.upkeep.scrub.spellings import MARK, Hit
from counterfoil.values import to_bytes, valid_unicode

HANDLES = re.compile(HANDLE.pattern.encode())

_ELLIPSIS = "…".encode()
_PAGE_HEADER = re.compile(rb"(?:\[[^\n]*\]\n)+")
_CUTS = re.compile(_ELLIPSIS)
_EXCERPT_CUTS = re.compile(_ELLIPSIS + rb'|\n|(?<!\\)\\++[n"]|"')
_OURS = re.compile(re.escape(MARK) + b"|" + HANDLES.pattern)
_TELLING_CHARS, _TELLING_CHARS_IN_AN_EXCERPT = 8, 4


class Fragments:
    def __init__(self, texts: Iterable[str]) -> None:
        self._forms = list(dict.fromkeys(form for text in texts for form in _as_shown(text)))

    @staticmethod
    def may_be_in(data: bytes) -> bool:
        return _ELLIPSIS in data or b"]\n" in data or b"cf_" in data

    def hits(self, data: bytes, *, is_excerpt: bool) -> list[Hit]:
        cuts = [cut.span() for cut in (_EXCERPT_CUTS if is_excerpt else _CUTS).finditer(data)]
        header = _PAGE_HEADER.match(data)
        if header or is_excerpt:
            start = header.end() if header else 0
            cuts = sorted([*cuts, (start, start), (len(data), len(data))])
        least = _TELLING_CHARS_IN_AN_EXCERPT if is_excerpt else _TELLING_CHARS
        found = list(self._touching(data, cuts, least)) if cuts else []
        ours = [each.span() for each in _OURS.finditer(data)] if found else []
        return [hit for hit in found if not any(start <= hit.start and hit.end <= end for start, end in ours)]

    def _touching(self, data: bytes, cuts: list[tuple[int, int]], least_chars: int) -> Iterator[Hit]:
        size, backwards = len(data), data[::-1]
        ends, backward_ends = {start for start, _ in cuts}, {size - end for _, end in cuts}
        pieces = [(start, end) for (_, start), (end, _) in pairwise(cuts)]
        for form, char_bytes in self._forms:
            least = least_chars * char_bytes - (char_bytes - 1)
            yield from (Hit(*span) for span in _beginnings(data, form, least, ends))
            for start, end in _beginnings(backwards, form[::-1], least, backward_ends):
                yield Hit(size - end, size - start)
            for start, end in pieces:
                if _TELLING_CHARS * char_bytes <= end - start <= len(form) and data[start:end] in form:
                    yield Hit(start, end)


def _shared_length(one: bytes, other: bytes) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(one), len(other)))


def _beginnings(data: bytes, form: bytes, least: int, ends: set[int]) -> Iterator[tuple[int, int]]:
    """Where at least `least` bytes of the beginning of `form` run up to one of the `ends`."""
    at = data.find(form[:least])
    while at >= 0:
        shared = _shared_length(form, data[at : at + len(form)])
        if end := next((end for end in range(at + shared, at + least - 1, -1) if end in ends), None):
            yield at, end
        at = data.find(form[:least], end or at + 1)


def _as_shown(secret: str) -> Iterator[tuple[bytes, int]]:
    """The forms that a secret takes in a preview, each with the bytes that a character takes in it."""
    yield to_bytes(valid_unicode(secret)), 1
    yield to_bytes(secret.replace("\n", "\r\n")), 1
    for ensure_ascii in (False, True):
        escaped = secret
        for _ in range(2):
            escaped = json.dumps(escaped, ensure_ascii=ensure_ascii)[1:-1]
            yield to_bytes(escaped), 1
    for nul in ("␀", "\x00"):  # UTF-16 that was taken for UTF-8
        yield to_bytes(nul.join(secret)), 1 + len(nul.encode())
    for encoding, char_bytes in (("utf-8", 3), ("utf-16-le", 6)):  # a stub shows its first bytes in hex
        yield secret.encode(encoding, "surrogatepass").hex(" ").encode(), char_bytes
