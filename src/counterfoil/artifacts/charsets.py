"""Which encoding a text is in. Its bytes are stored as they came, and decoded when they are read."""

import codecs
import re
from contextlib import suppress
from functools import partial
from typing import Any

from counterfoil.artifacts.bodies import Body
from counterfoil.artifacts.decoded import DecodedBody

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
_STRAY_BYTES = [(chr(0xDC00 + byte), LEGACY_CHARACTERS[byte]) for byte in range(128, 256)]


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
        return _decoded(body, codec.rpartition("-")[0])
    if (codec := _codec_for(declared[1])).startswith(("utf-16", "utf-32")) and b"\0" in start:
        return _decoded(body, codec if codec.endswith("e") else f"{codec}-le")
    if mark or codec.startswith("utf-"):
        return body
    if _is_utf8(next((chunk.data for chunk in body.chunks() if not chunk.data.isascii()), b"")):
        return body
    return DecodedBody(body, _Utf8OrLegacy) if codec == "cp1252" else _decoded(body, codec)


def _decoded(body: Body, codec: str) -> Body:
    return DecodedBody(body, partial(codecs.getincrementaldecoder(codec), "replace"))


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


class _Utf8OrLegacy(codecs.BufferedIncrementalDecoder):
    """A log may hold lines of both. An error handler would cost a call of Python for each legacy byte."""

    def _buffer_decode(self, data: Any, errors: str, final: bool) -> tuple[str, int]:
        text, used = codecs.utf_8_decode(data, "surrogateescape", final)
        for stray, character in _STRAY_BYTES:
            text = text.replace(stray, character)
        return text, used
