"""A file's bytes as text and back again, with nothing changed on the way."""

import re
from bisect import bisect_left
from difflib import SequenceMatcher
from functools import cached_property

from counterfoil.diffs import trimmed
from counterfoil.text import Encoding, encoding_of, marked
from counterfoil.workspace.text.encodings import Guess, named, require_encodable

_ENDING = re.compile(r"\r{0,2}\n")  # CR CR LF is what converting a file to CRLF twice leaves
_LONG_ENDING = re.compile(r"\r\r?\n")
_MOST_LINES_TO_ALIGN = 500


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
    head, old, new = trimmed(old, new)
    matcher = SequenceMatcher(None, old, new, autojunk=len(new) > _MOST_LINES_TO_ALIGN)
    between = [
        endings[max(head + min(old_start + step, old_end - 1), 0)]
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        for step in range(new_end - new_start)
    ]
    return [*endings[:head], *between, *endings[head + len(old) :]]


class FileText(Text):
    """A text as it was read from `data`. Its encoding `is_guessed` unless a mark or the caller gave it."""

    def __init__(self, data: bytes, encoding: Encoding, *, is_guessed: bool) -> None:
        super().__init__(encoding.decode(data), encoding)
        self._data, self.is_guessed = data, is_guessed

    def admit(self, old: str, new: str, path: str) -> None:
        """Refuse new text that might not be written rightly in the place of `old`."""
        if self.is_guessed:
            Guess(self._data, self.raw, self.encoding).require_certain(old, new, path)
        require_encodable(self.encoding, new, path)

    def encode(self) -> bytes:
        return self._data

    def bytes_of(self, revised: str) -> bytes:
        """Some code pages spell a character in two ways. A line that stays keeps its own."""
        data = self.encoding.encode(revised)
        if self.encoding.name.startswith("utf-") or (again := self.encoding.encode(self.raw)) == self._data:
            return data
        own = dict(zip(again.split(b"\n"), self._data.split(b"\n"), strict=False))
        return b"\n".join(own.get(line, line) for line in data.split(b"\n"))


def decode(data: bytes, encoding: str | None = None) -> FileText | None:
    """The text of a file, or None if it is binary. A byte-order mark outranks the caller's `encoding`."""
    given = named(encoding, data) if encoding else None
    known = marked(data) or given
    if not known and b"\0" in data:
        return None
    try:
        text = FileText(data, known or encoding_of(data), is_guessed=not known)
    except UnicodeError:
        return None
    return None if "\x00" in text.raw else text


def overwritten(before: FileText, content: str, path: str) -> Text:
    """`content` in the encoding and the line endings of the text that it replaces."""
    if before.encoding.mark:
        content = content.removeprefix("\ufeff")
    before.admit(before.plain, content, path)
    return Text(before.with_own_endings(content, 0, len(before.raw)), before.encoding)
