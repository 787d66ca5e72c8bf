"""A store, as one tenant sees it."""

import copy
import os
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from counterfoil import observer
from counterfoil.access.audit import Audit
from counterfoil.access.gate import Gate
from counterfoil.access.permissions import Caller, keeper, user
from counterfoil.access.tokens import Tokens, anonymous, authenticate
from counterfoil.artifacts.api import Artifacts
from counterfoil.artifacts.backends.open import Choice, open_chunk_store
from counterfoil.calls import approval
from counterfoil.calls.settle import named_by_owner, settle
from counterfoil.calls.state import Call, list_calls
from counterfoil.context import unfinished
from counterfoil.context.builtin_tools import DEFINITIONS
from counterfoil.context.open_session import find_or_create, resume
from counterfoil.context.policy import Policy
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.labels import Labels
from counterfoil.ledger.labels import checked as checked_labels
from counterfoil.ledger.mentions import newest_handles
from counterfoil.ledger.sessions import Ledger, SessionInfo, checked_name
from counterfoil.limits import Limits
from counterfoil.session import Session
from counterfoil.upkeep import events  # noqa: F401 (any process may read its kinds of event)
from counterfoil.upkeep.progress import Progress
from counterfoil.values import Since, checked_limit, plain, start_ms

if TYPE_CHECKING:
    from counterfoil.access.conversations import Conversations
    from counterfoil.scrub import ScrubReport
    from counterfoil.search import SearchHit
    from counterfoil.transcripts.import_ import ImportReport
    from counterfoil.transcripts.sync import SyncReport
    from counterfoil.upkeep.check import CheckReport
    from counterfoil.upkeep.delete import Age, DeleteReport
    from counterfoil.upkeep.gc import GcReport
    from counterfoil.upkeep.user_files import File
    from counterfoil.usage import UsageReport, UsageRow
    from counterfoil.workspace.attach import Mounts


