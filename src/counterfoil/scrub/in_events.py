"""Scrubbing events of every kind, by walking their fields. Each session changes in one transaction."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from counterfoil.calls import wording
from counterfoil.context import open_session
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.history import step_index
from counterfoil.context.pruning import signed_thinking
from counterfoil.context.run_calls import SessionCalls
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import index, marks, records
from counterfoil.ledger.events import Output, Referred, Requested, Scrubbed, StoredEvent
from counterfoil.ledger.journal import Journal, Writer
from counterfoil.ledger.records import Record
from counterfoil.scrub.eraser import Eraser
from counterfoil.scrub.report import Job
from counterfoil.values import pack

S = TypeVar("S", bound=msgspec.Struct)

# Counterfoil's own names, and fingerprints. Like digests, which are bytes, they stay as they are.
_KEPT = frozenset(
    {"ref", "refs", "call", "delivers", "receipt", "undoes", "sha256", "token", "tokens", "revision"}
    | {"handle", "value_handle", "parts", "given", "stored", "artifacts"}
)
_NAMES = ("id", "tool")
_IN_A_PROVIDERS_FORM = ("message", "shown", "blocks", "fields")
_WHOSE_NUMBERS_STAY = ("policy", "usage", "tools", "ask", "path")
_MAY_YET_RUN = ("pending", "interrupted", "suspended")
_PAGE = 200


def erased(eraser: Eraser, struct: S) -> S:
    """The same object if it is clean."""
    changes = {}
    for name in struct.__struct_fields__:
        old = getattr(struct, name)
        if not old or (name in _KEPT and not isinstance(old, dict)):
            continue
        if name in _KEPT:  # fingerprints by path
            by_path = {eraser.text(path): kept for path, kept in old.items()}
            new: Any = old if by_path == old else by_path
        elif isinstance(struct, Output) and name in ("text", "value"):
            is_json = struct.form == "json" and not struct.handle
            new = eraser.text(old, is_json=is_json) if name == "text" else eraser.value(old)
        else:
            new = _field(eraser, name, old)
        if new is not old:
            changes[name] = new
    return msgspec.structs.replace(struct, **changes) if changes else struct


def _field(eraser: Eraser, name: str, old: Any) -> Any:
    if isinstance(old, msgspec.Struct):
        return erased(eraser, old)
    if isinstance(old, bytes | int | float):
        return old
    if isinstance(old, list) and old and isinstance(old[0], msgspec.Struct | bytes):
        items = [_field(eraser, name, item) for item in old]
        return old if all(new is item for new, item in zip(items, old, strict=True)) else items
    if isinstance(old, str) and name in _NAMES:
        return eraser.name(old)
    return eraser.value(old, numbers=name not in _WHOSE_NUMBERS_STAY, names=name in _IN_A_PROVIDERS_FORM)


class Events:
    def __init__(self, job: Job, advance: Callable[[int], None]) -> None:
        self._job, self._ledger, self._advance = job, job.ledger, advance
        self._seen_until: dict[int, int] = {}

    def scrub(self) -> None:
        """Deal with the events that are new since the last time."""
        tenant = self._ledger.tenant
        for session_id, name, filed_under, *_ in self._ledger.rows(*self._ledger.shown_or_hidden):
            if filed_under == tenant:
                journal = self._ledger.journal(session_id, name)
            else:  # the ledger must not keep it, since it is shown under another name
                journal = Journal(self._ledger.db, session_id, name)
            if not (positions := list(self._dirty(journal))):
                continue
            report, shown = self._job.report, self._job.eraser.name(name)
            report.events += len(positions)
            if filed_under == tenant and shown.isprintable() and shown not in report.sessions:
                report.sessions.append(shown)
            if not self._job.dry_run and not self._rewrite_if_hidden(journal, positions):
                self._rewrite(journal, positions)

    def _dirty(self, journal: Journal) -> Iterator[int]:
        while True:
            with self._ledger.db.read() as tx:
                rows = records.undecoded(tx, journal.id, self._seen_until.get(journal.id, 0), _PAGE)
            for row in rows:
                self._seen_until[journal.id] = row[0]
                self._advance(1)
                if self._clean_copy(journal, row):
                    yield row[0]
            if len(rows) < _PAGE:
                return

    def _clean_copy(self, journal: Journal, row: tuple[Any, ...]) -> tuple[Record, StoredEvent] | None:
        """The record as it is, and its event as it should be, if they differ."""
        eraser, where = self._job.eraser, f"Event {row[0]} of the session {journal.name!r}"
        try:
            record = records.decode(*row)
        except CounterfoilError:
            self._job.problem(f"{where} is damaged. Delete the session, then scrub again.")
            return None
        if not eraser.may_change(pack(record.event)):
            return None
        event = erased(eraser, record.event)
        if eraser.spellings.are_in(pack(event)):
            self._job.problem(f"{where} has it in an id or a fingerprint, which stay. Delete the session.")
        return None if event is record.event else (record, event)

    def _rewrite(self, journal: Journal, positions: list[int]) -> None:
        try:
            calls = SessionCalls(self._ledger, journal, open_session.resume(journal, None, None)[1])
            with journal.write() as writer:
                head, before = writer.head, writer.folded(Timeline).messages()
                self._decline_tainted_calls(writer, calls)
                has_new_ids = self._put(writer.tx, journal, [*positions, *range(head + 1, writer.head + 1)])
                if has_new_ids or marks.any_in(writer.tx, journal.id):  # a mark may be named for a path
                    index.rebuild(writer.tx, journal.id, writer.head)
                step_index.rebuild(writer.tx, journal.id, writer.head)
                writer.append(Scrubbed())
                if writer.folded(Timeline).messages() != before:
                    signed_thinking.rewritten(writer, positions[0])
        except CounterfoilError as error:
            if error.code not in ("damaged", "session_deleted"):
                raise
            if not self._rewrite_if_hidden(journal, positions):
                with journal.write() as writer:
                    self._put_unfolded(writer.tx, journal, positions)
                    writer.append(Scrubbed())  # a process that folded it before the damage shows the secret

    def _rewrite_if_hidden(self, journal: Journal, positions: list[int]) -> bool:
        """For a session that is being built or removed. Only under its lock can it not be shown meanwhile."""
        with self._ledger.db.write() as tx:
            records.lock(tx, journal.id)
            row = self._ledger.row(tx, journal.id)
            if is_hidden := not row or row.tenant != self._ledger.tenant:
                self._put_unfolded(tx, journal, positions)
        return is_hidden

    def _put_unfolded(self, tx: Transaction, journal: Journal, positions: list[int]) -> None:
        self._put(tx, journal, positions)
        step_index.drop(tx, journal.id)

    def _decline_tainted_calls(self, writer: Writer, calls: SessionCalls) -> None:
        """A call that has yet to run would run with a mark for the secret, or once under each of its ids."""
        for ask in list(writer.folded(Timeline).round):
            asked = [ask.use.id, ask.use.arguments]
            is_tainted = ask.output is None and self._job.eraser.value(asked) is not asked
            if is_tainted and calls.asked.status(writer.tx, ask) in _MAY_YET_RUN:
                calls.asked.refuse(writer, ask, "scrubbed", wording.SCRUBBED)

    def _put(self, tx: Transaction, journal: Journal, positions: list[int]) -> bool:
        """Return whether the id of a call changed. Each event is read again: a rival may have been here."""
        has_new_ids = False
        for row in (row for at in positions for row in records.undecoded(tx, journal.id, at - 1, 1)):
            if not (found := self._clean_copy(journal, row)):
                continue
            (position, at_ms, old), new = found
            if isinstance(old, Requested) and isinstance(new, Requested) and old.id != new.id:
                has_new_ids, new = True, _still_named(new, old.id or "")
            records.overwrite(tx, journal.id, Record(position, at_ms, new))
            index.follow_rewrite(tx, journal.id, Record(position, at_ms, new))
        return has_new_ids


def _still_named(request: Requested, old_id: str) -> Requested:
    """No message holds the old id any more, so a retry under it must find the call by its digest."""
    if request.ask is None or (isinstance(request, Referred) and request.held):
        return request
    return msgspec.structs.replace(request, id_digests=[*request.id_digests, index.under_id(old_id)])
