"""`export`: a session's messages as JSON or JSON Lines, which `import` reads back."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from counterfoil.context.view import Messages
from counterfoil.formats.base import Message
from counterfoil.upkeep import user_files
from counterfoil.values import strict


def export(
    messages: Messages, file: user_files.File, store: Path | None, *, history: bool, jsonl: bool | None
) -> int:
    if jsonl is None:
        jsonl = isinstance(file, str | os.PathLike) and Path(file).suffix.lower() in (".jsonl", ".ndjson")
    chosen: Iterable[Message | None] = (
        (entry.message for entry in messages.history(None, whole=True)) if history else messages.view(False)
    )
    count = 0

    def pieces() -> Iterator[bytes]:
        nonlocal count
        for count, message in enumerate(filter(None, chosen), 1):
            yield (
                _encoded(message) + b"\n" if jsonl else (b"[\n" if count == 1 else b",\n") + _encoded(message)
            )
        if not jsonl:
            yield b"\n]\n" if count else b"[]\n"

    user_files.write(file, pieces(), store)
    return count


def _encoded(message: Message) -> bytes:
    """Strict JSON. A lone surrogate is kept, as its escape."""
    try:
        text = json.dumps(message, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        text = json.dumps(strict(message), ensure_ascii=False)
    return text.encode("utf-8", "backslashreplace")
