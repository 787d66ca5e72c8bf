"""Restoring a snapshot, which is taken on no trust. It is checked as it is built out of sight.

Each body waits under a handle that nobody knows until the end.
"""

import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeVar

import msgspec
import zstandard
from msgspec.structs import replace

from counterfoil.artifacts.catalog import BINARY, DETAILS
from counterfoil.calls.state import is_ref
from counterfoil.context import open_session
from counterfoil.context.builtin_tools import DEFINITIONS
from counterfoil.context.fold.timeline import Timeline
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.formats import format_named
from counterfoil.ledger import mentions
from counterfoil.ledger.events import KINDS, Intent, Opened, StoredEvent
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import Ledger, checked_name
from counterfoil.limits import MIB
from counterfoil.snapshots import container
from counterfoil.snapshots.container import (
    Contents,
    Entry,
    Frame,
    Handle,
    Header,
    Label,
    require_within,
    unsound,
)
from counterfoil.snapshots.key_conflicts import IncomingKeys
from counterfoil.upkeep import user_files
from counterfoil.upkeep.check import FOLDS
from counterfoil.upkeep.children import Renaming
from counterfoil.upkeep.hidden_sessions import Batch, DraftSession, new_batch
from counterfoil.upkeep.progress import Gauge, Progress
from counterfoil.values import pack, plain, unpack
from counterfoil.workspace import portable
from counterfoil.workspace.attach import Mounts
from counterfoil.workspace.events import EditIntent
from counterfoil.workspace.fingerprints import Fingerprints
from counterfoil.workspace.mounts.paths import within
from counterfoil.workspace.mounts.table import Attached

T = TypeVar("T")

_BATCH = 200
_OWN_LEVELS = 8  # how far an event nests around what a caller gave
_MOST_ATTEMPTS = 2**30
_MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, StopIteration),
    *(TypeError, ValueError, msgspec.MsgspecError, zstandard.ZstdError),
)
_MALFORMED_CODES = ("bad_format", "bad_message", "bad_policy", "too_deep")

_BODY_OF = "SELECT body FROM artifacts WHERE tenant = ? AND handle = ?"
_NAME = """
    INSERT INTO artifacts (tenant, handle, body, loose, created_ms, details) VALUES (?, ?, ?, 0, ?, ?)
    ON CONFLICT (tenant, handle) DO UPDATE SET
        body = excluded.body, loose = 0, expires_ms = NULL, details = excluded.details
    WHERE artifacts.body IS NULL"""


def restore(
    ledger: Ledger,
    file: user_files.File,
    name: str | None,
    mounts: Mounts | None,
    on_drift: str,
    progress: Progress | None,
) -> tuple[Journal, list[Attached]]:
    portable.check_policy(on_drift)
    attached, keys = portable.open_mounts(ledger, mounts), IncomingKeys(ledger)
    with user_files.reading(file) as stream, _refusing_the_malformed():
        gauge = _verified(stream, ledger, progress)
        reader = _Reader(ledger, stream, gauge)
        with new_batch(ledger) as batch:
            _build_sessions(reader, batch, name, keys)
            artifacts = IncomingArtifacts(ledger, [draft.journal for draft in batch.drafts])
            while reader.has(container.BODY):
                contents = reader.value(container.BODY, Contents)
                artifacts.take(contents, reader.data(contents.size))
            gone = reader.value(container.GONE, list[Handle]) if reader.has(container.GONE) else []
            if not reader.has(container.END):
                raise unsound("its frames are out of order")
            artifacts.require_all(gone)
            for draft in batch.drafts:
                _require_usable(draft.journal)
            with batch.showing() as (eldest, *children):
                artifacts.name(eldest.tx)
                keys.require_no_clash(eldest.tx, batch.drafts)
                unchecked = set(portable.mark_restored(eldest, attached, on_drift))
                for child in children:
                    unchecked.update(portable.mark_restored(child, _used_by(child, attached), on_drift))
    if prefixes := ", ".join(sorted(unchecked)):
        _warn(f"Files under {prefixes} are unchecked for drift: the mount is live or not given.")
    if keys.yielded:
        _warn(f"Keys of the snapshot that already name other calls here, and still do: {len(keys.yielded)}.")
    return batch.shown()[0], attached


