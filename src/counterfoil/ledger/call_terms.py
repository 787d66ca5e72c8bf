"""The index by which calls are found: each intent under its time, its tool and its arguments' values."""

import json
from contextlib import suppress
from typing import Any

from counterfoil.db import Transaction
from counterfoil.ledger.events import Intent
from counterfoil.values import digest, strict_json

ANY_CALL = 0

# A longer text is indexed by its length and its ends, so that a file's content is not hashed once more.
_END_CHARS = 100
# Nor is it parsed, if it is JSON.
_LONGEST_JSON_CHARS, _MOST_BRACKETS = 10_000, 100
_MOST_BITS = 600  # Python will not spell out a huge number


def compared_as(value: Any) -> str | bytes:
    """The same for 7, 7.0 and "7", and for [1, 2] and "[1,2]", however a model or a person spelled it."""
    if isinstance(value, str):
        is_short = len(value) <= _LONGEST_JSON_CHARS and value.startswith(("[", "{"))
        if is_short and value.count("[") + value.count("{") <= _MOST_BRACKETS:
            with suppress(ValueError):
                return digest(json.loads(value))
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    is_scalar = isinstance(value, float | None) or (
        isinstance(value, int) and value.bit_length() <= _MOST_BITS
    )
    return strict_json(value) if is_scalar else digest(value)


def of_tool(tool: str) -> int:
    return _term(tool)


def of_argument(name: str, value: Any) -> int:
    """Equal values have the same term. Others may too, so a query compares what it finds."""
    form = compared_as(value)
    if len(form) > 2 * _END_CHARS:
        return _term(name, form[:_END_CHARS], len(form), form[-_END_CHARS:])
    return _term(name, form)


def _term(*parts: object) -> int:
    return int.from_bytes(digest(*parts)[:8], signed=True)


def apply(tx: Transaction, session_id: int, position: int, at_ms: int, intent: Intent) -> None:
    terms = {ANY_CALL, of_tool(intent.tool), *map(of_argument, intent.arguments, intent.arguments.values())}
    rows = [(session_id, position, term, at_ms) for term in terms]
    tx.run_many("INSERT INTO call_terms VALUES (?, ?, ?, ?)", rows)
