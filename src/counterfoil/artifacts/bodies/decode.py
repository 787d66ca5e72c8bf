"""An artifact's text. Its bytes are stored as they came, and decoded when they are read."""

import codecs
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from counterfoil.artifacts.bodies.chunks import CHUNK_BYTES, Chunk
from counterfoil.artifacts.bodies.read import Body
from counterfoil.text import Utf8OrLegacy, encoding_of, marked

_DECLARED = re.compile(r'(?i);\s*charset="?([\w.:-]+)')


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
    if mark := marked(start):
        return _decoded(body, mark.name.rpartition("-")[0]) if mark.is_wide else body
    if (codec := _codec_for(declared[1])).startswith(("utf-16", "utf-32")) and b"\0" in start:
        return _decoded(body, codec if codec.endswith("e") else f"{codec}-le")
    if codec.startswith("utf-"):
        return body
    if _is_utf8(next((chunk.data for chunk in body.chunks() if not chunk.data.isascii()), b"")):
        return body
    return DecodedBody(body, Utf8OrLegacy) if codec == "cp1252" else _decoded(body, codec)


def _decoded(body: Body, codec: str) -> Body:
    return DecodedBody(body, partial(codecs.getincrementaldecoder(codec), "replace"))


def _charset_of(start: bytes) -> str | None:
    # A character that the chunk's end cuts in two would rule its own encoding out.
    encoding = encoding_of(
        start[: start.rfind(b"\n") + 1] or start if len(start) > CHUNK_BYTES - 4 else start
    )
    if encoding.is_wide:
        return encoding.name.rpartition("-")[0]
    return None if encoding.name == "utf-8" or _is_utf8(start) else encoding.name


def _is_utf8(data: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        return data.isascii() or bool(data.decode("utf-8", "surrogatepass"))
    return False


def _codec_for(charset: str) -> str:
    with suppress(LookupError, ValueError):
        b"\xff".decode(charset, "replace")  # which refuses a codec that is not for text
        return codecs.lookup(charset).name
    return "utf-8"


class _Seam(NamedTuple):
    """Where a decoded chunk starts, and all that is needed to decode from there."""

    offsets: tuple[int, int, int]
    source_byte: int
    state: tuple[bytes, int]


class DecodedBody(Body):
    """Reads its source once to count characters and lines, and keeps none of it."""

    def __init__(self, source: Body, new_decoder: Callable[[], codecs.IncrementalDecoder]) -> None:
        self._source, self._new_decoder = source, new_decoder
        self.sha256 = source.sha256
        self._seams: list[_Seam] = []
        self.size_bytes = self.chars = self.lines = 0
        for seam, chunk in self._from(_Seam((0, 0, 0), 0, new_decoder().getstate())):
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
        decoder = self._new_decoder()
        decoder.setstate(seam.state)
        for piece in self._source.chunks(byte=seam.source_byte):
            end = piece.first_byte + len(piece.data)
            text = decoder.decode(piece.data, end == self._source.size_bytes)
            chunk = Chunk(text.encode("utf-8", "surrogatepass"), *seam.offsets)
            if text:
                yield seam, chunk
            seam = _Seam(chunk.end, end, decoder.getstate())
