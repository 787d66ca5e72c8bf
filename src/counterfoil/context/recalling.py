"""The `recall` tool within a session, where it can also search everything and show images."""

import base64
from collections.abc import Mapping
from typing import Any

from counterfoil.artifacts.recall import Reply, recall
from counterfoil.context.formats.base import Format, Image
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.outputs import Illustrated
from counterfoil.ledger.sessions import Ledger

# What every provider takes.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_LARGEST_IMAGE_BYTES = 5_000_000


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
    artifact, body = ledger.catalog.open(handle, session_id=journal.id if own_only else None)
    is_image = artifact.content_type in _IMAGE_TYPES and artifact.size <= _LARGEST_IMAGE_BYTES
    if not is_image or any(options.values()):
        return recall(artifact, body, options, ledger.limits)
    picture = _Picture(f"[{handle}: an image, {artifact.content_type}, {artifact.size:,} bytes.]")
    image = Image(artifact.content_type, base64.b64encode(body.read()).decode())
    picture.blocks = [format.text_block(str(picture)), format.image_block(image)]
    return picture
