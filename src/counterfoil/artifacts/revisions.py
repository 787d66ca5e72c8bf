"""A body that revises a stored one takes over the chunks before and after the change, already compressed."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

from counterfoil.artifacts.bodies import StoredBody
from counterfoil.artifacts.chunks import CHUNK_BYTES, Chunk, character_edge, expanded_bytes, in_a_row
from counterfoil.errors import CounterfoilError


class _Piece(NamedTuple):
    at: int
    data: bytes
    compressed: bytes | None = None


@dataclass(frozen=True)
class Earlier:
    """A stored body, and the bytes that it is known to hold."""

    body: StoredBody
    data: bytes

    def recut(self, data: bytes) -> Iterator[Chunk]:
        old, shift = self._stored(), len(data) - len(self.data)
        head = list(takewhile(lambda piece: data.startswith(piece.data, piece.at), old[:-1]))
        start = sum(len(piece.data) for piece in head)
        # The new part is never so short that edit after edit would leave crumbs.
        later = [piece for piece in old if piece.at + shift >= start + CHUNK_BYTES // 2]
        tail = list(takewhile(lambda piece: data.startswith(piece.data, piece.at + shift), reversed(later)))
        end = len(data) - sum(len(piece.data) for piece in tail)
        pieces = [*head, *_evenly(data, start, end), *reversed(tail)]
        return in_a_row((piece.data, piece.compressed) for piece in pieces)

    def _stored(self) -> list[_Piece]:
        try:
            chunks = list(self.body.compressed(0, self.body.size_bytes, batch=self.body.size_bytes))
        except CounterfoilError:  # what is damaged or gone is compressed anew
            return []
        return [_Piece(at, self.data[at : at + expanded_bytes(held)], held) for (at, _, _), held in chunks]


def _evenly(data: bytes, start: int, end: int) -> list[_Piece]:
    count = -(-(end - start) // CHUNK_BYTES)
    edges = (character_edge(data, start + (end - start) * number // count) for number in range(1, count))
    return [_Piece(at, data[at:to]) for at, to in pairwise([start, *edges, end]) if at < to]
