"""`recall` with no handle: a search of all that a session has seen, newest first."""

import time
from collections.abc import Mapping
from typing import Any

from counterfoil.artifacts.bodies import Body
from counterfoil.artifacts.charsets import as_text
from counterfoil.artifacts.match_listing import LEGEND, listing
from counterfoil.artifacts.recall import Reply
from counterfoil.artifacts.recall_request import parse_request
from counterfoil.artifacts.search import Pattern, find
from counterfoil.artifacts.text import clip, text_body
from counterfoil.context.events import Said, Transition
from counterfoil.context.formats.base import Format
from counterfoil.context.pieces import Ask
from counterfoil.context.sources import KINDS, Source, sources
from counterfoil.context.timeline import Timeline
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import Answered, Intent, Outcome, Referred, Settled
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.outputs import is_recall
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import Ledger
from counterfoil.ledger.standing import intent_of, rows
from counterfoil.values import valid_unicode

_EVENTS_AT_ONCE = 200
_MATCHES_WITH_HANDLE, _MATCHES_WITHOUT = 5, 20  # from one source. A handle leads to the rest.
_FRAME_CHARS = 300  # for a reply's first line, and for a source's


def search(ledger: Ledger, journal: Journal, format: Format, options: Mapping[str, Any]) -> Reply:
    """`offset` is the position to go back from, and `limit` the most matches."""
    request = parse_request(options)
    if request.pattern is None or request.query or request.lines:
        raise CounterfoilError(
            "invalid_input",
            "Give the handle to read, which is in the result's stub. With no handle, give search or regex, "
            "and no query or lines.",
        )
    found = _Search(ledger, journal, format, request.pattern, request.limit)
    next_offset = found.go_back_from(request.offset)
    summary = f"{found.count} {'match' if found.count == 1 else 'matches'}, newest first. {LEGEND}."
    summary = summary if found.count else "no match."
    if next_offset:
        summary += f" To go on, repeat the call with offset={next_offset}."
    return Reply(f"[Search of this session: {summary}]\n" + "\n".join(found.sections), next_offset)


class _Search:
    def __init__(
        self, ledger: Ledger, journal: Journal, format: Format, pattern: Pattern, limit: int | None
    ) -> None:
        self._ledger, self._journal, self._format, self._pattern = ledger, journal, format, pattern
        self._deadline = time.monotonic() + ledger.limits.recall_seconds
        self._room, self._limit = ledger.limits.recall_chars - _FRAME_CHARS, limit or 10**9
        self._searched: set[str] = set()
        self.sections: list[str] = []
        self.count = 0

    def go_back_from(self, offset: int) -> int | None:
        """Return the position to go on from, if the reply is full or time is up."""
        with self._ledger.db.read() as tx:
            head = self._journal.head(tx)
        for until in range(min(offset, head) if offset > 0 else head, 0, -_EVENTS_AT_ONCE):
            page = self._journal.records(after=max(until - _EVENTS_AT_ONCE, 0), until=until, kinds=KINDS)
            for record in reversed(list(page)):
                if self.count and (self.count >= self._limit or self._room < self._least_room):
                    return record.position
                for source in sources(record, self._format):
                    self._look_in(record, source)
                if time.monotonic() > self._deadline:
                    return record.position - 1 or None
        return None

    @property
    def _least_room(self) -> int:
        return self._ledger.limits.recall_chars // 5

    def _look_in(self, record: Record, source: Source) -> None:
        body = self._body(source)
        if body is None or self._room <= _FRAME_CHARS:
            return
        most = min(_MATCHES_WITH_HANDLE if source.handle else _MATCHES_WITHOUT, self._limit - self.count)
        found = listing(find(self._pattern, body, deadline=self._deadline), self._room - _FRAME_CHARS, most)
        if not (found.count or found.next_offset is not None) or not (what := self._described(record)):
            return
        where = f"stored as {source.handle}" if source.handle else self._whereabouts(record.position)
        more = "" if found.next_offset is None else f"; there may be more from its offset {found.next_offset}"
        section = f"--- position {record.position}: {what}, {where}{more} ---\n{found.text}"
        self.sections.append(section)
        self.count += found.count
        self._room -= len(section) + 1

    def _body(self, source: Source) -> Body | None:
        if source.handle is None:
            text = source.text or ""
            return text_body(text) if self._pattern.compiled.search(valid_unicode(text).encode()) else None
        if source.handle in self._searched:
            return None
        self._searched.add(source.handle)
        try:
            artifact, body = self._ledger.catalog.open(source.handle)
        except CounterfoilError as error:
            if error.code in ("deleted", "not_found"):
                return None
            raise
        if artifact.kind == "value" or artifact.content_type.startswith("image/"):
            return None
        return as_text(artifact.content_type, body)

    def _described(self, record: Record) -> str | None:
        """None for what only repeats a search or a page."""
        match event := record.event:
            case Said():
                return "your message" if event.by_model else "a message to you"
            case Intent():
                return None if is_recall(event.tool) else f"the arguments of {_name(event.tool)}"
            case Outcome() | Settled() | Answered() | Referred():
                with self._ledger.db.read() as tx:
                    calls = rows(self._ledger, tx, "c.ref = ?", event.ref)
                    tool = intent_of(tx, calls[0]).tool if calls else "a tool"
                return None if is_recall(tool) else f"a result of {_name(tool)}"
        return "a summary" if isinstance(event, Transition) else "a notice"

    def _whereabouts(self, position: int) -> str:
        """How to read text that the event holds, and where it went if it has left the view."""
        own = f"handle @{position}"
        with self._journal.folded(Timeline) as timeline:
            for piece in timeline.round_at(position).pieces():
                if piece.position != position:
                    continue
                if handles := [handle for change in piece.changes for handle in change.transition.stored]:
                    if isinstance(piece, Ask) and isinstance(piece.first_shown, str):
                        return f"stored as {handles[0]}"
                    return f"{own}, with parts stored as {' and '.join(handles[:3])}"
                for summary in timeline.summaries:
                    if position < summary.transition.until:
                        return f"{own}, among the messages in {summary.transition.stored[0]}"
        return own


def _name(tool: str) -> str:
    return clip(valid_unicode(tool), 64)
