"""File contents in the store. A scrub or a delete may have changed one, so each is judged by its hash."""

from contextlib import ExitStack, suppress

from counterfoil.artifacts.catalog import Catalog, Draft
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.journal import Journal
from counterfoil.workspace.events import Version
from counterfoil.workspace.history import History
from counterfoil.workspace.mounts import Content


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

    def of(self, content: Content, path: str, *, is_new: bool = False) -> Version:
        """Content that `is_new` is not looked for, which saves hashing it twice."""
        handle = None if is_new else self._known(content.sha256)
        if handle is None:
            draft = self._catalog.draft(content.data, kind="file", label=path, session=self._journal.name)
            self._stack.enter_context(draft)
            sha256 = content.sha256 if content.is_link else draft.artifact.sha256
            handle = self._drafts.setdefault(sha256, draft).handle
        else:
            sha256 = content.sha256
        return Version(sha256=sha256, handle=handle, is_link=content.is_link, mode=content.mode)

    def _known(self, sha256: str) -> str | None:
        """A handle of this session that still holds just these bytes."""
        if sha256 in self._drafts:
            return self._drafts[sha256].handle
        with self._journal.folded(History) as history:
            handle = history.handles.get(sha256)
        with suppress(CounterfoilError):
            if handle and self._catalog.open(handle)[0].sha256 == sha256:
                return handle
        return None

    def publish(self, tx: Transaction) -> None:
        for _, draft in sorted(self._drafts.items()):  # each takes a lock, so all go in one order
            draft.publish(tx)
