"""RE2 expressions that find a text as a reader saw it, which is not always as it is stored."""

import json
import re

_COLOUR_CODES = r"(?:\x1b\[[0-9;]*[mK])*"
_MARKS = (b"\\", b"\r", b"\x1b")
# A quoted stretch, an escape or a class, in which $ is only itself; or else the anchor.
_ANCHOR = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|(\$)", re.DOTALL)


def may_be_respelled(data: bytes) -> bool:
    """If not, `any_spelling` finds no more than the text itself does."""
    return any(mark in data for mark in _MARKS)


def any_spelling(text: str) -> str:
    """The text, also with JSON's escapes, with CR LF for a line feed, or with colour codes inside it."""
    return _COLOUR_CODES.join(f"(?:{'|'.join(map(_quoted, _spellings(character)))})" for character in text)


def _spellings(character: str) -> list[str]:
    if character.isascii() and (character.isalnum() or character == " "):
        return [character]
    cases = [case for case in (character, character.lower(), character.upper()) if len(case) == 1]
    escapes = [json.dumps(case)[1:-1] for case in cases]
    if character.isascii():  # some writers escape < > & ' and the like
        escapes.append(f"\\u{ord(character):04x}")
    others = {"\n": ["\r\n", "\\r\\n"], "/": ["\\/"]}.get(character, [])
    return list(dict.fromkeys([character, *escapes, *others]))


def _quoted(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def with_any_line_end(regex: str) -> str:
    """RE2's $ knows only the line feed. This one also matches before CR LF."""
    return _ANCHOR.sub(lambda found: r"(?:\r?$)" if found[1] else found[0], regex)
