"""The `recall` tool as a model is offered it."""

from typing import Any

RECALL_DESCRIPTION = (
    "Read a stored tool result by its handle (cf_...), without running the tool again. Find things with "
    "search or regex, pick from JSON with query, or page with lines or offset. A search with no handle looks "
    "through all that this session has seen. A reply's first line says how to go on."
)

ARGUMENTS = {
    "handle": ("string", "The handle that the stub names. Leave it out to search the whole session."),
    "offset": ("integer", "The character to start at, from 0. A negative offset counts from the end."),
    "limit": ("integer", "The most characters to return; in a search, the most matches."),
    "lines": ("string", 'Lines, from 1: "120-180", "120", "120-" (onwards) or "-50" (the last 50).'),
    "search": ("string", "Plain text to find, in any case. Gives matches with context and positions."),
    "regex": ("string", "A regular expression (RE2) to find, in place of search."),
    "query": ("string", "JMESPath, such as items[?id==`7`].name. The other arguments apply to its result."),
}
RECALL_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {name: {"type": kind, "description": text} for name, (kind, text) in ARGUMENTS.items()},
    "additionalProperties": False,
}
