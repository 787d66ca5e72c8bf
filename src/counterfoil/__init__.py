"""The durable record of an AI agent's tool calls.

The public API is what is exported here, by `counterfoil.aio`, by `counterfoil.testing` and by each adapter.
Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# Each is loaded on first use, so that `counterfoil wrap` can start its server before it pays for the core.
_HOMES = {
    "Artifact": "artifacts.catalog",
    "ArtifactBackend": "artifacts.backends.protocol",
    "Attempt": "ledger.attempts",
    "AuditEntry": "access.audit",
    "Call": "ledger.standing",
    "Caller": "access.permissions",
    "Change": "workspace.changes",
    "Conversation": "access.conversations",
    "CounterfoilError": "errors",
    "DriftError": "workspace.changes",
    "Event": "ledger.reading",
    "HistoryEntry": "context.history",
    "Limits": "limits",
    "Mount": "workspace.mounts",
    "MountInfo": "workspace.mount_info",
    "OutcomeUnknown": "errors",
    "Policy": "context.policy",
    "Receipt": "workspace.receipts",
    "Reply": "workspace.replies",
    "Result": "ledger.requests",
    "Session": "session",
    "SessionInfo": "ledger.sessions",
    "Step": "context.steps",
    "Store": "store",
    "Suspend": "errors",
    "Token": "access.tokens",
    "ToolPolicy": "context.policy",
    "Workspace": "workspace.workspace",
    "current_call": "ledger.attempts",
    "open": "store",
    "replay": "upkeep.transcripts.replaying",
}

if TYPE_CHECKING:
    from counterfoil import aio as aio
    from counterfoil.access.audit import AuditEntry as AuditEntry
    from counterfoil.access.conversations import Conversation as Conversation
    from counterfoil.access.permissions import Caller as Caller
    from counterfoil.access.tokens import Token as Token
    from counterfoil.artifacts.backends.protocol import ArtifactBackend as ArtifactBackend
    from counterfoil.artifacts.catalog import Artifact as Artifact
    from counterfoil.context.history import HistoryEntry as HistoryEntry
    from counterfoil.context.policy import Policy as Policy
    from counterfoil.context.policy import ToolPolicy as ToolPolicy
    from counterfoil.context.steps import Step as Step
    from counterfoil.errors import CounterfoilError as CounterfoilError
    from counterfoil.errors import OutcomeUnknown as OutcomeUnknown
    from counterfoil.errors import Suspend as Suspend
    from counterfoil.ledger.attempts import Attempt as Attempt
    from counterfoil.ledger.attempts import current_call as current_call
    from counterfoil.ledger.reading import Event as Event
    from counterfoil.ledger.requests import Result as Result
    from counterfoil.ledger.sessions import SessionInfo as SessionInfo
    from counterfoil.ledger.standing import Call as Call
    from counterfoil.limits import Limits as Limits
    from counterfoil.session import Session as Session
    from counterfoil.store import Store as Store
    from counterfoil.store import open as open
    from counterfoil.upkeep.transcripts.replaying import replay as replay
    from counterfoil.workspace.changes import Change as Change
    from counterfoil.workspace.changes import DriftError as DriftError
    from counterfoil.workspace.mount_info import MountInfo as MountInfo
    from counterfoil.workspace.mounts import Mount as Mount
    from counterfoil.workspace.receipts import Receipt as Receipt
    from counterfoil.workspace.replies import Reply as Reply
    from counterfoil.workspace.workspace import Workspace as Workspace
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name == "aio":
            return import_module("counterfoil.aio")
        if name not in _HOMES:
            raise AttributeError(f"module 'counterfoil' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"counterfoil.{_HOMES[name]}"), name))

    def __dir__() -> list[str]:
        return [*_HOMES, "aio"]
