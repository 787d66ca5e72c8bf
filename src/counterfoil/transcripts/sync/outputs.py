"""A log's results as outputs. Each shows what the host showed its model, and no stub that was never sent."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from msgspec.structs import replace

from counterfoil.artifacts.bodies.collect import lock_body
from counterfoil.artifacts.catalog import Catalog, Draft
from counterfoil.calls.outputs import Outputs
from counterfoil.db import Transaction
from counterfoil.errors import CounterfoilError
from counterfoil.formats import FORMATS
from counterfoil.ledger.events import Output
from counterfoil.transcripts.log import Omissions
from counterfoil.transcripts.readers.entries import Ending, Entry, calls_in
from counterfoil.transcripts.sync.messages import made_strict
from counterfoil.upkeep import user_files
from counterfoil.values import valid_unicode

LONGEST_INLINE_CHARS = 256 * 1024  # no host sends a model so much


class _Stored(NamedTuple):
    output: Output
    bodies: Draft | Outputs
    hashes: list[bytes]


class LoggedOutputs:
    """Bodies are taken in before the transaction, and published in it. `drafts` closes them afterwards."""

    def __init__(
        self, catalog: Catalog, session: str, inline_chars: int, omissions: Omissions, drafts: ExitStack
    ) -> None:
        self._catalog, self._session, self._inline_chars = catalog, session, inline_chars
        self._omissions, self._drafts = omissions, drafts
        self._stored: dict[int, _Stored] = {}

    def take_in(self, entries: Iterable[Entry], tools: dict[str, str]) -> None:
        for entry in entries:
            if isinstance(entry, Ending) and (entry.saved or len(entry.text) > self._inline_chars):
                try:
                    self._stored[id(entry)] = self._store(entry, tools.get(entry.id))
                except CounterfoilError as error:
                    if not entry.saved or error.code not in ("too_large", "not_found", "io_error"):
                        raise
                    self._omissions.note(entry.line, f"a saved output, of which the start is kept: {error}")

    def _store(self, ending: Ending, tool: str | None) -> _Stored:
        if ending.saved is None:
            outputs = Outputs(self._catalog, self._inline_chars, tool=tool or "", session=self._session)
            self._drafts.push(outputs)
            output = replace(outputs.of(ending.content, ending.content), fields=self._fields(ending))
            return _Stored(output, outputs, outputs.hashes)
        with user_files.reading(ending.saved) as file:
            draft = self._catalog.draft(file, kind="result", tool=tool, session=self._session)
        self._drafts.push(draft)
        output = Output(text=valid_unicode(ending.text), handle=draft.handle, fields=self._fields(ending))
        return _Stored(output, draft, [draft.body.sha256])

    def lock(self, tx: Transaction) -> None:
        """In one order for all lockers."""
        for sha256 in sorted(sha256 for stored in self._stored.values() for sha256 in stored.hashes):
            lock_body(tx, sha256)

    def publish(self, tx: Transaction, ending: Ending) -> Output:
        if stored := self._stored.pop(id(ending), None):
            stored.bodies.publish(tx)
            return stored.output
        text, fields = valid_unicode(ending.text), self._fields(ending)
        if isinstance(ending.content, str):
            if text == ending.content:
                return Output(text=text, fields=fields)
            return Output(text=text, fields=fields, form="packed", value=ending.content)
        return Output(text=text, fields=fields, blocks=self._shallow(ending, ending.content))

    def _fields(self, ending: Ending) -> Any:
        return self._shallow(ending, ending.fields) if ending.fields else None

    def _shallow(self, ending: Ending, value: Any) -> Any:
        try:
            return made_strict(value, self._catalog.limits.json_depth)
        except CounterfoilError:
            self._omissions.note(ending.line, "a result that is nested too deeply; its text is kept")
            return None


def tools_by_id(entries: Sequence[Entry], format: str) -> dict[str, str]:
    """For the results that become artifacts, which are few."""
    if not any(isinstance(entry, Ending) and entry.saved for entry in entries):
        return {}
    return {id: tool for entry in entries for id, tool, _ in calls_in(entry, FORMATS[format], 0)}
