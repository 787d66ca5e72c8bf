"""An application's conversation records, which are for the owner alone. The store logs each look."""

import json
from typing import Any

from starlette.responses import Response

from counterfoil import CounterfoilError
from counterfoil.display import messages
from counterfoil.display.words import spelled
from counterfoil.formats.base import has_role
from counterfoil.web.inspector.visits import Visit

_PAGE = 50
_LISTS = ("messages", "contents", "history", "turns")
_TEXTS = ("parts", "text", "message")


def conversations(visit: Visit) -> Response:
    key, id, held = visit.text("key"), visit.text("id"), visit.store.conversations
    if key and id:
        record = held.get(key, id)
        chat = _chat(_parsed(record.text or ""))
        return visit.page("conversation", record=record, chat=visit.paged(chat, _PAGE))
    try:
        items, problem = held.list(key) if key else held.keys(), None
    except CounterfoilError as error:
        if error.code != "disabled":
            raise
        items, problem = [], error.message
    return visit.page("conversations", key=key, listed=visit.paged(items, _PAGE), problem=problem)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _chat(value: Any) -> list[tuple[str, list[messages.Part]]]:
    """A record's form is the application's own. Most hold a list of messages, which reads best as a chat."""
    if isinstance(value, dict):
        value = next((value[name] for name in _LISTS if isinstance(value.get(name), list)), None)
    if not isinstance(value, list) or not all(map(has_role, value)):
        return []
    return [(messages.speaker(message), _words(message)) for message in value]


def _words(message: dict[str, Any]) -> list[messages.Part]:
    """No turn is left blank: what is not understood is shown as its JSON."""
    said = messages.parts(message) or messages.content_parts([message.get(name) for name in _TEXTS])
    rest = {name: value for name, value in message.items() if name != "role"}
    return said or [messages.Part("other", spelled(rest), "data")]
