"""Text that is not UTF-8. It is stored as it came, and read through a body that decodes it."""

import codecs
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from counterfoil.artifacts.bodies import Body
from counterfoil.artifacts.chunks import Chunk

LEGACY = "windows-1252"
# One character for every byte, so that text in any legacy encoding comes back as the bytes that it was.
LEGACY_CHARACTERS = "".join(bytes([byte]).decode(LEGACY, "ignore") or chr(byte) for byte in range(256))

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_DECLARED = re.compile(r'(?i);\s*charset="?([\w.:-]+)')
_AS_LEGACY = "counterfoil-legacy"


def mark_of(data: bytes) -> tuple[bytes, str]:
    """The byte-order mark, which may be empty, and the codec of what follows it."""
    return next(((mark, codec) for mark, codec in _MARKS.items() if data.startswith(mark)), (b"", "utf-8"))


def is_mostly_utf8(data: bytes) -> bool:
    """Whether the characters outside ASCII that decode are at least as many as the bytes that do not."""
    decoded = data.decode("utf-8", "ignore")
    stray_bytes = len(data) - len(decoded.encode())
    return len(decoded) - len(decoded.encode("ascii", "ignore")) >= stray_bytes


def with_charset(content_type: str, start: bytes) -> str:
    """The type of a text, with its charset if its first chunk shows that it is not UTF-8."""
    is_text = re.match(r"text/|[^;]*[/+](json|xml)\b", content_type) and not _DECLARED.search(content_type)
    charset = _charset_of(start) if is_text else None
    return f"{content_type}; charset={charset}" if charset else content_type


def as_text(content_type: str, body: Body) -> Body:
    """The body in UTF-8. Its bytes outrank a declared charset, which text keeps after it was decoded."""
    if not (declared := _DECLARED.search(content_type)):
        return body
    start = next((chunk.data for chunk in body.chunks()), b"")
    mark, codec = mark_of(start)
    if codec != "utf-8":
        return _Decoded(body, codec.rpartition("-")[0], "replace")
    if (codec := _codec_for(declared[1])).startswith(("utf-16", "utf-32")) and b"\0" in start:
        return _Decoded(body, codec if codec.endswith("e") else f"{codec}-le", "replace")
    if mark or codec.startswith("utf-") or _is_utf8(start):
        return body
    # A log may hold lines of both.
    return _Decoded(body, "utf-8", _AS_LEGACY) if codec == "cp1252" else _Decoded(body, codec, "replace")


def _charset_of(start: bytes) -> str | None:
    mark, codec = mark_of(start)
    if codec != "utf-8":
        return codec.rpartition("-")[0]
    return None if mark or _is_utf8(start) or is_mostly_utf8(start) else LEGACY


def _is_utf8(data: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        return data.isascii() or bool(data.decode("utf-8", "surrogatepass"))
    return False


def _codec_for(charset: str) -> str:
    with suppress(LookupError, ValueError):
        b"\xff".decode(charset, "replace")  # which refuses a codec that is not for text
        return codecs.lookup(charset).name
    return "utf-8"


def _as_legacy(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return LEGACY_CHARACTERS[error.object[error.start]], error.start + 1


codecs.register_error(_AS_LEGACY, _as_legacy)


class _Seam(NamedTuple):
    """Where a decoded chunk starts, and all that is needed to decode from there."""

    offsets: tuple[int, int, int]
    source_byte: int
    state: tuple[bytes, int]


class _Decoded(Body):
    """Reads its source once to count characters and lines, and keeps none of it."""

    def __init__(self, source: Body, codec: str, errors: str) -> None:
        self._source, self._codec, self._errors = source, codec, errors
        self.sha256 = source.sha256
        self._seams: list[_Seam] = []
        self.size_bytes = self.chars = self.lines = 0
        for seam, chunk in self._from(_Seam((0, 0, 0), 0, codecs.getincrementaldecoder(codec)().getstate())):
            self._seams.append(seam)
            self.size_bytes, self.chars, line_feeds = chunk.end
            self.lines = line_feeds + (not chunk.data.endswith(b"\n"))

    def chunks(self, *, byte: int = 0, char: int = 0, line: int = 0) -> Iterator[Chunk]:
        if line:
            after = bisect_left(self._seams, line, key=lambda seam: seam.offsets[2])
        else:
            after = bisect_right(self._seams, byte or char, key=lambda seam: seam.offsets[0 if byte else 1])
        if after:
            yield from (chunk for _, chunk in self._from(self._seams[after - 1]))

    def _from(self, seam: _Seam) -> Iterator[tuple[_Seam, Chunk]]:
        decoder = codecs.getincrementaldecoder(self._codec)(self._errors)
        decoder.setstate(seam.state)
        for piece in self._source.chunks(byte=seam.source_byte):
            end = piece.first_byte + len(piece.data)
            text = decoder.decode(piece.data, end == self._source.size_bytes)
            chunk = Chunk(text.encode("utf-8", "surrogatepass"), *seam.offsets)
            if text:
                yield seam, chunk
            seam = _Seam(chunk.end, end, decoder.getstate())
