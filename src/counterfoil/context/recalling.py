"""The `recall` tool within a session, where it can also search everything and show images."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from counterfoil.artifacts.bodies import Body
from counterfoil.artifacts.catalog import TEXT, Artifact, moment
from counterfoil.artifacts.recall import Reply, recall
from counterfoil.artifacts.text import text_body
from counterfoil.context.formats.base import Format, Image
from counterfoil.context.sources import KINDS, sources
from counterfoil.errors import CounterfoilError
from counterfoil.ledger import records
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.outputs import Illustrated
from counterfoil.ledger.sessions import Ledger

# What every provider takes.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_LARGEST_IMAGE_BYTES = 5_000_000

_POSITION = re.compile(r"@[0-9]{1,18}")


class _Picture(Reply, Illustrated):
    pass


def recall_in(
    ledger: Ledger,
    journal: Journal,
    format: Format,
    handle: Any,
    options: Mapping[str, Any],
    *,
    own_only: bool,
) -> Reply:
    if not handle:
        from counterfoil.context.searching import search

        return search(ledger, journal, format, options)
    if isinstance(handle, str) and _POSITION.fullmatch(handle):
        return recall(*_text_at(journal, format, handle), options, ledger.limits)
    artifact, body = ledger.catalog.open(handle, session_id=journal.id if own_only else None)
    is_image = artifact.content_type in _IMAGE_TYPES and artifact.size <= _LARGEST_IMAGE_BYTES
    if not is_image or any(options.values()):
        return recall(artifact, body, options, ledger.limits)
    picture = _Picture(f"[{handle}: an image, {artifact.content_type}, {artifact.size:,} bytes.]")
    image = Image(artifact.content_type, base64.b64encode(body.read()).decode())
    picture.blocks = [format.text_block(str(picture)), format.image_block(image)]
    return picture


def _text_at(journal: Journal, format: Format, handle: str) -> tuple[Artifact, Body]:
    """Text that is too small to have been stored is named by its event's position, as a search gives it."""
    position = int(handle[1:])
    with journal.db.read() as tx:
        exists = 0 < position <= journal.head(tx)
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
