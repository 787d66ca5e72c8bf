"""File contents in the store. A scrub or a delete may have changed one, so each is judged by its hash."""

from contextlib import suppress

from counterfoil.artifacts.catalog import Catalog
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


def stored_handle(catalog: Catalog, journal: Journal, content: Content) -> str | None:
    """A handle of this session that still holds just these bytes."""
    with journal.folded(History) as history:
        handle = history.handles.get(content.sha256)
    with suppress(CounterfoilError):
        if handle and catalog.open(handle)[0].sha256 == content.sha256:
            return handle
    return None