class Store:
    """One database and its artifacts. `counterfoil.open` gives one. Threads and processes may share it."""

    def __init__(self, ledger: Ledger, caller: Caller | None = None) -> None:
        self._ledger, self._is_borrowed = ledger, caller is not None
        self.caller = caller or keeper(ledger.tenant)
        self._gate = Gate(ledger.db, self.caller)
        self.artifacts = Artifacts(ledger.catalog, self._gate.operation, self._gate.require)
        self.tokens = Tokens(self._gate)
        self.audit = Audit(self._gate)
        observer.ledgers[id(ledger)] = ledger

    def __repr__(self) -> str:
        return f"<Store {self.location!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._is_borrowed:
            self._ledger.close()

    def authenticate(self, token: str | None) -> "Store":
        """The store as a token's holder may use it. It shares this one's connections, and closes with it."""
        caller = authenticate(self._gate, token)
        return Store(self._ledger.of_tenant(caller.tenant), caller)

    def as_agent(self) -> "Store":
        """The store as an agent of this tenant may use it, for a caller who has no token."""
        return Store(self._ledger, anonymous(self.tenant))

    def as_caller(self, caller: Caller) -> "Store":
        """The store as someone may use it whom your own login has identified. The audit log names them."""
        self.require("vouch")
        caller = user(caller)
        return Store(self._ledger.of_tenant(caller.tenant), caller)

    def require(self, action: str) -> None:
        """Refuse with `denied`, and log that, unless the permission table allows the caller `action`."""
        self._gate.require(action)

    @cached_property
    def conversations(self) -> "Conversations":
        from counterfoil.access.conversations import Conversations

        return Conversations(self._gate, self.limits)

    @property
    def location(self) -> str:
        """Where the store is, without any password."""
        return self._ledger.db.location

    @property
    def tenant(self) -> str:
        return self._ledger.tenant

    @property
    def limits(self) -> Limits:
        return self._ledger.limits

    def session(
        self,
        name: str,
        *,
        format: str | None = None,
        policy: Policy | None = None,
        create: bool = True,
        on_drift: str | None = None,
        labels: Labels | None = None,
    ) -> Session:
        """Create or resume a session. It remembers its format, its labels, and the last policy it was given.

        `on_drift` is `strict`, `warn` or `off`, for this opening alone.
        """
        if not isinstance(policy, Policy | None):
            raise CounterfoilError("bad_policy", f"A policy is a counterfoil.Policy, not {policy!r}.")
        ledger, labels = self._ledger, checked_labels(labels)
        if not self.caller.may("tools") and (policy or labels or (create and not ledger.find(name))):
            self._gate.require("tools", name)
        journal = find_or_create(ledger, name, format, policy, labels=labels) if create else ledger.get(name)
        session = Session(ledger, self._gate, journal, *resume(journal, format, policy), on_drift)
        ledger.label(journal, labels)
        return session

    def tools(self) -> list[dict[str, Any]]:
        """Definitions of the built-in tools as MCP lists them, for a server that has no session yet."""
        return [
            {"name": name, "description": description, "inputSchema": copy.deepcopy(schema)}
            for name, (description, schema) in DEFINITIONS.items()
        ]

    def file_tools(
        self,
        mounts: Mapping[str, Any],
        *,
        read_only: bool = False,
        checks: Mapping[str, str] | None = None,
        allow_commands: bool = False,
    ) -> list[dict[str, Any]]:
        """Likewise for the tools of a workspace with these settings. Bad settings are refused."""
        from counterfoil.workspace.workspace import file_tools

        return file_tools(self._ledger, mounts, read_only, checks, allow_commands)

    def sessions(
        self,
        *,
        labels: Labels | None = None,
        since: Since = None,
        names: Collection[str] | None = None,
        prefix: str = "",
        matching: str = "",
        children: bool = True,
        offset: int = 0,
        limit: int | None = None,
    ) -> list[SessionInfo]:
        """The last to change comes first. `since` is a time, or an age as a timedelta or in seconds.

        `prefix` starts their names, and `matching` is in their names or titles, in any case. Without
        `children`, the sessions of sub-agents are left out.
        """
        from counterfoil.ledger import listing

        self.require("inspect")
        query = listing.SessionQuery(
            labels=checked_labels(labels),
            since_ms=start_ms(since),
            names=names,
            prefix=prefix,
            matching=matching,
            children=children,
            offset=offset,
            limit=checked_limit(limit),
        )
        return listing.find_sessions(self._ledger, query)

    def unfinished(
        self, *, labels: Labels | None = None, waiting: bool = True, limit: int | None = None
    ) -> list[SessionInfo]:
        """The runs to resume: those in the middle of a turn, or with a call that has waited for a person.

        One that another worker is running is among them. Sub-agents' and coding agents' sessions are not.
        Without `waiting`, nor are those that would only pause again.
        """
        self.require("inspect")
        found = self.sessions(names=unfinished.names(self._ledger), labels=labels, children=False)
        ready = (info for info in found if waiting or not unfinished.would_pause(self._ledger, info.name))
        return list(islice(ready, checked_limit(limit)))

    def label_values(self, name: str, *, limit: int | None = None) -> list[str]:
        """The values that sessions have under a label, in order: for `project`, every project."""
        from counterfoil.ledger import listing

        self.require("inspect")
        return listing.label_values(self._ledger, name, checked_limit(limit))

    def calls(
        self,
        *,
        status: str | None = None,
        session: str | None = None,
        key: str | None = None,
        tool: str | None = None,
        where: Mapping[str, Any] | None = None,
        labels: Labels | None = None,
        since: Since = None,
        limit: int | None = None,
        waits: bool = False,
    ) -> list[Call]:
        """Recorded calls, oldest first. `limit` keeps the newest, and `waits` those that wait for the owner.

        `where` matches arguments, as in `{"order": 7}`, which finds "7" too. `labels` are their session's.
        """
        from counterfoil.calls.queries import CallQuery, find_calls

        self.require("inspect")
        if not isinstance(where, Mapping | None) or not isinstance(tool, str | None):
            raise CounterfoilError(
                "invalid_input", '`tool` is a name, and `where` maps arguments to values, as in {"order": 7}.'
            )
        query = CallQuery(
            status=status,
            session_id=None if session is None else self._ledger.get(session).id,
            key=key,
            tool=tool,
            where=plain(where or {}, self.limits.json_depth, "`where`"),
            labels=checked_labels(labels),
            since_ms=start_ms(since),
            limit=checked_limit(limit),
            waits=waits,
        )
        return find_calls(self._ledger, query)

    def search(
        self,
        text: str = "",
        *,
        project: str | os.PathLike[str] | None = None,
        session: str | None = None,
        labels: Labels | None = None,
        since: Since = None,
        tool: str | None = None,
        file: str | os.PathLike[str] | None = None,
        limit: int | None = 10,
    ) -> "list[SearchHit]":
        """Prompts, replies, calls and results that have these words, best first. Any text will do.

        `file` alone finds what read or changed it. With words, it keeps to the sessions that did.
        """
        from counterfoil.search import search

        self.require("inspect")
        return search(
            self._ledger,
            text,
            session=None if session is None else self._ledger.get(session),
            project=project,
            having=checked_labels(labels),
            since_ms=start_ms(since),
            tool=tool,
            file=file,
            limit=checked_limit(limit),
        )

    def usage(
        self,
        *,
        by: str = "day",
        session: str | None = None,
        labels: Labels | None = None,
        since: Since = None,
    ) -> "UsageReport":
        """The tokens that providers reported, their list price, and estimates of where that went.

        `by` is day, model, project, session or label:KEY. A `session` includes its sub-agents.
        """
        from counterfoil.usage import usage

        self.require("inspect")
        journal = None if session is None else self._ledger.get(session)
        return usage(self._ledger, by, journal, checked_labels(labels), start_ms(since))

    def costs(self, *sessions: str) -> "dict[str, UsageRow]":
        """The `total` of each session's `usage`, without the rest. One that does not exist is left out."""
        from counterfoil.usage import costs

        self.require("inspect")
        return costs(self._ledger, [checked_name(name, "session") for name in sessions])

    def handles(self, *, session: str | None = None, offset: int = 0, limit: int | None = None) -> list[str]:
        """The handles of the artifacts, or of those that a session names, newest first."""
        self.require("inspect")
        session_id = None if session is None else self._ledger.get(session).id
        return newest_handles(self._ledger, session_id, offset, limit)

    def resolve(self, key: str, *, happened: bool, result: Any = None) -> None:
        """Settle an unknown call of any session, named by its `key`."""
        with self._gate.operation("resolve", id=key):
            ref = named_by_owner(self._ledger, key)
            calls = list_calls(self._ledger, None, None, ref)
            policy = resume(self._ledger.get(calls[0].session), None, None)[1] if calls else Policy()
            chars = policy.inline_chars
            settle(self._ledger, ref, happened=happened, result=result, by="owner", inline_chars=chars)

    def approve(
        self, key: str, *, granted: bool = True, by: str | None = None, note: str | None = None
    ) -> Call:
        """Grant or deny a call that is awaiting approval, once. It runs when its run is next resumed.

        `by` is who decided, if that is not the caller. The model is told the `note` of a denial.
        """
        approval.check_decision(granted, by, note)
        name = self.caller.name
        audited = replace(self.caller, name=name if by in (None, name) else f"{by} via {name}")
        with Gate(self._ledger.db, audited).operation("approve" if granted else "deny", id=key):
            return approval.decide(self._ledger, key, granted=granted, by=by or name, note=note)

    def scrub(
        self,
        secret: str | bytes,
        *,
        dry_run: bool = False,
        all_tenants: bool = False,
        progress: Progress | None = None,
    ) -> "ScrubReport":
        """Remove a secret from all that the tenant holds, for good. If it is cut off, run it again."""
        from counterfoil.scrub import scrub

        if all_tenants:
            self.require("all_tenants")
        with self._removal("scrub", dry_run):
            return scrub(self._ledger, secret, dry_run=dry_run, all_tenants=all_tenants, progress=progress)

    def check(
        self,
        *,
        reindex: bool = False,
        all_tenants: bool = False,
        progress: Progress | None = None,
    ) -> "CheckReport":
        """Verify every checksum and reference, and name what is damaged. `reindex` rebuilds indexes first."""
        from counterfoil.upkeep.check import check, rebuild_indexes

        self.require("check")
        if all_tenants:
            self.require("all_tenants")
        if reindex:
            with self._gate.operation("check"):
                for ledger in self._ledger.of_every_tenant() if all_tenants else [self._ledger]:
                    rebuild_indexes(ledger)
        return check(self._ledger, progress, all_tenants=all_tenants)

    def import_(
        self,
        file: "File",
        *,
        name: str | None = None,
        format: str | None = None,
        policy: Policy | None = None,
        progress: Progress | None = None,
    ) -> "ImportReport":
        """Make a session, named after the file, from a coding agent's log or a provider's messages."""
        from counterfoil.transcripts.import_ import import_file, name_for

        name = name_for(file, name)
        with self._gate.operation("import", name):
            return import_file(self._ledger, file, name, format, policy or Policy(), progress)

    def sync_logs(
        self,
        *paths: str | os.PathLike[str],
        since: Since = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> "SyncReport":
        """Bring in what is new in the coding agents' logs: those in their usual places, or under `paths`."""
        from counterfoil.search import Indexer
        from counterfoil.transcripts.sync import sync_logs

        with self._removal("import", dry_run):  # whose last write makes all before it durable
            indexer = Indexer(self._ledger)
            report = sync_logs(self._ledger, paths, start_ms(since), dry_run, progress, indexer.follow)
            if report.sessions and not dry_run:
                indexer.catch_up()
            return report

    def restore(
        self,
        file: "File",
        *,
        name: str | None = None,
        mounts: "Mounts | None" = None,
        on_drift: str = "strict",
        progress: Progress | None = None,
    ) -> Session:
        """Bring a snapshot back, under its own name or `name`. A prefix not in `mounts` goes unchecked.

        `on_drift` applies at the session's first use, so `DriftError` never comes from here.
        """
        from counterfoil.snapshots.restore import restore

        with self._gate.operation("restore", name):
            journal, attached = restore(self._ledger, file, name, mounts, on_drift, progress)
        session = Session(self._ledger, self._gate, journal, *resume(journal, None, None))
        session._drift.use(attached)
        return session

    def copy(self, url: str, *, artifacts: Choice = None, progress: Progress | None = None) -> "CheckReport":
        """Copy this whole embedded store into an empty one in PostgreSQL, and return the copy's check."""
        from counterfoil.upkeep.copy import copy

        with self._gate.operation("copy"):
            return copy(self._ledger, url, artifacts, progress)

    def gc(self, *, dry_run: bool = False) -> "GcReport":
        """Remove what nothing can reach and artifacts whose lifetime has ended, and give the space back."""
        from counterfoil.upkeep.gc import collect

        with self._removal("gc", dry_run):
            return collect(self._ledger, dry_run=dry_run)

    def delete(
        self,
        *sessions: str,
        labels: Labels | None = None,
        older_than: "Age" = None,
        artifacts_older_than: "Age" = None,
        dry_run: bool = False,
        force: bool = False,
        wipe: bool = True,
    ) -> "DeleteReport":
        """Delete sessions by name, by label or by age in seconds, and artifacts outside any session by age.

        With `labels` and `older_than`, a session goes only if both fit.
        Keys stay spent. `force` deletes a session that has work under way. `wipe` clears the deleted bytes
        out of the database's files.
        """
        from counterfoil.upkeep.delete import delete

        with self._removal("delete", dry_run, ", ".join(map(str, sessions))):
            ages = (older_than, artifacts_older_than)
            having = checked_labels(labels)
            return delete(self._ledger, sessions, having, *ages, dry_run=dry_run, force=force, wipe=wipe)

    def _removal(self, action: str, dry_run: bool, key: str | None = None) -> AbstractContextManager[None]:
        """A dry run needs the same permission, but is audited only if it is refused."""
        return (self._gate.guarded if dry_run else self._gate.operation)(action, key)


def open(
    location: str | os.PathLike[str] | None = None,
    *,
    artifacts: Choice = None,
    tenant: str = "default",
    limits: Limits | None = None,
) -> Store:
    """Open or create the store at `location`, or `COUNTERFOIL_STORE`, or in the user's state directory.

    `artifacts`, or `COUNTERFOIL_ARTIFACTS`, says where a new store keeps their bytes: in a directory, at a
    URL, in an `ArtifactBackend`, or by default in the "database". The store remembers it.
    """
    limits = limits or Limits()
    tenant = checked_name(tenant, "tenant")
    if artifacts in (None, ""):
        artifacts = os.environ.get("COUNTERFOIL_ARTIFACTS") or None
    return Store(Ledger(open_chunk_store(location, artifacts, limits), tenant, limits))
