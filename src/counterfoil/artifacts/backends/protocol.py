"""What an artifact backend must do. `counterfoil.testing.BackendContract` checks each sentence."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable


@runtime_checkable
class ArtifactBackend(Protocol):
    """A flat store of objects, which threads and forked processes share.

    A key is two words of `a-z`, `0-9` and `-`, joined by a slash. An object is 1 byte to 9 MiB, and its key
    is never given other bytes. Counterfoil compresses, checksums and deduplicates, and keeps tenants apart.
    A method that cannot do its work raises any exception, whose text must hold no secret.
    """

    @property
    def location(self) -> str:
        """Names the place, for people and for the store to remember. It holds no password."""

    def put(self, key: str, data: bytes) -> None:
        """Store an object. Once this returns it survives a power loss, and everyone can read it."""

    def get(self, key: str, offset: int, size: int) -> bytes | None:
        """Fetch just this range: less where the object ends sooner, and None if there is no such object."""

    def delete(self, key: str) -> None:
        """Remove an object for good. One that does not exist is no error."""

    def keys(self, prefix: str) -> Iterable[str]:
        """The keys under a prefix, which is a first word and its slash, in any order. Deletes may overlap."""
