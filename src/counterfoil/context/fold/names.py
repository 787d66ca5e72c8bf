"""What a timeline finds by name, however old. One that was resumed reads the older of it from the events."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

from counterfoil.context.events import Keyed
from counterfoil.context.fold.rounds import Ask
from counterfoil.ledger.checkpoints import Positions
from counterfoil.ledger.journal import Read
from counterfoil.values import to_bytes


class Keys:
    """The digests of the keys under which messages were added."""

    def __init__(self, positions: bytes = b"", read: Read | None = None) -> None:
        self.positions, self._read = Positions(positions), read
        self._known: set[bytes] = set()

    def add(self, digest: bytes, position: int) -> None:
        self._known.add(digest)
        self.positions.add(digest, position)

    def __contains__(self, digest: bytes) -> bool:
        if digest in self._known or not self._read:
            return digest in self._known
        found = (
            record for at in self.positions.of(digest) for record in self._read(at - 1, at, [Keyed.kind])
        )
        return any(cast(Keyed, record.event).digest == digest for record in found)


class Latest:
    """By id: the asks of the latest reply that used it.

    `positions` has each such reply, and each request that came for one of its asks after its round.
    """

    def __init__(
        self, positions: bytes = b"", recover: Callable[[str, Iterator[int]], list[Ask]] | None = None
    ) -> None:
        self.positions, self._recover = Positions(positions), recover
        self.known: dict[str, list[Ask]] = {}

    def note(self, id: str, position: int) -> None:
        self.positions.add(to_bytes(id), position)

    def get(self, id: str, default: Sequence[Ask] = ()) -> Sequence[Ask]:
        if id in self.known or not self._recover:
            return self.known.get(id, default)
        asks = self._recover(id, self.positions.of(to_bytes(id)))
        return self.known.setdefault(id, asks) if asks else default

    __getitem__ = get

    def __contains__(self, id: str) -> bool:
        return bool(self.get(id))
