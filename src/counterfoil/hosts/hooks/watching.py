"""Receipts for what a host's shell, edit and patch tools change in the project, so that it can be undone."""

from contextlib import suppress
from pathlib import Path

from counterfoil.calls.events import PermissionAsked
from counterfoil.hosts.base import Action
from counterfoil.hosts.hooks.sessions import Agent, HostCall
from counterfoil.ledger import marks
from counterfoil.system.projects import project_of
from counterfoil.workspace.watch.watcher import Watcher

_WATCHED = ("shell", "edit")


def begin(agent: Agent, ref: str, action: Action) -> str | None:
    """Return a notice for the person, if the project cannot be watched."""
    if action.kind not in _WATCHED:
        return None
    return Watcher(agent.ledger, agent.journal).before(ref, _worktree(agent.directory) or agent.project)


def _worktree(directory: str) -> str | None:
    """An agent may move into a git worktree of its own, which is where it then makes its changes."""
    root = Path(project_of(directory))
    with suppress(OSError):
        if (root / ".git").is_file() and b"/worktrees/" in (root / ".git").read_bytes():
            return str(root)
    return None


def end(agent: Agent, call: HostCall, status: str, *, is_seen: bool) -> None:
    """Unless the end `is_seen` as it happens, a person may have had time to change files since."""
    if agent.action(call).kind not in _WATCHED or status == "unknown":  # the next look closes that one
        return
    watcher = Watcher(agent.ledger, call.journal)
    if status == "denied":
        watcher.drop(call.ref)
        return
    with agent.ledger.db.read() as tx:
        waited = marks.position(tx, call.journal.id, PermissionAsked.kind, call.ref)
    doubt = "it waited for the user's permission" if waited else None if is_seen else "its end was not seen"
    watcher.after(call.ref, doubt=doubt, background=status == "background")
