"""A file's bytes as text and back again, with nothing changed on the way."""

import codecs
import re
from bisect import bisect_left
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from counterfoil.artifacts.charsets import LEGACY, LEGACY_CHARACTERS, is_mostly_utf8, mark_of
from counterfoil.workspace.diffs import shared
from counterfoil.workspace.replies import Refusal

_LEGACY_BYTES = codecs.charmap_build(LEGACY_CHARACTERS)

_ENDING = re.compile(r"\r{0,2}\n")  # CR CR LF is what converting a file to CRLF twice leaves
_LONG_ENDING = re.compile(r"\r\r?\n")
_MOST_LINES_TO_ALIGN = 500


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    mark: bytes = b""

    def encode(self, text: str) -> bytes:
        if self.name == LEGACY:
            return codecs.charmap_encode(text, "strict", _LEGACY_BYTES)[0]
        errors = "surrogateescape" if self.name == "utf-8" else "surrogatepass"
        return self.mark + text.encode(self.name, errors)

    def admit(self, text: str, path: str) -> None:
        """Refuse new text that this encoding cannot hold."""
        try:
            self.encode(text) if self.name == LEGACY else text.encode()
        except UnicodeEncodeError as error:
            character = text[error.start]
            advice = "Remove it: it is half of a surrogate pair."
            if not "\ud800" <= character <= "\udfff":
                advice = "The file is not UTF-8. Spell the character as an escape, or leave it out."
            message = f"{path} cannot hold U+{ord(character):04X}. Nothing was written. {advice}"
            raise Refusal("invalid_input", "unencodable", message) from None


def with_line_feeds(text: str) -> str:
    if "\r" not in text:
        return text
    once = text.replace("\r\n", "\n")
    return _LONG_ENDING.sub("\n", text) if "\r\n" in once else once


class Text:
    """`raw` is what the file holds. `plain` is what a model sees: every line there ends in a line feed."""

    def __init__(self, raw: str, encoding: Encoding) -> None:
        self.raw, self.encoding = raw, encoding
        self._ends_lines_with_cr = "\n" not in raw and "\r" in raw
        self.plain = raw.replace("\r", "\n") if self._ends_lines_with_cr else with_line_feeds(raw)

    def encode(self) -> bytes:
        return self.encoding.encode(self.raw)

    def raw_offset(self, plain_offset: int) -> int:
        if len(self.raw) == len(self.plain):
            return plain_offset
        offsets, hidden = self._long_endings
        return plain_offset + hidden[bisect_left(offsets, plain_offset)]

    @cached_property
    def _long_endings(self) -> tuple[list[int], list[int]]:
        """Where each is in `plain`, and how many characters those before it hide."""
        offsets, hidden = [], [0]
        for ending in _LONG_ENDING.finditer(self.raw):
            start, end = ending.span()
            offsets.append(start - hidden[-1])
            hidden.append(hidden[-1] + end - start - 1)
        return offsets, hidden

    def with_own_endings(self, new: str, start: int, end: int) -> str:
        """`new`, with the line endings that it should have in the place of `raw[start:end]`."""
        if "\n" not in new or self.raw is self.plain:
            return new
        if self._ends_lines_with_cr:
            return _ENDING.sub("\r", new)
        replaced = self.raw[start:end]
        endings = _ENDING.findall(replaced) or [self._ending_near(end)]
        *lines, rest = new.split("\n")
        chosen = [endings[0]] * len(lines)
        if len(set(endings)) > 1:
            chosen = _aligned(endings, with_line_feeds(replaced).split("\n")[:-1], lines)
        ended = (
            line + ("\n" if line.endswith("\r") else ending)
            for line, ending in zip(lines, chosen, strict=True)
        )
        return "".join(ended) + rest

    def _ending_near(self, offset: int) -> str:
        line_feed = self.raw.find("\n", offset)
        if line_feed < 0:
            line_feed = self.raw.rfind("\n")
        return str(_ENDING.findall(self.raw, max(line_feed - 2, 0), line_feed + 1)[-1])


def _aligned(endings: list[str], old: list[str], new: list[str]) -> list[str]:
    """An ending for each new line: its own if it was there before, or that of the line it replaces."""
    head = shared(old, new)
    tail = shared(reversed(old[head:]), reversed(new[head:]))
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    matcher = SequenceMatcher(None, old, new, autojunk=len(new) > _MOST_LINES_TO_ALIGN)
    between = [
        endings[max(head + min(old_start + step, old_end - 1), 0)]
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        for step in range(new_end - new_start)
    ]
    return [*endings[:head], *between, *endings[len(endings) - tail :]]


def decode(data: bytes) -> Text | None:
    """The text of a file, or None if it is binary."""
    mark, name = mark_of(data)
    body = data[len(mark) :]
    try:
        raw = body.decode(name, "strict" if name == "utf-8" else "surrogatepass")
    except UnicodeDecodeError:
        if name != "utf-8":
            return None
        if mark or is_mostly_utf8(body):
            raw = body.decode(name, "surrogateescape")
        else:
            name, raw = LEGACY, codecs.charmap_decode(body, "strict", LEGACY_CHARACTERS)[0]
    return None if "\x00" in raw else Text(raw, Encoding(name, mark))


def overwritten(before: Text | None, content: str, path: str) -> Text:
    """`content` in the encoding and the line endings of the text that it replaces."""
    encoding = before.encoding if before else Encoding()
    if encoding.mark:
        content = content.removeprefix("\ufeff")
    encoding.admit(content, path)
    return Text(before.with_own_endings(content, 0, len(before.raw)) if before else content, encoding)