def _verified(stream: IO[bytes], ledger: Ledger, progress: Progress | None) -> Gauge:
    """Find damage before the store is touched, and learn the size of the work. A pipe allows neither."""
    if not stream.seekable():
        return Gauge(None, int)
    start = stream.tell()
    total = sum(container.work(frame.type, frame.size) for frame in container.read(stream, ledger.limits))
    stream.seek(start)
    return Gauge(progress, lambda: total)


def _used_by(child: Writer, attached: list[Attached]) -> list[Attached]:
    """A sub-agent gains no mount that it did not have, unless its own tools' reads must be checked there."""
    known = child.folded(Fingerprints)
    outside = [path for path, entry in known.entries.items() if entry.mount is None]
    return [
        each
        for each in attached
        if each.record.prefix in known.mounts or any(within(path, each.record.prefix) for path in outside)
    ]


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=4)  # the caller of Store.restore


class _Reader:
    def __init__(self, ledger: Ledger, stream: IO[bytes], gauge: Gauge) -> None:
        self._max_depth = ledger.limits.json_depth + _OWN_LEVELS
        self._frames, self._gauge = container.read(stream, ledger.limits), gauge
        self.expanded_bytes = 0
        self._advance()
        with ledger.db.read() as tx:
            self._now_ms = tx.now_ms()

    def _advance(self) -> None:
        self._next = next(self._frames, Frame(container.END, b"", 0))

    def has(self, type: bytes) -> bool:
        return self._next.type == type

    def _take(self, type: bytes) -> bytes:
        if not self.has(type):
            raise unsound("its frames are out of order")
        content = self._next.expanded()
        self.expanded_bytes += len(content)
        self._gauge.advance(container.work(type, len(content)))
        self._advance()
        return content

    def value(self, type: bytes, shape: type[T]) -> T:
        value = plain(unpack(self._take(type)), self._max_depth, "an event")
        return msgspec.convert(value, shape, builtin_types=(bytes,))

    def data(self, size: int) -> Iterator[bytes]:
        while size > 0:
            piece = self._take(container.DATA)
            size -= len(piece)
            yield piece

    def record(self) -> Record:
        entry = self.value(container.EVENT, Entry)
        shape = KINDS.get(entry.kind)
        if shape is None or not set(entry.data) <= set(shape.__struct_fields__):
            raise container.newer(f"holds an event, {entry.kind[:40]!a}, of a form that is not known here")
        event = msgspec.convert(entry.data, shape, builtin_types=(bytes,))
        # A time yet to come would keep a call inside every window.
        return Record(0, min(entry.at_ms, self._now_ms), _disowned(event))


def _disowned(event: StoredEvent) -> StoredEvent:
    """No process here runs what was running there, and its holds do not reach this store's other sessions."""
    refs = [event.ref] if hasattr(event, "ref") else getattr(event, "refs", [])
    names = [*event.handles(), getattr(event, "receipt", "")]  # these reach the database as text
    if not all(map(is_ref, refs)) or not all(name.isprintable() and len(name) < 256 for name in names):
        raise unsound("a call, an edit or an artifact has a malformed name")
    if isinstance(event, Intent):
        if not (0 if event.approval else 1) <= event.attempt <= _MOST_ATTEMPTS:  # 0 while it waits for that
            raise unsound("a call has an impossible number of attempts")
        return replace(event, owner=None, reach=None)
    return replace(event, owner=0) if hasattr(event, "owner") else event


def _build_sessions(reader: _Reader, batch: Batch, name: str | None, keys: IncomingKeys) -> None:
    renaming, names = None, set[str]()
    while renaming is None or reader.has(container.HEADER):
        own = reader.value(container.HEADER, Header).name
        _, at_ms, opened = reader.record()
        if not isinstance(opened, Opened):
            raise unsound("its first event does not open a session")
        if renaming is None:
            renaming = Renaming(own, checked_name(own if name is None else name, "session"))
        elif own in names or opened.parent not in names or not own.startswith(f"{renaming.old}/"):
            raise unsound("it holds a session that does not descend from its first")
        names.add(own)
        _append_events(reader, batch.draft(renaming.of(own), renaming.opening(own, opened), at_ms), keys)


