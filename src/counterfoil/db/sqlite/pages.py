"""Where deleted bytes linger in SQLite's pages, as sqlite.org/fileformat.html lays them out.

With `secure_delete`, SQLite zeroes each row that it deletes and each page that it frees. But in moving a row,
some versions (3.51 does, 3.55 does not) leave a copy in the unused middle of a b-tree page, between the cell
pointers and the cells. That gap is never read, and keeps the copy through any upgrade.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple, Self

HEADER_BYTES = 100
# An overflow page or a list of free pages starts with a page's number. From here on, that could start as a
# b-tree page does.
TOO_MANY_PAGES = 2**25

_HEADER = struct.Struct(">16xH2xB31xI44x")
_COUNTS = struct.Struct(">3xHH")
_POINTERS_AT = {2: 12, 5: 12, 10: 8, 13: 8}  # by a b-tree page's first byte
_LOCK_BYTE = 0x4000_0000


class Layout(NamedTuple):
    page_bytes: int
    map_every: int  # how far apart the pointer maps lie, or 0 if there are none

    @classmethod
    def of(cls, start: bytes) -> Self:
        size, reserved, has_maps = _HEADER.unpack_from(start.ljust(HEADER_BYTES, b"\0"))
        size = 65_536 if size == 1 else max(size, 512)
        return cls(size, (size - reserved) // 5 + 1 if has_maps else 0)

    def gaps(self, data: bytes, offset: int) -> Iterator[slice]:
        """Of the whole pages in `data`, which the file holds from `offset`. The first page has no rows."""
        size = self.page_bytes
        for at in range(0, len(data) - size + 1, size):
            if data[at] in _POINTERS_AT and not self._is_map((offset + at) // size + 1):
                cells, content = _COUNTS.unpack_from(data, at)
                start, end = _POINTERS_AT[data[at]] + 2 * cells, content or 65_536
                if start < end <= size:
                    yield slice(at + start, at + end)

    def _is_map(self, page: int) -> bool:
        """The page with the lock byte is never used, and a map that would fall on it comes after it."""
        places = (page, page - 1) if page == _LOCK_BYTE // self.page_bytes + 2 else (page,)
        return bool(self.map_every) and any((place - 2) % self.map_every == 0 for place in places)


def without_gaps(start: bytes) -> bytearray:
    """The start of a database, as it is after a wipe."""
    wiped = bytearray(start)
    for gap in Layout.of(start).gaps(start, 0):
        wiped[gap] = bytes(gap.stop - gap.start)
    return wiped
