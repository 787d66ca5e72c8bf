"""A search of all that a session has seen, newest first. It yields data, which its callers word."""

from collections.abc import Iterator
from itertools import chain
from typing import Literal, NamedTuple

from counterfoil.artifacts.bodies.decode import as_text
from counterfoil.artifacts.bodies.read import Body, text_body
from counterfoil.artifacts.recall.search import Match, OutOfTime, Pattern, find
from counterfoil.calls.state import copies_of, intent_of
from counterfoil.context.events import Said, Transition
from counterfoil.context.withheld import withheld_in
from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Format
from counterfoil.formats.describe import words
from counterfoil.ledger.events import Answered, Intent, Notice, Outcome, Output, Referred, Settled
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.records import Record
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import is_recall, valid_unicode

KINDS = [event.kind for event in (Said, Transition, Notice, Intent, Referred, Outcome, Settled, Answered)]

_EVENTS_AT_ONCE = 200

Kind = Literal["reply", "message", "arguments", "result", "summary", "notice"]


class Hit(NamedTuple):
    """A text of an event's that matches, or in which time ran out before a first match."""

    position: int
    kind: Kind
    tool: str | None  # whose arguments or result it is, if that is known
    handle: str | None  # holds the text, if the event does not
    matches: Iterator[Match]  # raises OutOfTime at the deadline
    stopped_at: int | None  # the offset, if there was no time for a first match


class Source(NamedTuple):
    text: str | None = None
    handle: str | None = None  # holds the text, if the event does not


def sources(record: Record, format: Format) -> list[Source]:
    """At most one of them has its text in the event."""
    match event := record.event:
        case Said():
            searches = [use.arguments for use in format.tool_uses(event.message) if is_recall(use.tool)]
            return [Source("\n".join(words(event.message, format, searches)))]
        case Intent(ask=None):
            return [Source("\n".join(words(event.arguments, format, [])))]
        case Outcome() | Settled() | Answered():
            stored = [Source(handle=handle) for handle in event.handles()]
            return [*stored, Source("\n".join(_inline(event.output, format)))]
        case Referred():
            return [Source(handle=handle) for handle in event.given]
        case Notice(text=text) | Transition(part="history", value=text):
            return [Source(text)]
    return []


def _inline(output: Output, format: Format) -> Iterator[str]:
    if not output.handle:
        yield output.text
    others = [block for block in output.blocks or () if not (isinstance(block, dict) and "text" in block)]
    yield from words(others, format, [])


class Search:
    """Each stored text is searched once, under the first event that names it. `deadline` is monotonic."""

    def __init__(
        self, ledger: Ledger, journal: Journal, format: Format, pattern: Pattern, deadline: float
    ) -> None:
        self._ledger, self._journal, self._format = ledger, journal, format
        self._pattern, self._deadline = pattern, deadline
        self._withheld = withheld_in(journal.name)
        self._searched = {handle for handle in self._withheld if isinstance(handle, str)}

    def back_from(self, position: int) -> Iterator[tuple[int, Iterator[Hit]]]:
        """Each event's position and hits, from the head if `position` is 0. Stop at any event."""
        with self._ledger.db.read() as tx:
            head = self._journal.head(tx)
        for until in range(min(position, head) if position > 0 else head, 0, -_EVENTS_AT_ONCE):
            page = self._journal.records(after=max(until - _EVENTS_AT_ONCE, 0), until=until, kinds=KINDS)
            for record in reversed(list(page)):
                if record.position not in self._withheld:
                    yield record.position, self._hits(record)

    def _hits(self, record: Record) -> Iterator[Hit]:
        for source in sources(record, self._format):
            if (body := self._body(source)) is None:
                continue
            matches, stopped_at = find(self._pattern, body, deadline=self._deadline), None
            try:
                matches = chain([next(matches)], matches)
            except StopIteration:
                continue
            except OutOfTime as stopped:
                stopped_at = stopped.offset
            kind, tool = self._origin(record)
            if not (tool and is_recall(tool)):  # which only repeats a search or a page
                yield Hit(record.position, kind, tool, source.handle, matches, stopped_at)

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

    def _origin(self, record: Record) -> tuple[Kind, str | None]:
        match event := record.event:
            case Said():
                return "reply" if event.by_model else "message", None
            case Intent():
                return "arguments", event.tool
            case Outcome() | Settled() | Answered() | Referred():
                with self._ledger.db.read() as tx:
                    calls = copies_of(self._ledger, tx, event.ref)
                    return "result", intent_of(tx, calls[0]).tool if calls else None
        return "summary" if isinstance(event, Transition) else "notice", None
