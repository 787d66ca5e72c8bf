"""`store.artifacts`: a program's own way to its tenant's artifacts."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TYPE_CHECKING

from counterfoil.artifacts.catalog import HANDLE, Artifact, Catalog, Data
from counterfoil.errors import CounterfoilError

if TYPE_CHECKING:
    from counterfoil.artifacts.recall.tool import Page


class Artifacts:
    def __init__(
        self,
        catalog: Catalog,
        as_owner: Callable[..., AbstractContextManager[None]],
        require: Callable[[str], None],
    ) -> None:
        self._catalog, self._as_owner, self._require = catalog, as_owner, require

    def put(
        self,
        data: Data,
        label: str | None = None,
        kind: str | None = None,
        lifetime: float | timedelta | None = None,
        *,
        content_type: str | None = None,
    ) -> Artifact:
        """Store text, bytes or a stream. Once its `lifetime` in seconds has passed, `gc` may remove it."""
        self._require("tools")
        if not isinstance(label, str | None) or not isinstance(kind, str | None):
            raise CounterfoilError("invalid_input", "An artifact's label and kind must be text.")
        draft = self._catalog.draft(
            data, label=label, kind=kind, lifetime=_span(lifetime), content_type=content_type
        )
        with draft, self._catalog.db.write() as tx:
            return draft.publish(tx, loose=True)

    def info(self, handle: str) -> Artifact:
        return self._catalog.open(handle)[0]

    def read(self, handle: str, offset: int = 0, size: int | None = None) -> bytes:
        return b"".join(self.stream(handle, offset, size))

    def stream(self, handle: str, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
        """The bytes in pieces, so that an artifact of any size fits in memory."""
        if offset < 0 or (size is not None and size < 0):
            raise CounterfoilError("invalid_input", "A range's offset and size cannot be negative.")
        return self._catalog.open(handle)[1].stream(offset, size)

    def stub(self, handle: str) -> str:
        """The short text that stands in for an artifact."""
        from counterfoil.artifacts.stubs.stub import stub_for

        return stub_for(*self._catalog.open(handle), self._catalog.limits.stub_chars)

    def recall(self, /, handle: str, **options: object) -> "Page":
        """`Session.recall`, with no session."""
        from counterfoil.artifacts.recall.tool import recall

        return recall(*self._catalog.open(handle), options, self._catalog.limits)

    def delete(self, handle: str) -> bool:
        """End a handle for good, and say whether it worked until now. `gc` returns the space."""
        is_handle = isinstance(handle, str) and HANDLE.fullmatch(handle)
        with self._as_owner("artifacts.delete", handle if is_handle else None):
            try:
                self._catalog.open(handle)
            except CounterfoilError as error:
                if error.code in ("not_found", "deleted"):
                    return False
                if error.code != "damaged":
                    raise
            with self._catalog.db.write() as tx:
                return self._catalog.delete(tx, handle)


def _span(lifetime: float | timedelta | None) -> timedelta | None:
    try:
        span = lifetime if isinstance(lifetime, timedelta | None) else timedelta(seconds=lifetime)
        if span is None or timedelta(0) <= span <= timedelta(days=365_000):
            return span
    except (TypeError, ValueError, OverflowError):
        pass
    raise CounterfoilError(
        "invalid_input", f"A lifetime is 0 or more seconds, or a timedelta, not {lifetime!r}."
    )
