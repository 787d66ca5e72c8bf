"""Scrubbing artifacts. A body is never changed: a clean one is stored, and takes over its handles."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from counterfoil.artifacts.bodies.collect import supersede
from counterfoil.artifacts.bodies.read import StoredBody
from counterfoil.artifacts.catalog import JSON
from counterfoil.errors import CounterfoilError
from counterfoil.limits import MIB
from counterfoil.scrub.eraser import LARGEST_EXCERPT_BYTES
from counterfoil.scrub.report import Job
from counterfoil.scrub.secret_forms import HANDLES, spliced
from counterfoil.values import pack, unpack

# Larger bodies are streamed, with no regard for their syntax. A packed value cannot be.
_LARGEST_HELD_BYTES, _LARGEST_HELD_JSON_BYTES = 16 * MIB, 128 * MIB


@dataclass
class _Seen:
    body: StoredBody
    handles: list[str] = field(default_factory=list)
    is_packed: bool = False
    is_json: bool = False
    quotes: set[bytes] = field(default_factory=set)


class Bodies:
    def __init__(self, job: Job, advance: Callable[[int], None]) -> None:
        self._job, self._eraser, self._advance = job, job.eraser, advance
        self._done: set[int] = set()
        self._quoting: dict[int, _Seen] = {}
        self._dirty: list[_Seen] = []

    def find(self) -> None:
        """Look through the bodies that are new since the last look, and tell the eraser what to suspect."""
        ledger = self._job.ledger
        with ledger.db.read() as tx:
            deleted = tx.all("SELECT handle FROM artifacts WHERE tenant = ? AND body IS NULL", ledger.tenant)
        self._eraser.suspects.update(handle.encode() for (handle,) in deleted)  # their stubs outlive them
        for body in ledger.catalog.bodies():
            if body.id not in self._done:
                self._done.add(body.id)
                self._examine(self._described(body))
                self._advance(body.size_bytes)
        # A recalled page may have become an artifact itself, and have a stub of its own.
        looked: set[int] = set()
        while pages := [
            seen
            for id, seen in self._quoting.items()
            if id not in looked and not seen.quotes.isdisjoint(self._eraser.suspects)
        ]:
            for seen in pages:
                looked.add(seen.body.id)
                self._examine(seen)

    def _described(self, body: StoredBody) -> _Seen:
        seen = _Seen(body)
        with self._job.ledger.db.read() as tx:
            rows = tx.all("SELECT handle, details FROM artifacts WHERE body = ?", body.id)
        for handle, packed in rows:
            seen.handles.append(handle)
            with suppress(msgspec.DecodeError, TypeError, AttributeError):  # the scrub of labels reports it
                details = unpack(packed)
                seen.is_packed |= details.get("kind") == "value"
                seen.is_json |= details.get("content_type") == JSON
        return seen

    def _examine(self, seen: _Seen) -> None:
        try:
            if self._is_held(seen):
                data = seen.body.read()
                is_dirty = self._erased(seen, data) != data
                if len(data) <= LARGEST_EXCERPT_BYTES:
                    seen.quotes = set(HANDLES.findall(data))
            else:
                is_dirty = any(hits for _, hits in self._eraser.spellings.scan(seen.body.stream()))
        except CounterfoilError as error:
            self._unreadable(seen, error)
            return
        if is_dirty:
            self._quoting.pop(seen.body.id, None)
            self._dirty.append(seen)
            self._eraser.suspects.update(handle.encode() for handle in seen.handles)
            self._job.report.artifacts += len(seen.handles)
        elif seen.quotes:
            self._quoting[seen.body.id] = seen

    def _unreadable(self, seen: _Seen, error: CounterfoilError) -> None:
        if error.code != "damaged":
            raise error
        for handle in self._described(seen.body).handles:  # none, if it was only collected meanwhile
            self._eraser.suspects.add(handle.encode())
            self._job.problem(f"The artifact {handle} is damaged. Delete it, then scrub again.")

    def _is_held(self, seen: _Seen) -> bool:
        most = _LARGEST_HELD_JSON_BYTES if seen.is_json else _LARGEST_HELD_BYTES
        return seen.is_packed or seen.body.size_bytes <= most

    def _erased(self, seen: _Seen, data: bytes) -> bytes:
        if seen.is_packed:
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                value = unpack(data)
                return data if (erased := self._eraser.value(value)) is value else pack(erased)
        return self._eraser.data(data, is_json=seen.is_json)

    def replace(self) -> None:
        """Excerpts go first: after a kill, only a body that is still dirty shows which they are."""
        while self._dirty:
            seen = self._dirty.pop()
            try:
                self._replace(seen)
            except CounterfoilError as error:
                self._unreadable(seen, error)

    def _replace(self, seen: _Seen) -> None:
        pieces: Iterable[bytes]
        if self._is_held(seen):
            pieces = [self._erased(seen, seen.body.read())]
        else:
            pieces = (spliced(*piece) for piece in self._eraser.spellings.scan(seen.body.stream()))
        ledger = self._job.ledger
        new = ledger.catalog.new_body(pieces)
        try:
            with ledger.db.write() as tx:
                if (new_id := new.publish(tx)) != seen.body.id:
                    supersede(tx, seen.body.id, new_id)
        finally:
            new.close()
        self._done.add(new_id)
