"""From a file's bytes to the JSON values in it, each with its line. What is not JSON is noted and passed."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.text import LEGACY, Encoding, Utf8OrLegacy, encoding_of, unicode_of_json
from counterfoil.transcripts.log import Omissions

Found = tuple[int, Any]

NOT_JSON = "text that is not a whole JSON record"

_decode = json.JSONDecoder().raw_decode
_BETWEEN = re.compile(r"[\s,\ufeff\x00\x1a\x1e]*")  # marks of joined files, and the zeros that a crash leaves
_AT_THE_MARGIN = re.compile(r"^(?=[\ufeff\x00\x1e]*\{)", re.MULTILINE)
_LIST = re.compile(r'\[(?=\s*[{\]])|\{\s*(?:"\w+"\s*:\s*"[^"]*",\s*)*"(?:messages|input)"\s*:\s*\[')
_FIRST_VALUE = re.compile(r"\n[\[{]")
_FIRST_NAME = re.compile(r'\{\s*"[^"\\]{1,40}"')
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|(?P<opens>[\[{])|(?P<closes>[\]}])|(?P<comma>,(?=\s*+[\]}]))')
_PACKED = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"PK\x03\x04": "zip"}
_NOT_IN_WINDOWS_1252 = re.compile("[\udc81\udc8d\udc8f\udc90\udc9d]")
_MOST_TRIES = 20


def text_of(data: bytes, omissions: Omissions) -> str:
    for mark, packer in _PACKED.items():
        if data.startswith(mark):
            raise CounterfoilError("bad_transcript", f"The file is packed with {packer}. Unpack it first.")
    if data.startswith(b"counterfoil snapshot "):
        raise CounterfoilError("bad_transcript", "The file is a snapshot. Use `counterfoil restore`.")
    encoding = unicode_of_json(data)
    data = data.removeprefix(encoding.mark)
    try:  # a character torn at the very end is dropped with its record
        text = codecs.getincrementaldecoder(encoding.name)("surrogatepass").decode(data)
    except UnicodeError:
        text = _of_damaged(data, encoding, omissions)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _of_damaged(data: bytes, encoding: Encoding, omissions: Omissions) -> str:
    if encoding.is_wide:
        omissions.note(1, f"bytes that are not {encoding.name[:6].upper()}, read as U+FFFD")
        return encoding.decode(data, "replace")
    text = encoding.decode(data)
    line = re.split("[\udc80-\udcff]", text, maxsplit=1)[0].count("\n") + 1
    if encoding_of(data).name == LEGACY and not _NOT_IN_WINDOWS_1252.search(text):
        omissions.note(line, "text that is not UTF-8, read as Windows-1252")
        return Utf8OrLegacy().decode(data, final=True)
    omissions.note(line, "bytes that are not UTF-8, kept, and shown to a model as U+FFFD")
    return text


def records_in(text: str, omissions: Omissions) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, value in values_in(text, omissions):
        for record in value if isinstance(value, list) else [value]:
            if isinstance(record, dict):
                yield line, record
            else:
                omissions.no_message(line, None)


def values_in(text: str, omissions: Omissions) -> Iterator[Found]:
    """The items of a list, or the records of JSON Lines, or one document."""
    scanner = _Scanner(omissions)
    at = _skip(text, 0)
    if (start := _FIRST_VALUE.search(text, at)) and start[0] == "\n[" and text[at] not in "[{":
        omissions.note(text.count("\n", 0, at) + 1, NOT_JSON)  # a comment, or a fence of Markdown
        at = start.end() - 1
    if text.startswith("[", at) and _LIST.match(text, at):
        return scanner.items(text, at + 1)
    if found := _value_at(text, at):
        if _skip(text, found[1]) == len(text):
            return iter([(text.count("\n", 0, at) + 1, found[0])])
    elif (opening := _LIST.match(text, at)) and not _AT_THE_MARGIN.search(text, at + 1):
        return scanner.items(text, opening.end())  # a document that was cut off
    return scanner.records(text, 1)


class _Scanner:
    """A failed parse costs as much as the text before it, so damage is looked at in small slices."""

    def __init__(self, omissions: Omissions) -> None:
        self._omissions = omissions
        self._openings: set[str] = set()

    def items(self, text: str, at: int) -> Iterator[Found]:
        line, counted = 1, 0
        while (at := _skip(text, at)) < len(text):
            line, counted = line + text.count("\n", counted, at), at
            if text[at] == "]":
                yield from self.records(text[at + 1 :], line)
                return
            found = _value_at(text, at)
            if found is None:
                indent = text[text.rfind("\n", 0, at) + 1 : at]
                margin = re.compile(rf"^(?={re.escape(indent if indent.isspace() else '')}\{{)", re.MULTILINE)
                yield from self._pieces(text[at:].rstrip().removesuffix("]"), line, margin)
                return
            yield line, found[0]
            at = found[1]

    def records(self, text: str, line: int) -> Iterator[Found]:
        return self._pieces(text, line, _AT_THE_MARGIN)

    def _pieces(self, text: str, line: int, margin: re.Pattern[str]) -> Iterator[Found]:
        """Each piece runs to the next line that opens a record, which may itself take several lines."""
        start = 0
        for end in (*(found.start() for found in margin.finditer(text)), len(text)):
            yield from self._piece(text[start:end], line)
            start, line = end, line + text.count("\n", start, end)

    def _piece(self, piece: str, line: int) -> Iterator[Found]:
        at = counted = 0
        while (at := _skip(piece, at)) < len(piece):
            line, counted = line + piece.count("\n", counted, at), at
            found = _value_at(piece, at)
            if found is None:
                yield from self._salvaged(piece[at:], line)
                return
            if len(self._openings) < _MOST_TRIES and (opening := _FIRST_NAME.match(piece, at)):
                self._openings.add(opening[0])
            yield line, found[0]
            at = found[1]

    def _salvaged(self, rest: str, line: int) -> Iterator[Found]:
        """A writer that starts again after a crash goes on right behind its torn record."""
        self._omissions.note(line, NOT_JSON)
        first, *others = rest.split("\n")
        openings = self._openings | {found[0] for found in [_FIRST_NAME.match(first)] if found}
        starts = sorted(at for opening in openings for at in _places(first, opening))
        whole = (
            found for at in starts if (found := _value_at(first, at)) and _skip(first, found[1]) == len(first)
        )
        for value, _ in whole:
            yield line, value
            break
        if first.strip() != "{":  # else the other lines are its insides
            for number, other in enumerate(others, line + 1):
                if other.lstrip().startswith("{"):
                    yield from self._piece(other, number)


def _places(line: str, opening: str) -> Iterator[int]:
    at = 0
    for _ in range(_MOST_TRIES):
        if (at := line.find(opening, at + 1)) < 0:
            return
        yield at


def _skip(text: str, at: int) -> int:
    found = _BETWEEN.match(text, at)
    return found.end() if found else at


def _value_at(text: str, at: int) -> tuple[Any, int] | None:
    try:
        return _decode(text, at)
    except json.JSONDecodeError as error:
        return _less_trailing_commas(text, at) if text.startswith((",", "]", "}"), error.pos) else None
    except (ValueError, RecursionError):
        return None


def _less_trailing_commas(text: str, at: int) -> tuple[Any, int] | None:
    """People leave one behind when they take a list's last item away."""
    pieces, depth = [], 0
    for token in _TOKEN.finditer(text, at):
        if token["comma"]:
            pieces.append(text[at : token.start()])
            at = token.end()
        depth += bool(token["opens"]) - bool(token["closes"])
        if depth <= 0:
            with suppress(ValueError, RecursionError):
                return json.loads("".join([*pieces, text[at : token.end()]])), token.end()
            break
    return None
