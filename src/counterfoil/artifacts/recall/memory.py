"""How much memory JSON will take once it is parsed, worked out without parsing it.

That is from one to fifty times its size: an object of one key is 7 bytes as text, and 192 in CPython.
"""

import sys
from collections import Counter
from itertools import compress, filterfalse
from operator import methodcaller

_PIECE_BYTES = 256 * 1024
_OBJECT, _FREE_MEMBERS, _MEMBER = 192, 4, 44
_ARRAY, _ITEM, _NUMBER = 80, 9, 32
_STRING, _WIDEST_CHAR = 56, 4
# The parser keeps one copy of each short ASCII key, as long as there are few.
_SHARED_KEYS, _SHARED_KEY_BYTES = 200, 32

# Each number becomes a run of zeros. Those of one or two digits are objects that exist already.
_DIGITS = bytes.maketrans(b"123456789.-", b"0" * 11)
_BEFORE_A_VALUE = bytes.maketrans(b":[ \t\r\n", b",,,,,,")


def parsed_bytes(data: bytes, most: int) -> int:
    """It stops counting once it is past `most`."""
    total, start, is_in_string = 0, 0, False
    is_wide = not data.isascii() or b"\\u" in data
    while start < len(data) and total <= most:
        piece = data[start : start + _PIECE_BYTES].replace(b"\\\\", b"__").replace(b'\\"', b"__")
        start += len(piece) + piece.endswith(b"\\")  # past the character that it escapes
        parts = (b'"' * is_in_string + piece).split(b'"')
        between, strings = parts[::2], parts[1::2]
        total += _of_structure(b'"'.join(between)) + _of_strings(strings, between[1:], is_wide)
        if is_wide and is_in_string:  # one character, in whichever piece, makes all of its string wide
            total += (_WIDEST_CHAR - 1) * len(strings[0])
        is_in_string = len(parts) % 2 == 0
    return total


def _of_structure(text: bytes) -> int:
    objects, members, arrays = text.count(b"{"), text.count(b":"), text.count(b"[")
    items = text.count(b",") + objects + arrays - members + text.count(b"}\n{")
    numbers = text.translate(_DIGITS).translate(_BEFORE_A_VALUE).count(b",000")
    more_members = max(members - _FREE_MEMBERS * objects, 0)
    return objects * _OBJECT + more_members * _MEMBER + arrays * _ARRAY + items * _ITEM + numbers * _NUMBER


def _widening(string: bytes) -> int:
    """A character takes as many bytes as the widest of its string."""
    return sys.getsizeof(string.decode(errors="replace")) - sys.getsizeof("") - len(string)


def _of_strings(strings: list[bytes], what_follows: list[bytes], is_wide: bool) -> int:
    total = _STRING * len(strings) + sum(map(len, strings))
    if is_wide:
        total += sum(map(_widening, filterfalse(bytes.isascii, strings)))
    keys = Counter(compress(strings, map(methodcaller("startswith", b":"), what_follows)))
    for key, count in keys.most_common(_SHARED_KEYS):
        if key.isascii() and len(key) <= _SHARED_KEY_BYTES:
            total -= (count - 1) * (_STRING + len(key))
    return total
