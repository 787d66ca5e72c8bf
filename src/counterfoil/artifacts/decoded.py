"""A body in another encoding, seen as UTF-8."""

import codecs
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from typing import NamedTuple

from counterfoil.artifacts.bodies import Body
from counterfoil.artifacts.chunks import Chunk


class _Seam(NamedTuple):
    """Where a decoded chunk starts, and all that is needed to decode from there."""

    offsets: tuple[int, int, int]
    source_byte: int
    state: tuple[bytes, int]


class DecodedBody(Body):
    """Reads its source once to count characters and lines, and keeps none of it."""

    def __init__(self, source: Body, new_decoder: Callable[[], codecs.IncrementalDecoder]) -> None:
        self._source, self._new_decoder = source, new_decoder
        self.sha256 = source.sha256
        self._seams: list[_Seam] = []
        self.size_bytes = self.chars = self.lines = 0
        for seam, chunk in self._from(_Seam((0, 0, 0), 0, new_decoder().getstate())):
            self._seams.append(seam)
            self.size_bytes, self.chars, line_feeds = chunk.end
            self.lines = line_feeds + (not chunk.data.endswith(b"\n"))

    def chunks(self, *, byte: int = 0, char: int = 0, line: int = 0) -> Iterator[Chunk]:
        if line:
            after = bisect_left(self._seams, line, key=lambda seam: seam.offsets[2])
        else:
            after = bisect_right(self._seams, byte or char, key=lambda seam: seam.offsets[0 if byte else 1])
        if after:
            yield from (chunk for _, chunk in self._from(self._seams[after - 1]))

    def _from(self, seam: _Seam) -> Iterator[tuple[_Seam, Chunk]]:
        decoder = self._new_decoder()
        decoder.setstate(seam.state)
        for piece in self._source.chunks(byte=seam.source_byte):
            end = piece.first_byte + len(piece.data)
            text = decoder.decode(piece.data, end == self._source.size_bytes)
            chunk = Chunk(text.encode("utf-8", "surrogatepass"), *seam.offsets)
            if text:
                yield seam, chunk
            seam = _Seam(chunk.end, end, decoder.getstate())