def _append_events(reader: _Reader, draft: DraftSession, keys: IncomingKeys) -> None:
    receipts = set[str]()
    while reader.has(container.EVENT):
        events: list[Record] = []
        full_at = reader.expanded_bytes + MIB
        while reader.has(container.EVENT) and len(events) < _BATCH and reader.expanded_bytes < full_at:
            record = reader.record()
            if isinstance(record.event, Opened):
                raise unsound("it opens its session twice")
            if isinstance(record.event, EditIntent):
                if record.event.receipt in receipts:
                    raise unsound("it holds one edit twice")
                receipts.add(record.event.receipt)
            events.append(record._replace(event=keys.yielding(record.event)))
        draft.append(events)


def _require_usable(journal: Journal) -> None:
    """Do what any use of the session would, so that it fails now and not then."""
    opened, _ = open_session.resume(journal, None, None)
    for tool in opened.tools:
        format_named(opened.format).tool(**tool)
        if tool["name"] not in DEFINITIONS:
            raise container.newer(f"offers a built-in tool, {tool['name'][:40]!a}, that is not known here")
    for kind in FOLDS:
        with journal.folded(kind):
            pass
    with journal.folded(Timeline) as timeline:
        view: list[Any] = timeline.messages()
    for message in view:
        json.dumps(message, allow_nan=False, ensure_ascii=False).encode()


@contextmanager
def _refusing_the_malformed() -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise unsound(f"its contents do not make a session ({type(error).__name__})") from error
    except CounterfoilError as error:
        if error.code not in _MALFORMED_CODES:
            raise
        raise unsound(f"its contents do not make a session ({error.code})") from error


class IncomingArtifacts:
    def __init__(self, ledger: Ledger, journals: list[Journal]) -> None:
        self._ledger, self._journals, self._journal = ledger, journals, journals[0]
        self._waiting: dict[str, list[Label]] = {}
        self._gone: list[str] = []

    def take(self, contents: Contents, pieces: Iterable[bytes]) -> None:
        require_within(contents.size, self._ledger.limits, "artifact_bytes")
        for label in contents.artifacts:
            if "content_type" not in label.details or not label.details.keys() <= set(DETAILS):
                raise unsound(f"the details of {label.handle} are malformed")
        with self._ledger.catalog.draft(pieces, content_type=BINARY) as draft:
            if (draft.body.sha256, draft.body.size_bytes) != (contents.sha256, contents.size):
                raise unsound(f"the bytes of {contents.artifacts[0].handle} do not have their SHA-256")
            with self._journal.write(synced=False) as writer:
                draft.publish(writer.tx)
                mentions.add(writer.tx, self._journal.id, draft.handle)
        self._waiting[draft.handle] = contents.artifacts

    def require_all(self, gone: list[str]) -> None:
        """The file must account for exactly the handles that its events name."""
        self._gone = gone
        with self._ledger.db.read() as tx:
            named = {handle for journal in self._journals for handle in mentions.of_session(tx, journal.id)}
        named -= self._waiting.keys()
        held = [label.handle for labels in self._waiting.values() for label in labels]
        if sorted(named) != sorted(held + gone):
            raise unsound("the artifacts that it holds are not those that its events name")

    def name(self, tx: Transaction) -> None:
        """Give each body its real handles. One that is here already must mean the same bytes."""
        tenant, now_ms = self._ledger.tenant, tx.now_ms()
        for interim, labels in self._waiting.items():
            ((body,),) = tx.all(_BODY_OF, tenant, interim)
            for label in labels:
                if tx.one(_BODY_OF, tenant, label.handle) not in (None, (None,), (body,)):
                    raise CounterfoilError(
                        "handle_clash",
                        f"The snapshot and this store hold different bytes under {label.handle}, as they do "
                        "after a scrub. Nothing was restored. Restore it in another store or tenant.",
                    )
                tx.run(_NAME, tenant, label.handle, body, min(label.created_ms, now_ms), pack(label.details))
            self._ledger.catalog.forget(tx, interim)
            mentions.remove(tx, self._journal.id, interim)
        for handle in self._gone:
            tx.run(_NAME, tenant, handle, None, now_ms, pack({}))
