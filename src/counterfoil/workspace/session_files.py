"""All that a session knows of files. What only a workspace needs is loaded when one is opened."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from counterfoil.ledger.attempts import Attempt
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace import receipts

if TYPE_CHECKING:
    from counterfoil.workspace.opening import Mounts
    from counterfoil.workspace.workspace import Workspace


class SessionFiles:
    def __init__(
        self,
        ledger: Ledger,
        journal: Journal,
        begin: Callable[..., Attempt | None],
        define_tool: Callable[[str, str, dict[str, Any]], dict[str, Any]],
    ) -> None:
        self.ledger, self.journal, self.begin, self.define_tool = ledger, journal, begin, define_tool

    def workspace(
        self, mounts: "Mounts | None", read_only: bool, checks: Mapping[str, str] | None, allow_commands: bool
    ) -> "Workspace":
        from counterfoil.workspace.opening import open_table
        from counterfoil.workspace.workspace import Workspace

        table = open_table(self.ledger, self.journal, mounts, read_only)
        return Workspace(self, table, checks, allow_commands)

    def receipts(self, before: int | None, limit: int | None) -> list[receipts.Receipt]:
        return receipts.newest(self.journal, before, limit)
