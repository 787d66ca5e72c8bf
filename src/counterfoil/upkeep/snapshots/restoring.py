"""Restoring a snapshot, which is taken on no trust. It is checked as it is built out of sight."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeVar

import msgspec
import zstandard
from msgspec.structs import replace

from counterfoil.context import opening
from counterfoil.context.builtins import DEFINITIONS
from counterfoil.context.formats import format_named
from counterfoil.context.timeline import Timeline
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import KINDS, Event, Intent, Opened
from counterfoil.ledger.journal import Fold, Journal, Writer
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import Ledger, checked_name
from counterfoil.ledger.standing import is_ref
from counterfoil.limits import MIB
from counterfoil.upkeep import user_files
from counterfoil.upkeep.building import Site, Yard, building
from counterfoil.upkeep.families import Renaming
from counterfoil.upkeep.progress import Gauge, Progress
from counterfoil.upkeep.snapshots import frames
from counterfoil.upkeep.snapshots.arrivals import Arrivals
from counterfoil.upkeep.snapshots.claims import Claims
from counterfoil.upkeep.snapshots.frames import Contents, Entry, Frame, Handle, Header, unsound
from counterfoil.values import plain, unpack
from counterfoil.workspace import moving
from counterfoil.workspace.events import EditIntent
from counterfoil.workspace.fingerprints import Fingerprints
from counterfoil.workspace.opening import Mounts
from counterfoil.workspace.paths import within
from counterfoil.workspace.table import Attached

T = TypeVar("T")

_BATCH = 200
_OWN_LEVELS = 8  # how far an event nests around what a caller gave
_MOST_ATTEMPTS = 2**30
_MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, StopIteration),
    *(TypeError, ValueError, msgspec.MsgspecError, zstandard.ZstdError),
)
_MALFORMED_CODES = ("bad_format", "bad_message", "bad_policy", "too_deep")


def restore(
    ledger: Ledger,
    file: user_files.File,
    name: str | None,
    mounts: Mounts | None,
    on_drift: str,
    progress: Progress | None,
) -> tuple[Journal, list[Attached]]:
    moving.check_policy(on_drift)
    attached, claims = moving.open_mounts(ledger, mounts), Claims(ledger)
    with user_files.reading(file) as stream, _refusing_the_malformed():
        gauge = _verified(stream, ledger, progress)
        reader = _Reader(ledger, stream, gauge)
        with building(ledger) as yard:
            _build_sessions(reader, yard, name, claims)
            arrivals = Arrivals(ledger, [site.journal for site in yard.sites])
            while reader.has(frames.BODY):
                contents = reader.value(frames.BODY, Contents)
                arrivals.take(contents, reader.data(contents.size))
            gone = reader.value(frames.GONE, list[Handle]) if reader.has(frames.GONE) else []
            if not reader.has(frames.END):
                raise unsound("its frames are out of order")
            arrivals.require_all(gone)
            for site in yard.sites:
                _require_usable(site.journal)
            with yard.showing() as (eldest, *children):
                arrivals.name(eldest.tx)
                claims.require_no_clash(eldest.tx, yard.sites)
                unchecked = set(moving.mark_restored(eldest, attached, on_drift))
                for child in children:
                    unchecked.update(moving.mark_restored(child, _used_by(child, attached), on_drift))
    if prefixes := ", ".join(sorted(unchecked)):
        _warn(f"Files under {prefixes} are unchecked for drift: the mount is live or not given.")
    if claims.yielded:
        _warn(
            f"Keys of the snapshot that already name other calls here, and still do: {len(claims.yielded)}."
        )
    return yard.shown()[0], attached


def _verified(stream: IO[bytes], ledger: Ledger, progress: Progress | None) -> Gauge:
    """Find damage before the store is touched, and learn the size of the work. A pipe allows neither."""
    if not stream.seekable():
        return Gauge(None, int)
    start = stream.tell()
    total = sum(frames.work(frame.type, frame.size) for frame in frames.read(stream, ledger.limits))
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
        self._frames, self._gauge = frames.read(stream, ledger.limits), gauge
        self.expanded_bytes = 0
        self._advance()
        with ledger.db.read() as tx:
            self._now_ms = tx.now_ms()

    def _advance(self) -> None:
        self._next = next(self._frames, Frame(frames.END, b"", 0))

    def has(self, type: bytes) -> bool:
        return self._next.type == type

    def _take(self, type: bytes) -> bytes:
        if not self.has(type):
            raise unsound("its frames are out of order")
        content = self._next.expanded()
        self.expanded_bytes += len(content)
        self._gauge.advance(frames.work(type, len(content)))
        self._advance()
        return content

    def value(self, type: bytes, shape: type[T]) -> T:
        value = plain(unpack(self._take(type)), self._max_depth, "an event")
        return msgspec.convert(value, shape, builtin_types=(bytes,))

    def data(self, size: int) -> Iterator[bytes]:
        while size > 0:
            piece = self._take(frames.DATA)
            size -= len(piece)
            yield piece

    def record(self) -> Record:
        entry = self.value(frames.EVENT, Entry)
        shape = KINDS.get(entry.kind)
        if shape is None or not set(entry.data) <= set(shape.__struct_fields__):
            raise frames.newer(f"holds an event, {entry.kind[:40]!a}, of a form that is not known here")
        event = msgspec.convert(entry.data, shape, builtin_types=(bytes,))
        # A time yet to come would keep a call inside every window.
        return Record(0, min(entry.at_ms, self._now_ms), _disowned(event))


def _disowned(event: Event) -> Event:
    """No process here runs what was running there, and its holds do not reach this store's other sessions."""
    refs = [event.ref] if hasattr(event, "ref") else getattr(event, "refs", [])
    names = [*event.handles(), getattr(event, "receipt", "")]  # these reach the database as text
    if not all(map(is_ref, refs)) or not all(name.isprintable() and len(name) < 256 for name in names):
        raise unsound("a call, an edit or an artifact has a malformed name")
    if isinstance(event, Intent):
        if not 1 <= event.attempt <= _MOST_ATTEMPTS:
            raise unsound("a call has an impossible number of attempts")
        return replace(event, owner=None, reach=None)
    return replace(event, owner=0) if hasattr(event, "owner") else event


