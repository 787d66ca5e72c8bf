"""The `recall` tool within a session, where it can also search everything and show images."""

import base64
import re
import time
from collections.abc import Mapping
from typing import Any

from counterfoil.artifacts.bodies.read import Body, clip, text_body, weight
from counterfoil.artifacts.catalog import TEXT, Artifact, not_found
from counterfoil.artifacts.recall.matches import LEGEND, listing
from counterfoil.artifacts.recall.tool import Page, parse_request, recall
from counterfoil.calls.outputs import Illustrated
from counterfoil.context.fold.rounds import Ask
from counterfoil.context.fold.timeline import Timeline
from counterfoil.context.search import KINDS, Hit, Search, sources
from counterfoil.context.withheld import withheld_in
from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Format, Image
from counterfoil.ledger import mentions, records
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.values import moment, valid_unicode

# What every provider takes.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_LARGEST_IMAGE_BYTES = 5 * 2**20 * 3 // 4  # the limit is on its base64

_POSITION = re.compile(r"@[0-9]{1,18}")

_MATCHES_WITH_HANDLE, _MATCHES_WITHOUT = 5, 20  # from one hit. A handle leads to the rest.
_FRAME_CHARS = 300  # for a reply's first line, and for a hit's
_TITLES = {
    "reply": "your message",
    "message": "a message to you",
    "arguments": "the arguments of {}",
    "result": "a result of {}",
    "summary": "a summary",
    "notice": "a notice",
}


class _Picture(Page, Illustrated):
    pass


class NoMatch(Page):
    """The reply to a search that went through all of the session, and found nothing."""


def recall_in(
    ledger: Ledger,
    journal: Journal,
    format: Format,
    handle: Any,
    options: Mapping[str, Any],
    *,
    own_only: bool,
) -> Page:
    if not handle:
        return _search(ledger, journal, format, options)
    if isinstance(handle, str) and _POSITION.fullmatch(handle):
        return recall(*_text_at(journal, format, handle), options, ledger.limits)
    if isinstance(handle, str) and handle in withheld_in(journal.name):
        raise not_found(handle)
    if own_only:
        mentions.require(journal, handle)
    artifact, body = ledger.catalog.open(handle)
    if artifact.content_type not in _IMAGE_TYPES or any(options.values()):
        return recall(artifact, body, options, ledger.limits)
    what = f"{handle}: an image, {artifact.content_type}, {artifact.size:,} bytes."
    if artifact.size > _LARGEST_IMAGE_BYTES:
        return Page(f"[{what} It is not shown, since providers take at most {_LARGEST_IMAGE_BYTES:,}.]")
    picture = _Picture(f"[{what}]")
    image = Image(artifact.content_type, base64.b64encode(body.read()).decode())
    picture.blocks = [format.text_block(str(picture)), format.image_block(image)]
    return picture


def _search(ledger: Ledger, journal: Journal, format: Format, options: Mapping[str, Any]) -> Page:
    """`offset` is the position to go back from, and `limit` the most matches."""
    request, limits = parse_request(options), ledger.limits
    if request.pattern is None or request.query or request.lines:
        raise CounterfoilError(
            "invalid_input",
            "Give the handle to read, which is in the result's stub. With no handle, give search or regex, "
            "and no query or lines.",
        )
    deadline = time.monotonic() + limits.recall_seconds
    room, limit = limits.recall_chars - _FRAME_CHARS, request.limit or 10**9
    sections, count, next_offset = [], 0, None
    for position, hits in Search(ledger, journal, format, request.pattern, deadline).back_from(
        request.offset
    ):
        if count and (count >= limit or room < limits.recall_chars // 5):
            next_offset = position
            break
        while room > _FRAME_CHARS and (hit := next(hits, None)):
            section, shown = _section(journal, hit, room - _FRAME_CHARS, limit - count)
            sections.append(section)
            count, room = count + shown, room - weight(section) - 1
        if time.monotonic() > deadline:
            next_offset = position - 1 or None
            break
    summary = (
        f"{count} {'match' if count == 1 else 'matches'}, newest first. {LEGEND}." if count else "no match."
    )
    if next_offset:
        summary += f" To go on, repeat the call with offset={next_offset}."
    kind = Page if sections or next_offset or request.offset else NoMatch
    return kind(f"[Search of this session: {summary}]\n" + "\n".join(sections), next_offset)


def _section(journal: Journal, hit: Hit, max_chars: int, max_matches: int) -> tuple[str, int]:
    """A hit as the model reads it, and how many matches that shows."""
    most = min(_MATCHES_WITH_HANDLE if hit.handle else _MATCHES_WITHOUT, max_matches)
    found = listing(hit.matches, max_chars, most)
    what = _TITLES[hit.kind].format("a tool" if hit.tool is None else clip(valid_unicode(hit.tool), 64))
    where = f"stored as {hit.handle}" if hit.handle else _whereabouts(journal, hit.position)
    offset = found.next_offset if hit.stopped_at is None else hit.stopped_at
    more = "" if offset is None else f"; there may be more from its offset {offset}"
    return f"--- position {hit.position}: {what}, {where}{more} ---\n{found.text}", found.count


def _whereabouts(journal: Journal, position: int) -> str:
    """How to read text that the event holds, and where it went if it has left the view."""
    own = f"handle @{position}"
    with journal.folded(Timeline) as timeline:
        for piece in timeline.round_at(position).pieces():
            if piece.position != position:
                continue
            if handles := [handle for change in piece.changes for handle in change.transition.stored]:
                if isinstance(piece, Ask) and isinstance(piece.first_shown, str):
                    return f"stored as {handles[0]}"
                return f"{own}, with parts stored as {' and '.join(handles[:3])}"
            for summary in timeline.summaries:
                if position < summary.transition.until and summary.transition.stored:
                    return f"{own}, among the messages in {summary.transition.stored[0]}"
    return own


def _text_at(journal: Journal, format: Format, handle: str) -> tuple[Artifact, Body]:
    """Text that is too small to have been stored is named by its event's position, as a search gives it."""
    position = int(handle[1:])
    is_withheld = position in withheld_in(journal.name)
    with journal.db.read() as tx:
        exists = not is_withheld and 0 < position <= journal.head(tx)
        found = list(records.read(tx, journal.id, position - 1, position, KINDS)) if exists else []
    for record in found:
        for text, _ in sources(record, format):
            if text:
                body = text_body(text)
                return Artifact(
                    handle=handle,
                    size=body.size_bytes,
                    chars=body.chars,
                    lines=body.lines,
                    sha256=body.sha256.hex(),
                    content_type=TEXT,
                    created=moment(record.at_ms),
                ), body
    raise CounterfoilError(
        "not_found", f"This session holds no text at {handle}. Search again, and copy the handle."
    )
