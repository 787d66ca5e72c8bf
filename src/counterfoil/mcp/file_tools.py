"""What `serve` answers, whatever carries the messages."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from counterfoil import CounterfoilError, DriftError, Mount, Session, Store, Workspace
from counterfoil.mcp import builtin_tools
from counterfoil.mcp.hosts import OPEN_SESSIONS, Sessions, call_id, call_key
from counterfoil.mcp.outcome import OUTCOME, Json, refusal, text_block, tool_result
from counterfoil.mcp.reconnections import Reconnections

TENANT = "{tenant}"


@dataclass(frozen=True, kw_only=True)
class FileSettings:
    """Each of the `roots` is mounted at its own path, unless its session knows it by another."""

    roots: list[str]
    mounts: Mapping[str, Mount] = field(default_factory=dict)
    session: str | None = None
    on_drift: str | None = None
    read_only: bool = False
    checks: Mapping[str, str] = field(default_factory=dict)
    allow_commands: bool = False


class FileTools:
    """One tenant's. Its methods block, and any number of threads may call them."""

    def __init__(self, store: Store, settings: FileSettings) -> None:
        self._store = store
        self._roots = [_for_tenant(root, store.tenant) for root in settings.roots]
        self._mounts = {
            prefix: replace(mount, location=_for_tenant(mount.location, store.tenant))
            for prefix, mount in settings.mounts.items()
        }
        self._how: dict[str, Any] = {
            "read_only": settings.read_only,
            "checks": settings.checks,
            "allow_commands": settings.allow_commands,
        }
        self._sessions = Sessions(store, settings.session, "serve", on_drift=settings.on_drift)
        self._workspace_of = lru_cache(OPEN_SESSIONS)(self._open)
        self._opening = threading.Lock()
        self._reconnections = Reconnections(store.limits.retry_window_seconds)
        table = self._table({})
        self.definitions = store.file_tools(table, **self._how) + builtin_tools.definitions(store)
        self.instructions = (
            f"Files under {', '.join(table)}. A relative path starts at {next(iter(table))}. Read a file "
            "before you change it. If an edit's reply is lost, send it again unchanged: it is applied once."
        )

    def call(self, tool: str, arguments: Json, meta: Json, client: str | None = None) -> Json:
        """A result in its wire form. A refusal is a result too."""
        try:
            run = partial(self._call, self._sessions.of(meta, client), tool, arguments, meta)
            is_unnamed = client and not self._sessions.name_given(meta)
            result = self._reconnections.answer(tool, arguments, run) if is_unnamed else run()
        except CounterfoilError as error:
            result = refusal(error)
        if result["_meta"][OUTCOME]["code"] == "session_deleted":
            self._sessions.forget()
        return result

    def _call(self, session: Session, tool: str, arguments: Json, meta: Json) -> Json:
        key = call_key(meta)
        with self._opening:
            workspace = self._workspace_of(session)
        try:
            notice = session.drift_notice()
        except DriftError:
            notice = None  # the call's own reply lists the changes
        if tool in builtin_tools.NAMES:
            result = builtin_tools.call_builtin(self._store, session, tool, arguments, tool)
        else:
            reply = workspace.call(tool, arguments, id=call_id(meta), key=key)
            result = tool_result(reply.text, reply.outcome)
        if notice:
            result["content"] = [text_block(f"{notice}\n\n{result['content'][0]['text']}")]
        return result

    def _open(self, session: Session) -> Workspace:
        known = {mount.location: mount.prefix for mount in reversed(session.mounts())}
        return session.workspace(self._table(known), **self._how)

    def _table(self, prefixes: Mapping[str | None, str]) -> dict[str, Any]:
        return {**{prefixes.get(root, root): root for root in self._roots}, **self._mounts}


def _for_tenant(location: str, tenant: str) -> str:
    if TENANT in location and (tenant in (".", "..") or not set(tenant).isdisjoint("/\\:?#%")):
        raise CounterfoilError(
            "bad_mount", f"The tenant's name {tenant!r} cannot be part of a path. Rename it."
        )
    return location.replace(TENANT, tenant)
