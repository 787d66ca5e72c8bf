"""Parts of a secret, which are left where Counterfoil cut a text short: in previews, pages and diffs.

A part may well be innocent, like the `https://` of a URL. So it counts only where it touches a cut, or in an
excerpt: a text that names the handle of a body that held the secret.
"""

import json
import re
from collections.abc import Iterable, Iterator

from counterfoil.artifacts.catalog import HANDLE
from counterfoil.upkeep.scrub.spellings import MARK, Hit
from counterfoil.values import to_bytes, valid_unicode

HANDLES = re.compile(HANDLE.pattern.encode())

_ELLIPSIS = "…".encode()
_PAGE_HEADER = re.compile(rb"(?:\[[^\n]*\]\n)+")
_CUTS, _EXCERPT_CUTS = re.compile(_ELLIPSIS), re.compile(_ELLIPSIS + rb"|\n")
_OURS = re.compile(re.escape(MARK) + b"|" + HANDLES.pattern)
_TELLING_BYTES = 8
_TELLING_BYTES_AT_AN_EXCERPTS_CUT = 4


class Fragments:
    def __init__(self, texts: Iterable[str]) -> None:
        self._forms = list(dict.fromkeys(form for text in texts for form in _as_shown(text)))
        self._runs = {
            form[at : at + size]
            for form, size in self._forms
            for at in range(len(form) - size + 1)
            if len(set(form[at : at + size])) > 2  # not a row of dashes or spaces
        }

    @staticmethod
    def may_be_in(data: bytes) -> bool:
        return _ELLIPSIS in data or b"]\n" in data or b"cf_" in data

    def hits(self, data: bytes, *, is_excerpt: bool) -> list[Hit]:
        found = list(self._at_cuts(data, is_excerpt))
        if is_excerpt:
            found += self._anywhere(data)
        ours = [each.span() for each in _OURS.finditer(data)] if found else []
        return [
            _whole_characters(data, hit)
            for hit in found
            if not any(start <= hit.start and hit.end <= end for start, end in ours)
        ]

    def _anywhere(self, data: bytes) -> Iterator[Hit]:
        for size in {size for _, size in self._forms}:
            for at in range(len(data) - size + 1):
                if data[at : at + size] in self._runs:
                    yield Hit(at, at + size)

    def _at_cuts(self, data: bytes, is_excerpt: bool) -> Iterator[Hit]:
        least = _TELLING_BYTES_AT_AN_EXCERPTS_CUT if is_excerpt else _TELLING_BYTES
        header = _PAGE_HEADER.match(data)
        cuts = [cut.span() for cut in (_EXCERPT_CUTS if is_excerpt else _CUTS).finditer(data)]
        is_page = bool(header) or is_excerpt
        starts = [0, *(end for _, end in cuts)]
        ends = [*(start for start, _ in cuts), len(data)]
        for start, end in zip(starts, ends, strict=True):
            cut_before, cut_after = is_page or start > 0, is_page or end < len(data)
            if header and start < header.end() <= end:
                start = header.end()
            if (cut_before or cut_after) and end - start >= least:
                for form, size in self._forms:
                    head = _shared(data[start:end], form, least * size // _TELLING_BYTES) if cut_after else 0
                    tail = _shared(data[start:end][::-1], form[::-1], least * size // _TELLING_BYTES)
                    if head:
                        yield Hit(end - head, end)
                    if tail and cut_before:
                        yield Hit(start, start + tail)
                    if cut_before and cut_after and end - start >= size and data[start:end] in form:
                        yield Hit(start, end)


def _shared(text: bytes, form: bytes, least: int) -> int:
    """How much of the start of `form` the text ends with, or 0 if that is less than `least`."""
    at = text.find(form[:least], max(len(text) - len(form), 0))
    while at >= 0 and not form.startswith(text[at:]):
        at = text.find(form[:least], at + 1)
    return len(text) - at if at >= 0 else 0


def _as_shown(secret: str) -> Iterator[tuple[bytes, int]]:
    """The forms that a secret takes in an excerpt, and how many bytes of each are telling."""
    yield to_bytes(valid_unicode(secret)), _TELLING_BYTES
    yield to_bytes(secret.replace("\n", "\r\n")), _TELLING_BYTES
    for ensure_ascii in (False, True):
        escaped = secret
        for _ in range(2):
            escaped = json.dumps(escaped, ensure_ascii=ensure_ascii)[1:-1]
            yield to_bytes(escaped), _TELLING_BYTES
    for nul in ("␀", "\x00"):
        yield to_bytes(nul.join(secret)), _TELLING_BYTES * (1 + len(nul.encode()))
    for encoding in ("utf-8", "utf-16-le"):  # a stub of bytes shows the first of them in hex
        yield secret.encode(encoding, "surrogatepass").hex(" ").encode(), _TELLING_BYTES * 3 - 1


def _whole_characters(data: bytes, hit: Hit) -> Hit:
    start, end, _ = hit
    while start > 0 and data[start] & 0xC0 == 0x80:
        start -= 1
    while end < len(data) and data[end] & 0xC0 == 0x80:
        end += 1
    return Hit(start, end)