def _build_sessions(reader: _Reader, yard: Yard, name: str | None, claims: Claims) -> None:
    renaming, names = None, set[str]()
    while renaming is None or reader.has(frames.HEADER):
        own = reader.value(frames.HEADER, Header).name
        _, at_ms, opened = reader.record()
        if not isinstance(opened, Opened):
            raise unsound("its first event does not open a session")
        if renaming is None:
            renaming = Renaming(own, checked_name(own if name is None else name, "session"))
        elif own in names or opened.parent not in names or not own.startswith(f"{renaming.old}/"):
            raise unsound("it holds a session that does not descend from its first")
        names.add(own)
        _append_events(reader, yard.site(renaming.of(own), renaming.opening(own, opened), at_ms), claims)


def _append_events(reader: _Reader, site: Site, claims: Claims) -> None:
    receipts = set[str]()
    while reader.has(frames.EVENT):
        batch: list[Record] = []
        full_at = reader.expanded_bytes + MIB
        while reader.has(frames.EVENT) and len(batch) < _BATCH and reader.expanded_bytes < full_at:
            record = reader.record()
            if isinstance(record.event, Opened):
                raise unsound("it opens its session twice")
            if isinstance(record.event, EditIntent):
                if record.event.receipt in receipts:
                    raise unsound("it holds one edit twice")
                receipts.add(record.event.receipt)
            batch.append(record._replace(event=claims.yielding(record.event)))
        site.append(batch)


def _require_usable(journal: Journal) -> None:
    """Do what any use of the session would, so that it fails now and not then."""
    opened, _ = opening.resume(journal, None, None)
    for tool in opened.tools:
        format_named(opened.format).tool(**tool)
        if tool["name"] not in DEFINITIONS:
            raise frames.newer(f"offers a built-in tool, {tool['name'][:40]!a}, that is not known here")
    for kind in Fold.__subclasses__():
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
