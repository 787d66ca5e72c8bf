"""What `serve` answers, whatever carries the messages."""

import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import filter as fitting
from functools import lru_cache, partial
from typing import Any

from counterfoil import CounterfoilError, DriftError, Mount, Session, Store, Workspace
from counterfoil.hosts.clients.known import Clients, always_load_meta
from counterfoil.hosts.clients.naming import OPEN_SESSIONS, Sessions
from counterfoil.hosts.clients.program import ClientCall
from counterfoil.mcp import builtin_tools
from counterfoil.mcp.bounded_dict import BoundedDict
from counterfoil.mcp.protocol.results import OUTCOME, Json, refusal, text_block, tool_result
from counterfoil.values import digest

TENANT = "{tenant}"

_SENT_BEFORE = (
    "This same edit was already accepted from another connection, and nothing was written now. If that was "
    "you, do not send it again. Read {files} with read_file to see whether anything is left to do."
)
_ADVICE = re.compile(r"(Only a preview follows\. Read more with )recall\(")
_READS_END = "A read counts only on its own connection, unless the server is started with --session."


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
    approvals: Sequence[str] = ()  # names or globs
    offers_recall: bool = True  # and `resolve_call`
    is_remote: bool = False  # its clients come over a network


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
        self._clients = Clients(store, self._sessions, None, is_remote=settings.is_remote)
        self._builtins = builtin_tools.NAMES if settings.offers_recall else ()
        self._workspace_of = lru_cache(OPEN_SESSIONS)(self._open)
        self._opening = threading.Lock()
        self._reconnections = Reconnections(store.limits.retry_window_seconds)
        table = self._table({})
        self._file_tools = store.file_tools(table, **self._how)
        self._approvals = _needing_approval(settings.approvals, [tool["name"] for tool in self._file_tools])
        self.instructions = (
            f"Files under {', '.join(table)}. A relative path starts at {next(iter(table))}. Read a file "
            "before you change it. If an edit's reply is lost, send it again unchanged: it is applied once."
        )

    def definitions(self, client_name: str | None) -> list[Json]:
        builtins = builtin_tools.definitions(always_load_meta(client_name)) if self._builtins else []
        return self._file_tools + builtins

    def call(
        self,
        tool: str,
        arguments: Json,
        meta: Json,
        client: str | None = None,
        client_name: str | None = None,
    ) -> Json:
        """A result in its wire form. A refusal is a result too."""
        try:
            call = self._clients.call(client_name, meta, tool, arguments, client=client)
            run = partial(self._call, call.session(), tool, call)
            is_unnamed = client and not call.has_named_session
            result = self._reconnections.answer(tool, call.arguments, run) if is_unnamed else run()
        except CounterfoilError as error:
            result = refusal(error)
        if result["_meta"][OUTCOME]["code"] == "session_deleted":
            self._sessions.forget()
        return result

    def _call(self, session: Session, tool: str, call: ClientCall) -> Json:
        with self._opening:
            workspace = self._workspace_of(session)
        try:
            notice = call.drift_notice(session)
        except DriftError:
            notice = None  # the call's own reply lists the changes
        with call.beginning():
            if tool in self._builtins:
                result = builtin_tools.call_builtin(self._store, session, tool, call.arguments, tool, call)
            else:
                reply = workspace.call(
                    tool, call.arguments, id=call.id, key=call.key, approval=tool in self._approvals
                )
                text = reply.text if tool == "read_file" else self._advising(call, reply.text)
                result = tool_result(text, reply.outcome)
        if notice:
            result["content"] = [text_block(f"{notice}\n\n{result['content'][0]['text']}")]
        return result

    def _advising(self, call: ClientCall, text: str) -> str:
        """With the name by which the model knows `recall`, in the stub of a long diff or a check's output."""
        if not _ADVICE.search(text):
            return text
        name = call.name_of(builtin_tools.RECALL, builtin_tools.RECALL if self._builtins else None)
        return _ADVICE.sub(lambda found: f"{found[1]}{name}(", text) if name else text

    def _open(self, session: Session) -> Workspace:
        known = {mount.location: mount.prefix for mount in reversed(session.mounts())}
        return session.workspace(self._table(known), **self._how)

    def _table(self, prefixes: Mapping[str | None, str]) -> dict[str, Any]:
        return {**{prefixes.get(root, root): root for root in self._roots}, **self._mounts}


def _needing_approval(patterns: Sequence[str], tools: list[str]) -> set[str]:
    for pattern in patterns:
        if not fitting(tools, pattern):  # a typo would quietly take the protection away
            raise CounterfoilError(
                "invalid_input", f"--approval {pattern} fits none of the tools, which are {', '.join(tools)}."
            )
    return {tool for pattern in patterns for tool in fitting(tools, pattern)}


def _for_tenant(location: str, tenant: str) -> str:
    if TENANT in location and (tenant in (".", "..") or not set(tenant).isdisjoint("/\\:?#%")):
        raise CounterfoilError(
            "bad_mount", f"The tenant's name {tenant!r} cannot be part of a path. Rename it."
        )
    return location.replace(TENANT, tenant)


class Reconnections:
    """Else a retry on a new connection is told to read and redo its edit, and so inserts its text twice."""

    def __init__(self, window_seconds: float) -> None:
        self._window_seconds = window_seconds
        self._accepted: BoundedDict[bytes, float] = BoundedDict()

    def answer(self, tool: str, arguments: Json, run: Callable[[], Json]) -> Json:
        """The other tools do no harm when they are repeated, so only `edit_files` is remembered."""
        if tool != "edit_files":
            return _explained(run(), was_accepted=False)
        edit, now = digest(arguments.get("edits")), time.monotonic()
        earlier = self._accepted.get(edit)
        was_accepted = earlier is not None and now - earlier < self._window_seconds
        if not was_accepted:
            self._accepted.put(edit, now)  # first, since a retry may come while the edit's check runs
        result = run()
        if not result.get("isError"):
            self._accepted.put(edit, time.monotonic())
        elif not was_accepted:
            self._accepted.pop(edit)
        return _explained(result, was_accepted=was_accepted)


def _explained(result: Json, *, was_accepted: bool) -> Json:
    outcome = result["_meta"][OUTCOME]
    if outcome["status"] != "needs_read":
        return result
    if was_accepted:
        text = _SENT_BEFORE.format(files=", ".join(outcome["required_reads"]))
        outcome["data"]["prior_applied"] = True
    else:
        text = f"{result['content'][0]['text']} {_READS_END}"
    return result | {"content": [text_block(text)]}
