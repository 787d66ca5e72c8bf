"""File contents in the store. A scrub or a delete may have changed one, so each is judged by its hash."""

from contextlib import ExitStack, suppress

from counterfoil.artifacts.bodies.chunks import CHUNK_BYTES
from counterfoil.artifacts.bodies.read import StoredBody
from counterfoil.artifacts.bodies.write import Earlier
from counterfoil.artifacts.catalog import Artifact, Catalog, Draft
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.workspace.edit_log import EditLog
from counterfoil.workspace.events import Version
from counterfoil.workspace.mounts.storage import Content


def stored_content(catalog: Catalog, version: Version) -> Content | None:
    """The bytes that a version had, or None if they have since been scrubbed, deleted or damaged."""
    try:
        content = Content(catalog.open(version.handle)[1].read(), version.is_link, version.mode)
    except CounterfoilError as error:
        if error.code not in ("not_found", "deleted", "damaged", "bad_handle"):
            raise
        return None
    return content if content.sha256 == version.sha256 else None


class Versions:
    """Contents on their way into the store, which `stack` holds until after `publish` has committed."""

    def __init__(self, catalog: Catalog, journal: Journal, stack: ExitStack) -> None:
        self._catalog, self._journal, self._stack = catalog, journal, stack
        self._drafts: dict[str, Draft] = {}

    def of(self, content: Content, path: str, *, replacing: Content | None = None) -> Version:
        """Content that is `replacing` another is not looked for, which saves hashing it twice."""
        handle = None if replacing else self._known(content.sha256)
        if handle is None:
            earlier = self._earlier(replacing) if replacing else None
            draft = self._catalog.draft(
                content.data, revises=earlier, kind="file", label=path, session=self._journal.name
            )
            self._stack.enter_context(draft)
            sha256 = content.sha256 if content.is_link else draft.artifact.sha256
            handle = self._drafts.setdefault(sha256, draft).handle
        else:
            sha256 = content.sha256
        return Version(sha256=sha256, handle=handle, is_link=content.is_link, mode=content.mode)

    def _known(self, sha256: str) -> str | None:
        if sha256 in self._drafts:
            return self._drafts[sha256].handle
        return stored[0].handle if (stored := self._stored(sha256)) else None

    def _earlier(self, content: Content) -> Earlier | None:
        stored = self._stored(content.sha256) if len(content.data) > CHUNK_BYTES else None
        return Earlier(stored[1], content.data) if stored else None

    def _stored(self, sha256: str) -> tuple[Artifact, StoredBody] | None:
        """An artifact of this session that still holds just these bytes."""
        with self._journal.folded(EditLog) as history:
            handle = history.content(sha256).handle
        with suppress(CounterfoilError):
            if handle and (stored := self._catalog.open(handle))[0].sha256 == sha256:
                return stored
        return None

    def publish(self, tx: Transaction) -> None:
        for _, draft in sorted(self._drafts.items()):  # each takes a lock, so all go in one order
            draft.publish(tx)
