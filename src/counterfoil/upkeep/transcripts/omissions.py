"""What an import leaves out or mends, gathered by reason."""

from dataclasses import dataclass, field

_MOST_LINES = 20
_MOST_REASONS = 100


@dataclass(kw_only=True)
class Omission:
    """`lines` are the first few at which it was met, counted from 1. A sound log has `routine` ones too."""

    reason: str
    routine: bool = False
    count: int = 0
    lines: list[int] = field(default_factory=list)


class Omissions:
    def __init__(self) -> None:
        self._by_reason: dict[str, Omission] = {}

    def note(self, line: int, reason: str, *, routine: bool = False) -> None:
        if reason not in self._by_reason and len(self._by_reason) >= _MOST_REASONS:
            reason = "left out for other reasons"
        omission = self._by_reason.setdefault(reason, Omission(reason=reason, routine=routine))
        omission.count += 1
        if len(omission.lines) < _MOST_LINES and line not in omission.lines:
            omission.lines.append(line)

    def no_message(self, line: int, kind: object) -> None:
        named = f"a record of type {kind[:40]!a}" if isinstance(kind, str) else "a record"
        self.note(line, f"{named} that is not a message", routine=True)

    def first_few(self) -> str:
        found = sorted(self.listed(), key=lambda omission: omission.routine)[:2]
        return "; ".join(f"line {each.lines[0]}: {each.reason}" for each in found) or "nothing was left out"

    def listed(self) -> list[Omission]:
        return sorted(self._by_reason.values(), key=lambda omission: omission.lines[0])
