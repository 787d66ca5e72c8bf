"""What a scrub found, and what the parts of one share."""

from dataclasses import dataclass, field

from counterfoil.ledger.sessions import Ledger
from counterfoil.scrub.eraser import Eraser


@dataclass(kw_only=True)
class ScrubReport:
    """How many of each kind of thing held the secret.

    `problems` are places in the store where it may still be. `beyond` names the copies that no scrub reaches.
    """

    events: int = 0
    artifacts: int = 0
    conversations: int = 0
    names: int = 0
    kept: int = 0  # files and records that were kept for the undo of commands, and are removed
    sessions: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    beyond: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Job:
    """The scrub of one tenant."""

    ledger: Ledger
    eraser: Eraser
    report: ScrubReport
    dry_run: bool

    def problem(self, text: str) -> None:
        if (text := self.eraser.name(text)) not in self.report.problems:
            self.report.problems.append(text)
