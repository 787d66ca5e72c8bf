"""The durable record of an AI agent's tool calls.

The public API is what is exported here, by `counterfoil.aio`, by `counterfoil.telemetry`, by
`counterfoil.testing` and by each adapter. Every other module is private.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if sys.platform == "win32":
    from pathlib import PureWindowsPath

    # The command imports this file before any code of its own runs, so here is where it avoids a traceback.
    _as_command = PureWindowsPath(sys.argv[0]).stem == __name__ or sys.orig_argv[1:3] == ["-m", __name__]
    raise (SystemExit if _as_command else ImportError)(
        "Counterfoil does not support Windows: run it in WSL, or on Linux or macOS."
    )

# Each is loaded on first use, so that `counterfoil wrap` can start its server before it pays for the core.
_HOMES = {
    "Artifact": "artifacts.catalog",
    "ArtifactBackend": "artifacts.backends.protocol",
    "Attempt": "calls.attempt",
    "AuditEntry": "access.audit",
    "Call": "calls.state",
    "Caller": "access.permissions",
    "Change": "workspace.changes",
    "Conversation": "access.conversations",
    "CounterfoilError": "errors",
    "DriftError": "workspace.changes",
    "Event": "ledger.sessions",
    "HistoryEntry": "context.history.messages",
    "Limits": "limits",
    "Mount": "workspace.mounts.storage",
    "MountInfo": "workspace.fingerprints",
    "OutcomeUnknown": "errors",
    "Policy": "context.policy",
    "Receipt": "workspace.receipts",
    "Reply": "workspace.replies",
    "Result": "calls.request",
    "SearchHit": "search.find",
    "Session": "session",
    "SessionInfo": "ledger.sessions",
    "Step": "context.history.steps",
    "Store": "store",
    "Suspend": "errors",
    "Token": "access.tokens",
    "ToolPolicy": "context.policy",
    "UsageReport": "usage",
    "Workspace": "workspace.workspace",
    "current_call": "calls.attempt",
    "open": "store",
    "replay": "transcripts.replay",
}

if TYPE_CHECKING:
    from counterfoil import aio as aio
    from counterfoil import telemetry as telemetry
    from counterfoil.access.audit import AuditEntry as AuditEntry
    from counterfoil.access.conversations import Conversation as Conversation
    from counterfoil.access.permissions import Caller as Caller
    from counterfoil.access.tokens import Token as Token
    from counterfoil.artifacts.backends.protocol import ArtifactBackend as ArtifactBackend
    from counterfoil.artifacts.catalog import Artifact as Artifact
    from counterfoil.calls.attempt import Attempt as Attempt
    from counterfoil.calls.attempt import current_call as current_call
    from counterfoil.calls.request import Result as Result
    from counterfoil.calls.state import Call as Call
    from counterfoil.context.history.messages import HistoryEntry as HistoryEntry
    from counterfoil.context.history.steps import Step as Step
    from counterfoil.context.policy import Policy as Policy
    from counterfoil.context.policy import ToolPolicy as ToolPolicy
    from counterfoil.errors import CounterfoilError as CounterfoilError
    from counterfoil.errors import OutcomeUnknown as OutcomeUnknown
    from counterfoil.errors import Suspend as Suspend
    from counterfoil.ledger.sessions import Event as Event
    from counterfoil.ledger.sessions import SessionInfo as SessionInfo
    from counterfoil.limits import Limits as Limits
    from counterfoil.search.find import SearchHit as SearchHit
    from counterfoil.session import Session as Session
    from counterfoil.store import Store as Store
    from counterfoil.store import open as open
    from counterfoil.transcripts.replay import replay as replay
    from counterfoil.usage import UsageReport as UsageReport
    from counterfoil.workspace.changes import Change as Change
    from counterfoil.workspace.changes import DriftError as DriftError
    from counterfoil.workspace.fingerprints import MountInfo as MountInfo
    from counterfoil.workspace.mounts.storage import Mount as Mount
    from counterfoil.workspace.receipts import Receipt as Receipt
    from counterfoil.workspace.replies import Reply as Reply
    from counterfoil.workspace.workspace import Workspace as Workspace
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name in ("aio", "telemetry"):
            return import_module(f"counterfoil.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'counterfoil' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"counterfoil.{_HOMES[name]}"), name))

    def __dir__() -> list[str]:
        return [*_HOMES, "aio"]
