"""Reading a file: what the session saw is recorded, and a restored one sees its pinned revision."""

import errno
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.limits import MIB
from counterfoil.workspace.edit_log import EditLog
from counterfoil.workspace.events import FileRead, Part, Unpinned
from counterfoil.workspace.fingerprints import Fingerprints, Watched
from counterfoil.workspace.mounts.storage import Content, Fingerprint, hash_of
from counterfoil.workspace.mounts.table import MountTable, Place
from counterfoil.workspace.replies import Refusal
from counterfoil.workspace.text.file_text import decode
from counterfoil.workspace.versions import Versions

KEPT_TEXT_BYTES = MIB  # so that drift can show a diff

Show = Callable[[Content], Part | None]  # makes a page, and says which part that is unless it is all


@dataclass(frozen=True)
class FileReader:
    """Use it under the place's lock, so that the ledger has reads and edits in the order they happened."""

    ledger: Ledger
    journal: Journal
    table: MountTable
    uses_pins: bool

    def read(self, place: Place, link: Place | None, show: Show | None = None) -> Content:
        """A `link` that led there is watched too, since it may come to lead elsewhere."""
        pin = self._pin(place)
        content = self._pinned(place, pin) if pin else self.table.read(place)
        if content and content.is_link:
            raise self.table.refusal(place.shown, errno.ELOOP)
        self._record(place, content, show(content) if show and content else None)
        if content is None:
            self.table.refuse_look_alike(place)
            raise self.table.refusal(place.shown, errno.ENOENT)
        if link and self.table.live.isdisjoint((link.prefix, place.prefix)):
            self._record_link(link, place, content)
        return content

    def current(self, place: Place) -> Content | None:
        """For an edit, which never goes over a revision newer than the pinned one unseen."""
        content, pin = self.table.read(place), self._pin(place)
        if pin and hash_of(content) != pin.sha256:
            self._unpin(place)
            if content is None:
                raise _moved_on(place, "was deleted after you read it. Nothing was written.")
        return content

    def _pin(self, place: Place) -> Fingerprint | None:
        if not self.uses_pins or not self.table.mounts[place.prefix].keeps_revisions:
            return None
        with self.journal.folded(Fingerprints) as known:
            is_pinned = place.path in known.pinned and place.prefix not in self.table.live
            return known.entries[place.path].fingerprint if is_pinned else None

    def _pinned(self, place: Place, pin: Fingerprint) -> Content | None:
        for revision in (pin.revision, None):
            if hash_of(content := self.table.read(place, revision)) == pin.sha256:
                return content
        self._unpin(place)
        raise _moved_on(place, "has changed, and the revision that you saw is gone.")

    def _unpin(self, place: Place) -> None:
        with self.journal.write() as writer:
            writer.append(Unpinned(paths=[place.path]))

    def _record(self, place: Place, content: Content | None, part: Part | None) -> None:
        is_watched = place.prefix not in self.table.live
        with self.journal.folded(EditLog) as history, self.journal.folded(Fingerprints) as known:
            entry = known.entries.get(place.path)
            is_news = not history.has_seen(place.path, hash_of(content))
            if content and not (read := history.content(content.sha256)).is_whole:
                is_news |= part not in read.parts
        if content and is_watched:
            is_news |= not entry or entry._replace(handle=None) != Watched(content.fingerprint, place.prefix)
        if not is_news:
            return
        with ExitStack() as stack:
            versions, handle = Versions(self.ledger.catalog, self.journal, stack), None
            if content and is_watched and len(content.data) <= KEPT_TEXT_BYTES and decode(content.data):
                handle = versions.of(content, place.path).handle
            seen = {**content.fingerprint._asdict(), "part": part} if content else {}
            with self.journal.write() as writer:
                versions.publish(writer.tx)
                writer.append(
                    FileRead(path=place.path, mount=place.prefix, handle=handle, watched=is_watched, **seen)
                )

    def _record_link(self, link: Place, place: Place, content: Content) -> None:
        with self.journal.folded(Fingerprints) as known:
            entry, file = known.entries.get(link.path), known.entries.get(place.path)
        if not entry or (entry.leads_to, entry.fingerprint.sha256) != (place.path, content.sha256):
            seen: dict[str, Any] = {"sha256": content.sha256, "handle": file.handle if file else None}
            with self.journal.write() as writer:
                writer.append(FileRead(path=link.path, mount=link.prefix, leads_to=place.path, **seen))


def _moved_on(place: Place, how: str) -> Refusal:
    message = f"{place.shown} {how} Read it again to see it as it is now."
    return Refusal("conflict", "file_changed", message, reads=[place.shown], applied=False)
