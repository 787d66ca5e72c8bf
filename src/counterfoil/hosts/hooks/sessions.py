"""A conversation's session, and its calls as a hook finds them: through indexes, and never by a fold."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

from counterfoil import Session, Store
from counterfoil.calls import hosted
from counterfoil.calls.events import Backgrounded
from counterfoil.calls.state import CallRow, copy_in, was_stopped
from counterfoil.db import Transaction
from counterfoil.db.interface import Row
from counterfoil.hosts.base import SERVER, Action, Host
from counterfoil.hosts.clients.process import HostProcess
from counterfoil.ledger import index, marks, records
from counterfoil.ledger.events import Intent, Process
from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.system.process_table import launch_of
from counterfoil.system.projects import project_of
from counterfoil.transcripts.places import log_of

# Not a join, so that only the small index of watched calls is read, and not all the sessions or their calls.
_WATCHED = """
    SELECT ref, session FROM calls c WHERE watched = 1 {} AND (
        SELECT tenant = ? AND (name = ? OR substr(name, 1, CAST(? AS INTEGER)) = ?)
        FROM sessions WHERE id = c.session)"""


def open_session(
    store: Store, host: Host, conversation: str, agent: str | None, directory: str | os.PathLike[str] | None
) -> Session:
    """Create or resume the session of a conversation that started in `directory`, or of its sub-agent."""
    format = None if store._ledger.find(conversation) else host.format
    labels = {"host": host.name} | ({} if directory is None else {"project": project_of(directory)})
    session = store.session(conversation, format=format, labels=labels)
    return session.child(agent) if agent else session


class HostCall(NamedTuple):
    """A call as it stood when it was looked up. `began_ms` is by the store's clock."""

    journal: Journal
    row: CallRow
    intent: Intent
    began_ms: int
    background: Backgrounded | None

    @property
    def ref(self) -> str:
        return self.row.ref

    @property
    def is_ours(self) -> bool:
        """Or else `wrap` or `serve` has taken it over, and records how it ends."""
        return self.intent.owner is None or hosted.is_hosted(self.intent.owner)

    def was_stopped(self, tx: Transaction) -> bool:
        return was_stopped(tx, self.row)

    @property
    def is_undelivered(self) -> bool:
        return self.row.state == "completed" and bool(self.row.undelivered)


def call_in(ledger: Ledger, tx: Transaction, session_id: int, ref: str) -> HostCall | None:
    if (row := copy_in(ledger, tx, ref, session_id)) is None:
        return None
    begun = records.at(tx, session_id, row.intent)
    moved = marks.record(tx, session_id, Backgrounded.kind, ref) if row.state == "running" else None
    background = cast(Backgrounded, moved.event) if moved else None
    journal = ledger.journal(session_id, row.session_name)
    return HostCall(journal, row, cast(Intent, begun.event), begun.at_ms, background)


def calls_at(ledger: Ledger, tx: Transaction, places: Iterable[Row]) -> list[HostCall]:
    """Given refs and their sessions' ids. The oldest comes first."""
    found = (call_in(ledger, tx, session_id, ref) for ref, session_id in places)
    return sorted(filter(None, found), key=lambda call: (call.began_ms, call.row.intent))


def clock_lead_ms(tx: Transaction) -> int:
    """How far the store's clock is ahead of this machine's, by which files and logs are dated."""
    lead_ms = tx.now_ms() - time.time_ns() // 1_000_000
    return lead_ms if abs(lead_ms) > 50 else 0  # any less may be the time that it took to ask


@dataclass(frozen=True, kw_only=True)
class Agent:
    """The agent that a hook speaks for: a conversation's own, or one of its sub-agents."""

    host: Host
    process: Process  # the host's
    ledger: Ledger
    journal: Journal
    conversation: str
    name: str | None  # a sub-agent's id
    project: str
    directory: str  # where relative paths start
    named_log: str | None
    environ: Mapping[str, str]  # what is known of the host's
    inline_chars: int

    @cached_property
    def log(self) -> Path | None:
        if not self.host.names_log:
            return log_of(self.host.name, self.conversation, self.environ)
        return Path(self.named_log) if self.named_log else None

    @cached_property
    def owner(self) -> int:
        return hosted.owner_for(self.process)

    def name_for(self, tool: str) -> str | None:
        """What the model calls one of Counterfoil's tools. None if the owner's rules do not allow it."""
        arguments, directory, environment = launch_of(pid := self.process.pid)
        process = HostProcess(pid, arguments, directory or self.project, environment | dict(self.environ))
        rules = self.host.tool_rules(process)
        is_allowed = rules.allows(SERVER, tool)
        return (
            self.host.mcp_tool_name(SERVER, tool)
            if (rules.asks if is_allowed is None else is_allowed)
            else None
        )

    def action(self, call: HostCall) -> Action:
        return self.host.action(call.intent.tool, call.intent.arguments)

    def is_own(self, call: HostCall) -> bool:
        return call.journal.id == self.journal.id

    def is_in_conversation(self, call: HostCall) -> bool:
        return f"{call.journal.name}/".startswith(f"{self.conversation}/")

    def call_under(self, tx: Transaction, id: str) -> HostCall | None:
        ref = index.call_under(tx, self.journal.id, index.under_id(id))
        return call_in(self.ledger, tx, self.journal.id, ref) if ref else None

    def open_calls(self, tx: Transaction, likeness: bytes | None = None) -> list[HostCall]:
        """The conversation's calls that are running, unknown or undelivered, with those of its sub-agents."""
        prefix, alike = f"{self.conversation}/", [likeness] if likeness else []
        sql = _WATCHED.format("AND likeness = ?" if likeness else "")
        found = tx.all(sql, *alike, self.ledger.tenant, self.conversation, len(prefix), prefix)
        return calls_at(self.ledger, tx, found)
