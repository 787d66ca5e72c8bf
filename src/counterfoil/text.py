"""From bytes to text and back. Artifacts, files and transcripts all learn their encoding here."""

import codecs
import json
from dataclasses import dataclass
from typing import Any

LEGACY = "windows-1252"

_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")  # UTF-32's mark starts with UTF-16's
_MARKS = {"\ufeff".encode(name): name for name in (*_WIDE, "utf-8")}
# The detector gives browsers' names, and by these Python means less than they do, or nothing.
_CODECS = {
    "shift_jis": "cp932",
    "gbk": "gb18030",
    "big5": "cp950",
    "euc-kr": "cp949",
    "windows-874": "cp874",
    "iso-8859-8-i": "iso-8859-8",
    "x-mac-cyrillic": "mac-cyrillic",
}
_NEVER_GUESSED = frozenset({"utf-8", "utf-16le", "utf-16be", "iso-2022-jp", "replacement", "x-user-defined"})


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    mark: bytes = b""

    @property
    def is_wide(self) -> bool:
        return self.name in _WIDE

    def decode(self, data: bytes, errors: str | None = None) -> str:
        """The text behind the mark. Without `errors`, a stray byte becomes what `encode` turns back."""
        return data.removeprefix(self.mark).decode(self.name, errors or self._lossless)

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.name, self._lossless)

    @property
    def _lossless(self) -> str:
        return "surrogatepass" if self.is_wide else "surrogateescape"


def marked(data: bytes) -> Encoding | None:
    """The encoding that a byte-order mark declares."""
    return next((Encoding(name, mark) for mark, name in _MARKS.items() if data.startswith(mark)), None)


def encoding_of(data: bytes) -> Encoding:
    return marked(data) or (Encoding() if _is_mostly_utf8(data) else detected(data))


def detected(data: bytes, *, leaning_west: bool = True) -> Encoding:
    """The code page that Firefox's detector finds. Unless it leans, `price=£5` is Polish to it."""
    from turbohtml.detect import Detection, detect

    found = detect(data, Detection(tld="fr" if leaning_west else None, excluded=_NEVER_GUESSED)).encoding
    name = (found or LEGACY).lower()
    return Encoding(_CODECS.get(name, name))


def unicode_of_json(data: bytes) -> Encoding:
    """JSON starts in ASCII, so its zeros tell UTF-16 and UTF-32 even without a mark."""
    is_after_a_crash = data.startswith(b"\0{") and b"\0" not in data[2:4]
    return marked(data) or Encoding("utf-8" if is_after_a_crash else json.detect_encoding(data))


# A log may mix encodings, which no detector allows for: to them one stray byte rules UTF-8 out.


def _is_mostly_utf8(data: bytes) -> bool:
    text, used = codecs.utf_8_decode(data, "ignore", False)
    wide_characters, stray_bytes = len(text) - len(text.encode("ascii", "ignore")), used - len(text.encode())
    return data.isascii() or wide_characters >= max(stray_bytes, 1)


class Utf8OrLegacy(codecs.BufferedIncrementalDecoder):
    def _buffer_decode(self, data: Any, errors: str, final: bool) -> tuple[str, int]:
        text, used = codecs.utf_8_decode(data, "surrogateescape", final)
        for byte in range(128, 256):  # an error handler would cost a call of Python for each stray byte
            text = text.replace(chr(0xDC00 + byte), bytes([byte]).decode(LEGACY, "ignore") or chr(byte))
        return text, used
