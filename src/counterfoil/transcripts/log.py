"""Messages in one provider's format, in their file's order, and the account of what was left out."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from counterfoil.errors import CounterfoilError
from counterfoil.formats.base import Message

REPEATED = "a record that repeats an earlier one"
COMPACTED = "a compaction mark; the messages before it are kept in the history"
HALF_A_CALL = "half of a call to one of the provider's own tools"
NO_CALL = "a result that no call asked for"
SECOND_RESULT = "a second result for one call"

_MOST_LINES = 20
_MOST_REASONS = 100


class Item(NamedTuple):
    line: int
    message: Message
    at_ms: int | None = None


@dataclass
class Log:
    """Bare messages."""

    format: str
    items: list[Item] = field(default_factory=list)


def reason_for(error: CounterfoilError) -> str:
    problem = error.message.removeprefix("A message cannot be added: ").split(". ")[0].rstrip(".")
    return f"an unsound message: {problem[:1].lower()}{problem[1:]}"


def moment_of(record: dict[str, Any]) -> int | None:
    try:
        moment = datetime.fromisoformat(record["timestamp"])
        at_ms = round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return at_ms if at_ms > 0 else None


@dataclass(kw_only=True)
class Omission:
    """`lines` are the first few at which it was met, counted from 1. A sound log has `routine` ones too."""

    reason: str
    routine: bool = False
    count: int = 0
    lines: list[int] = field(default_factory=list)


@lru_cache(_MOST_REASONS)
def _no_message(kind: str | None) -> str:
    return f"a record{'' if kind is None else f' of type {kind!a}'} that is not a message"


class Omissions:
    def __init__(self) -> None:
        self._by_reason: dict[str, Omission] = {}

    def note(self, line: int, reason: str, *, routine: bool = False) -> None:
        if (omission := self._by_reason.get(reason)) is None:
            if len(self._by_reason) >= _MOST_REASONS:
                reason = "left out for other reasons"
            omission = self._by_reason.setdefault(reason, Omission(reason=reason, routine=routine))
        omission.count += 1
        if len(omission.lines) < _MOST_LINES and line not in omission.lines:
            omission.lines.append(line)

    def no_message(self, line: int, kind: object) -> None:
        self.note(line, _no_message(kind[:40] if isinstance(kind, str) else None), routine=True)

    def first_few(self) -> str:
        found = sorted(self.listed(), key=lambda omission: omission.routine)[:2]
        return "; ".join(f"line {each.lines[0]}: {each.reason}" for each in found) or "nothing was left out"

    def listed(self) -> list[Omission]:
        return sorted(self._by_reason.values(), key=lambda omission: omission.lines[0])
