"""Texts and queries as words, alike for both engines, and the part of a text that shows why it was found."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import islice, pairwise
from string import ascii_letters, digits
from typing import NamedTuple

from counterfoil.search.engines import LONGEST_WORD, Term
from counterfoil.values import to_bytes, to_text, valid_unicode

# Scripts that have no spaces, or that join words together. Each character is a word, and a word a phrase.
_UNSPACED = "\u0e00-\u0eff\u3005-\u3007\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
_UNSPACED_LETTER = re.compile(f"[{_UNSPACED}]")
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_ACCENTS = re.compile("[\u0300-\u036f]")
_ACCENTED = re.compile("[\u00c0-\u052f\u1e00-\u1fff]")
_SYMBOLS = re.compile("[^\\w\u0300-\u036f\u3099\u309a]+")  # which may decompose into letters
_NOT_LETTERS = re.compile(r"[\W_]+")
_ASCII = bytes(range(128))
_ASCII_WORDS = bytes(byte if chr(byte).isalnum() else 32 for byte in _ASCII) + b" " * 128
_WORDS = _ASCII_WORDS[:128] + bytes(range(128, 256))
# In a text's shape a hump starts with one known byte, which a pattern finds far sooner than any of 26.
_SHAPE = bytes.maketrans(f"{ascii_letters}{digits}".encode(), b"a" * 26 + b"A" * 26 + b"0" * 10)
_FROM_A_HUMP = re.compile(rb"A(?:(?<=[a0]A)|(?<=AA)a)[^ ]*")
_HUMP = re.compile(rb"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_ENDING = re.compile(r"(?<=...)(ing|ed|ies|es|e|s|y)$")
_REST_OF_A_WORD = re.compile("(?<=[A-Za-z])[a-z]+|(?<=[A-Z])[A-Z]+")
_QUOTED = re.compile('["“”「」]([^"“”「」]*)["“”「」]')

_MOST_TERMS = _LONGEST_PHRASE = 64
_LONGEST_NAME = 60  # anything longer is encoded data
_SNIPPET_CHARS, _LEAD_CHARS = 200, 50
_PLACES_WEIGHED = 20  # for each phrase


def _folded(run: re.Match[str]) -> str:
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", _SYMBOLS.sub(" ", run[0]).casefold()))
    return _UNSPACED_LETTER.sub(r" \g<0> ", _NOT_LETTERS.sub(" ", unicodedata.normalize("NFC", bare)))


def _spaced(text: str) -> bytes:
    data = to_bytes(text)
    # Most text has nothing beyond ASCII but arrows, dashes and the like.
    if text.isascii() or not _SYMBOLS.sub("", to_text(data.translate(None, _ASCII))):
        return data.translate(_ASCII_WORDS)
    return _NOT_ASCII.sub(_folded, text).encode().translate(_WORDS)


def indexed(text: str) -> str:
    """The words in order, and then the parts of each camelCase name, so that either finds it."""
    spaced = _spaced(text)
    ends = _FROM_A_HUMP.finditer(spaced.translate(_SHAPE))
    names = dict.fromkeys(spaced[spaced.rfind(b" ", 0, end.start()) + 1 : end.end()] for end in ends)
    parts = _HUMP.sub(b" ", b" ".join(name for name in names if len(name) <= _LONGEST_NAME))
    return (spaced + b" " + parts).lower().decode()


def _phrase(spaced: bytes) -> str:
    words = spaced.lower().decode().split()[:_LONGEST_PHRASE]
    return " ".join(word[:LONGEST_WORD] for word in words)


def _term(text: str) -> Term:
    spaced = _spaced(text)
    return [phrase for phrase in dict.fromkeys(map(_phrase, (spaced, _HUMP.sub(b" ", spaced)))) if phrase]


class Query(NamedTuple):
    """What stands between spaces or quotes is a phrase: so is a path, or a snake_case name."""

    terms: list[Term]
    whole: Term  # all of it as one phrase, if it has several terms
    parts: list[Term]  # for when no text has all the terms. None if that would break up a quotation.

    @classmethod
    def of(cls, text: str) -> "Query":
        pieces = _QUOTED.split(text)
        loose = _UNSPACED_RUN.sub(r" \1 ", " ".join(pieces[::2])).split()
        terms = _terms([*pieces[1::2], *loose])
        # Where words are not marked, any two neighbouring characters may be one.
        pairs = [a + b for word in loose if _UNSPACED_RUN.match(word) for a, b in pairwise(word)]
        parts = _terms([*loose, *pairs]) if len(pieces) == 1 else []
        return cls(terms, _term(text) if len(terms) > 1 else [], parts if len(parts) > 1 else [])

    def snippet(self, text: str) -> str:
        """Where most of the words stand together. The engines keep no text, so their stems are guessed."""
        found = [(start, term) for start, _, term in self._places(text)]

        def seen_from(at: int) -> int:
            return len({term for start, term in found if at <= start < at + _SNIPPET_CHARS - _LEAD_CHARS})

        best = max((start for start, _ in found), key=seen_from, default=0)
        start = max(min(best - _LEAD_CHARS, len(text) - _SNIPPET_CHARS), 0)
        if start and (space := re.search(r"\s", text[start:best])):
            start += space.end()
        line = " ".join(valid_unicode(text[start : start + _SNIPPET_CHARS]).split())
        return f"{'…' if start else ''}{line}{'…' if start + _SNIPPET_CHARS < len(text) else ''}"

    def marks(self, snippet: str) -> tuple[tuple[int, int], ...]:
        """They are in order, and do not overlap."""
        marks: list[tuple[int, int]] = []
        for start, end, _ in self._places(snippet):
            if marks and start <= marks[-1][1]:
                start, end = marks[-1][0], max(end, marks.pop()[1])
            marks.append((start, end))
        return tuple(marks)

    def _places(self, text: str) -> list[tuple[int, int, int]]:
        """Each one's start and end, and the number of its term."""
        bare = _ACCENTED.sub(lambda letter: unicodedata.normalize("NFD", letter[0])[0], text)
        lower = bare.lower()
        return sorted(
            (*span, number)
            for number, term in enumerate(self.parts or self.terms)
            for phrase in term
            for span in islice(_spans(phrase, bare, lower), _PLACES_WEIGHED)
        )


def _terms(texts: list[str]) -> list[Term]:
    return [term for text in list(dict.fromkeys(texts))[:_MOST_TERMS] if (term := _term(text))]


def _spans(phrase: str, text: str, lower: str) -> Iterator[tuple[int, int]]:
    """A word starts after anything but a letter, or at a capital."""
    stems = (_ENDING.sub("", word) for word in phrase.split())
    for match in re.finditer(r"[a-z]{0,3}?[\W_]{0,40}+".join(map(re.escape, stems)), lower):
        at = match.start()
        if not at or not "a" <= lower[at - 1] <= "z" or text[at : at + 1].isupper():
            rest = _REST_OF_A_WORD.match(text, match.end())
            yield at, (rest or match).end()
