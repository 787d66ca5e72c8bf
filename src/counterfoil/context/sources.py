"""The text that each event gave the model, as `recall` searches and reads it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from counterfoil.context.events import Said, Transition
from counterfoil.context.formats.base import Format
from counterfoil.ledger.events import Answered, Intent, Notice, Outcome, Output, Referred, Settled
from counterfoil.ledger.outputs import is_recall
from counterfoil.ledger.records import Record

KINDS = [event.kind for event in (Said, Transition, Notice, Intent, Referred, Outcome, Settled, Answered)]

_NOT_WORDS = ("type", "role", "id", "call_id", "status", "signature", "encrypted_content", "file_data")


class Source(NamedTuple):
    text: str | None = None
    handle: str | None = None  # holds the text, if the event does not


def sources(record: Record, format: Format) -> list[Source]:
    """At most one of them has its text in the event."""
    match event := record.event:
        case Said():
            searches = [wish.arguments for wish in format.wishes(event.message) if is_recall(wish.tool)]
            return [Source("\n".join(_words(event.message, format, searches)))]
        case Intent(ask=None):
            return [Source("\n".join(_words(event.arguments, format, [])))]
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
    yield from _words(others, format, [])


def _words(value: Any, format: Format, ignored: list[Any]) -> Iterator[str]:
    if value in ignored or format.image_in(value):
        return
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _words(item, format, ignored)
    elif isinstance(value, dict) and value.get("type") != "base64":
        for name, item in value.items():
            if name == "arguments" and isinstance(item, str) and item not in ignored:
                yield _unescaped(item)
            elif name not in _NOT_WORDS:
                yield from _words(item, format, ignored)


def _unescaped(arguments: str) -> str:
    """A model searches for the text that it meant, and not for the way that JSON spells it."""
    if "\\" in arguments:
        with suppress(ValueError, RecursionError):
            return "\n".join(_leaves(json.loads(arguments)))
    return arguments


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value if isinstance(value, str) else json.dumps(value)
