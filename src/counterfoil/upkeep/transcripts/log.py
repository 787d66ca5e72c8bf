"""A transcript as every reader hands it on: messages in one provider's format, in the file's order."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from counterfoil.context.formats.base import Message

REPEATED = "a record that repeats an earlier one"
COMPACTED = "a compaction mark; the messages before it are kept"


class Item(NamedTuple):
    line: int
    message: Message
    at_ms: int | None = None


@dataclass
class Log:
    source: str
    format: str
    items: list[Item] = field(default_factory=list)
    # Where the agent's context was compacted: the index of the next item, and what the context then held.
    restarts: dict[int, list[Item]] = field(default_factory=dict)


def moment_of(record: dict[str, Any]) -> int | None:
    try:
        moment = datetime.fromisoformat(record["timestamp"])
        at_ms = round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return at_ms if at_ms > 0 else None
