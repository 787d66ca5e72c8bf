"""When a file's encoding is certain enough to write in. A guess is good for reading, and for little more."""

import codecs
import re
import unicodedata
from collections import Counter
from contextlib import suppress

from counterfoil.text import LEGACY, Encoding, detected
from counterfoil.workspace.replies import Refusal

_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_STRAY = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[^\x00-\x7f\udc80-\udcff]")
_PAST_LATIN_1 = re.compile("[\u0100-\u07ff]{2,}")
_MARKED = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_LETTERS_OF_AN_ALPHABET = 3  # fewer are as likely a Western text's symbols


def named(name: str, data: bytes | None) -> Encoding:
    """The encoding that a caller gave, for a file that holds `data` and no mark."""
    try:
        "a".encode(name)  # which refuses a codec that is not for text
        codec = codecs.lookup(name).name
    except (LookupError, ValueError):
        message = f"{name[:60]!a} is not an encoding. Nothing was done. Give one such as utf-8 or shift_jis."
        raise Refusal("invalid_input", "invalid_arguments", message) from None
    if codec in _MARKED:
        return Encoding(_MARKED[codec], b"" if data else "\ufeff".encode(_MARKED[codec]))
    # Files that are said to be Shift-JIS come from Windows, and hold its additions.
    return Encoding({"shift_jis": "cp932", "cp1252": LEGACY}.get(codec, codec))


def require_encodable(encoding: Encoding, text: str, path: str) -> None:
    try:
        text.encode(encoding.name)
    except UnicodeEncodeError as error:
        character = text[error.start]
        advice = "Remove it: it is half of a surrogate pair."
        if not "\ud800" <= character <= "\udfff":
            advice = (
                f"The file was taken as {encoding.name}. Spell the character as an escape, leave it out, "
                "or give the file's true `encoding`."
            )
        message = f"{path} cannot hold U+{ord(character):04X}. Nothing was written. {advice}"
        raise Refusal("invalid_input", "unencodable", message) from None


class Guess:
    """A file's bytes, and the text that they were taken for with no mark or caller to say so."""

    def __init__(self, data: bytes, text: str, encoding: Encoding) -> None:
        self._data, self._text, self._encoding = data, text, encoding

    def require_certain(self, old: str, new: str, path: str) -> None:
        """Refuse a replacement whose bytes depend on the guess, unless nothing speaks against that."""
        if self._data.isascii():
            return
        added = Counter(_NOT_ASCII.findall(new)) - Counter(_NOT_ASCII.findall(old))
        # What the file holds already has bytes that are known to be at home there.
        unseen = "".join(character for character in added if character not in self._text)
        if "\ufffd" in unseen and _STRAY.search(self._text):
            doubt: str | None = "has bytes that are only shown as U+FFFD"
        elif self._encoding.name == "utf-8":
            doubt = self._doubt_of_utf8() if unseen else None
        elif added and _has_utf8(self._data) and self._encoding.name == LEGACY:
            doubt = "mixes UTF-8 with bytes that are not"
        elif self._encoding.name == LEGACY:
            doubt = self._doubt_of_western(old, unseen)
        else:
            doubt = f"is not UTF-8, and only looks like {self._encoding.name}" if unseen else None
        if doubt:
            message = (
                f"{path} {doubt}, so this text could be written wrongly. Nothing was written. Send it again "
                "with `encoding` set to the file's, or keep to ASCII. read_file takes `encoding` too."
            )
            raise Refusal("invalid_input", "uncertain_encoding", message, applied=False)

    def _doubt_of_utf8(self) -> str | None:
        if _STRAY.search(self._text):
            return None if _has_utf8(self._data) else "is partly not UTF-8, and may be in a code page"
        # A few Chinese or Korean characters can be valid UTF-8 by chance, and then spell no word.
        with suppress(UnicodeDecodeError):
            self._data.decode("gb2312")
            for word in _PAST_LATIN_1.findall(self._text):
                scripts = {unicodedata.name(each, "?").split()[0] for each in word} - {"COMBINING"}
                if len(scripts) > 1:
                    return "reads as nonsense in utf-8, and may be in gbk or the like"
        return None

    def _doubt_of_western(self, old: str, unseen: str) -> str | None:
        rival = detected(self._data, leaning_west=False)
        if rival.name == LEGACY:
            return None
        other = rival.decode(self._data)
        if len(other) < len(self._text):  # of two-byte characters, whose second byte may look like ASCII
            is_torn = old.isascii() and other.count(old) < self._text.count(old)
            is_doubted = bool(old and is_torn) or bool(unseen)
        else:
            letters = {each for each in set(other) - set(self._text) if each.isalpha()}
            differs = unseen.encode(LEGACY, "replace") != unseen.encode(rival.name, "replace")
            is_doubted = differs and len(letters) >= _LETTERS_OF_AN_ALPHABET
        return f"is not UTF-8, and may be {LEGACY} or {rival.name}" if is_doubted else None


def _has_utf8(data: bytes) -> bool:
    """Less what Windows-1252 makes by chance where an accent ends a word before a quote, as in „Fuß“."""
    text = data.decode("utf-8", "surrogateescape")
    return any(
        found[0].encode(LEGACY, "ignore") or not text[found.start() - 1 : found.start()].isalpha()
        for found in _DECODED.finditer(text)
    )
