"""What is for the owner alone: conversations and the audit log. The store logs each look at either."""

import json
from typing import Any

from starlette.responses import Response

from counterfoil import CounterfoilError
from counterfoil.display import messages
from counterfoil.web.inspector.visits import Visit

_PAGE = 50


def conversations(visit: Visit) -> Response:
    key, id, held = visit.text("key"), visit.text("id"), visit.store.conversations
    if key and id:
        record = held.get(key, id)
        value = _parsed(record.text or "")
        return visit.page("conversation", record=record, value=value, chat=visit.paged(_chat(value), _PAGE))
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
    said = value.get("messages") if isinstance(value, dict) else value
    if not isinstance(said, list) or not all(isinstance(item, dict) and "role" in item for item in said):
        return []
    return [(messages.speaker(message), messages.parts(message)) for message in said]


def audit(visit: Visit) -> Response:
    refused = visit.text("show") == "refused"
    entries = visit.store.audit.entries(limit=_PAGE + 1, before=visit.number("before"), refused=refused)
    return visit.page("audit", entries=entries[:_PAGE], has_more=len(entries) > _PAGE)
