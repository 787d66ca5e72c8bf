"""Every way in which a secret, or a part of one, can be spelled in stored bytes, and what replaces each.

Parts are left where Counterfoil cut a text short: in previews, pages and diffs. A part may well be innocent,
like the `https://` of a URL, so it counts only where it touches a cut. Any text is cut at an ellipsis, and a
page at both ends. An excerpt, which is a text that names the handle of a body that held the secret, may also
be cut at the edge of any line or string.
"""

import base64
import json
import re
import string
from collections.abc import Iterable, Iterator
from contextlib import suppress
from encodings.aliases import aliases
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from counterfoil.artifacts.catalog import HANDLE
from counterfoil.limits import MIB
from counterfoil.values import SCRUB_MARK, to_bytes, valid_unicode

MARK = SCRUB_MARK.encode()

_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}
_COLOURS = r"(?:(?:\x1b|\\+u001[bB])\[[0-9;]*[mK])*"  # grep colours the part that it matched
_WIDE = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_NULS = (r"\u0000", r"\\u0000", r"\x00", "␀")  # as they look once UTF-16 has been taken for UTF-8
_TELLING_LINE = re.compile(r"^[ \t]*(\S{16,})[ \t]*$", re.MULTILINE)
_TELLING_VARIETY = _SHORTEST_IN_BASE64 = 8


class Hit(NamedTuple):
    start: int
    end: int
    replacement: bytes = MARK


class Spellings:
    def __init__(self, secret: str) -> None:
        import re2

        # A listing or a diff takes a key file apart, so each of its long lines is a secret too.
        whole = secret.replace("\r\n", "\n")
        self.texts = list(dict.fromkeys([whole, *_unescaped(whole)]))
        lines = [line for text in self.texts for line in _TELLING_LINE.findall(text) if _is_varied(line)]
        sought = list(dict.fromkeys([*self.texts, *lines]))
        self._twins = {twin: mark for text in sought for twin, mark in _twins(text)}
        options = re2.Options()
        options.encoding, options.longest_match = re2.Options.Encoding.LATIN1, True
        options.log_errors, options.max_mem = False, 1024 * MIB
        choices = [*(_COLOURS.join(map(_character, text)) for text in sought), *map(_literal, self._twins)]
        self._pattern: Any = re2.compile("|".join(choices).encode(), options)
        self._longest_bytes = 4096 + 100 * len(secret)

    def are_in(self, data: bytes) -> bool:
        return self._pattern.search(data) is not None

    def hits(self, data: bytes) -> list[Hit]:
        spans = (found.span() for found in self._pattern.finditer(data))
        return [Hit(start, end, self._twins.get(data[start:end], MARK)) for start, end in spans]

    def scan(self, pieces: Iterable[bytes]) -> Iterator[tuple[bytes, list[Hit]]]:
        """A stream, cut anew so that no spelling lies across a cut."""
        held = b""
        for piece in pieces:
            held += piece
            if len(held) >= max(MIB, 4 * self._longest_bytes):
                sure = len(held) - self._longest_bytes
                hits = [hit for hit in self.hits(held) if hit.start < sure]
                end = max(sure, hits[-1].end) if hits else sure
                yield held[:end], hits
                held = held[end:]
        yield held, self.hits(held)


def spliced(data: bytes, hits: Iterable[Hit]) -> bytes:
    """Hits come in order. One that overlaps the one before extends it."""
    pieces: list[bytes] = []
    at = 0
    for start, end, replacement in hits:
        if start >= at:
            pieces += (data[at:start], replacement)
        at = max(at, end)
    return b"".join([*pieces, data[at:]])


def _is_varied(line: str) -> bool:
    """A row of dashes gives nothing away."""
    return len(set(line)) >= _TELLING_VARIETY


def _unescaped(secret: str) -> Iterator[str]:
    """The secret itself, if the owner copied it out of JSON."""
    with suppress(ValueError):
        if len(meant := json.loads(f'"{secret}"').replace("\r\n", "\n").strip()) >= _SHORTEST_IN_BASE64:
            yield meant


def _character(char: str) -> str:
    """As it is, in a URL or HTML, or escaped to any depth: each level only adds backslashes."""
    data, units = to_bytes(char), char.encode("utf-16-be", "surrogatepass")
    forms = [
        r"\\+" if char == "\\" else _literal(data),
        "".join(rf"\\+u(?i:{units[at : at + 2].hex()})" for at in range(0, len(units), 2)),
        "".join(f"%(?:25)?(?i:{byte:02x})" for byte in data),
    ]
    if char in _SHORT_ESCAPES:
        forms.append(r"\\+" + _SHORT_ESCAPES[char])
    elif char in string.punctuation or char == " ":  # also in a regex, a shell command or Markdown
        forms.append(r"\\+" + _literal(data))
    if char in _ENTITIES:
        forms.append(rf"(?:&|\\+u0026)(?:{_ENTITIES[char]}|#0*{ord(char)}|#(?i:x0*{ord(char):x}));")
    if not (char.isascii() and char.isprintable()):
        forms.append("".join(rf"\\+x{byte:02x}" for byte in data))
    if char == " ":
        forms.append(r"\+")
    before = _character("\r") + "?" if char == "\n" else ""
    return f"{before}(?:{'|'.join(forms)})"


def _literal(data: bytes) -> str:
    return "".join(rf"\x{byte:02x}" for byte in data)


def _twins(secret: str) -> Iterator[tuple[bytes, bytes]]:
    """Spellings in other encodings, each with a replacement that is valid in its encoding."""
    for text in dict.fromkeys([secret, secret.replace("\n", "\r\n")]):
        for encoding in _WIDE:
            yield text.encode(encoding, "surrogatepass"), SCRUB_MARK.encode(encoding)
        for nul in _NULS:
            yield to_bytes(nul.join(text)), to_bytes(nul.join(SCRUB_MARK))
        for encoding in () if text.isascii() else _code_pages():
            with suppress(UnicodeEncodeError):
                yield text.encode(encoding), MARK
        if len(data := to_bytes(text)) >= _SHORTEST_IN_BASE64:
            for shift in range(3):
                core, stars = _base64_core(data, shift), _base64_core(b"*" * len(data), shift)
                yield core, stars
                yield core.replace(b"+", b"-").replace(b"/", b"_"), stars


@cache
def _code_pages() -> list[str]:
    """The encodings that agree with ASCII, any of which an artifact may declare."""
    found = []
    for encoding in sorted(set(aliases.values())):
        with suppress(LookupError, ValueError):  # not for text, or not on this system
            if SCRUB_MARK.encode(encoding) == MARK:
                found.append(encoding)
    return found


def _base64_core(data: bytes, shift: int) -> bytes:
    """The characters that depend on `data` alone, when it starts `shift` bytes into a group of three."""
    return base64.b64encode(bytes(shift) + data)[(shift * 8 + 5) // 6 : (shift + len(data)) * 8 // 6]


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
