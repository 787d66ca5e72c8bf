"""A store, as one tenant sees it."""

import copy
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self

from counterfoil.access.audit import Audit
from counterfoil.access.conversations import Conversations
from counterfoil.access.gate import Gate
from counterfoil.access.permissions import Caller, keeper
from counterfoil.access.tokens import Tokens, anonymous, authenticate
from counterfoil.artifacts.backends.choosing import Choice, open_vault
from counterfoil.artifacts.listing import newest_handles
from counterfoil.artifacts.shelf import Artifacts
from counterfoil.context import opening
from counterfoil.context.builtins import DEFINITIONS
from counterfoil.context.policy import Policy
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import Ledger, SessionInfo, checked_name
from counterfoil.ledger.settling import settle
from counterfoil.ledger.standing import Call, list_calls
from counterfoil.limits import Limits
from counterfoil.session import Session
from counterfoil.upkeep.check import CheckReport, check, rebuild_indexes
from counterfoil.upkeep.collecting import GcReport, collect
from counterfoil.upkeep.deleting import Age, DeleteReport, delete
from counterfoil.upkeep.progress import Progress

if TYPE_CHECKING:
    from counterfoil.upkeep.scrub import ScrubReport
    from counterfoil.upkeep.transcripts.importing import ImportReport
    from counterfoil.upkeep.user_files import File
    from counterfoil.workspace.opening import Mounts


class Store:
    """One database and its artifacts. `counterfoil.open` gives one. Threads and processes may share it."""

    def __init__(self, ledger: Ledger, caller: Caller | None = None) -> None:
        self._ledger, self._is_borrowed = ledger, caller is not None
        self.caller = caller or keeper(ledger.tenant)
        self._gate = Gate(ledger.db, self.caller)
        self.artifacts = Artifacts(ledger.catalog, self._gate.operation)
        self.conversations = Conversations(self._gate, ledger.limits)
        self.tokens = Tokens(self._gate)
        self.audit = Audit(self._gate)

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

    def require(self, action: str) -> None:
        """Refuse with `denied`, and log that, unless the permission table allows the caller `action`."""
        self._gate.require(action)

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
    ) -> Session:
        """Create or resume a session. It remembers its format, and the last policy that it was given.

        `on_drift` is `strict`, `warn` or `off`, for this opening alone.
        """
        if not isinstance(policy, Policy | None):
            raise CounterfoilError("bad_policy", f"A policy is a counterfoil.Policy, not {policy!r}.")
        ledger = self._ledger
        journal = opening.find_or_create(ledger, name, format, policy) if create else ledger.get(name)
        return Session(ledger, self._gate, journal, *opening.resume(journal, format, policy), on_drift)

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

    def sessions(self) -> list[SessionInfo]:
        """The last to change comes first."""
        self.require("inspect")
        return self._ledger.sessions()

    def calls(
        self, *, status: str | None = None, session: str | None = None, key: str | None = None
    ) -> list[Call]:
        """Recorded calls, oldest first. `status="unknown"` finds those that wait to be settled."""
        session_id = None if session is None else self._ledger.get(session).id
        return list_calls(self._ledger, status, session_id, key)

    def handles(self, *, session: str | None = None, offset: int = 0, limit: int | None = None) -> list[str]:
        """The handles of the artifacts, or of those that a session names, newest first."""
        self.require("inspect")
        session_id = None if session is None else self._ledger.get(session).id
        return newest_handles(self._ledger.catalog, session_id, offset, limit)

    def resolve(self, key: str, *, happened: bool, result: Any = None) -> None:
        """Settle an unknown call of any session, named by its `key`."""
        chars = Policy.inline_chars
        with self._gate.operation("resolve", id=key):
            settle(self._ledger, key, happened=happened, result=result, by="owner", inline_chars=chars)

    def scrub(
        self,
        secret: str | bytes,
        *,
        dry_run: bool = False,
        all_tenants: bool = False,
        progress: Progress | None = None,
    ) -> "ScrubReport":
        """Remove a secret from all that the tenant holds, for good. If it is cut off, run it again."""
        from counterfoil.upkeep.scrub import scrub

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
    ) -> CheckReport:
        """Verify every checksum and reference, and name what is damaged. `reindex` rebuilds indexes first."""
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
        """Make a session, named after the file, from a Claude Code or Codex log or a provider's messages."""
        from counterfoil.upkeep.transcripts.importing import import_file, name_for

        name = name_for(file, name)
        with self._gate.operation("import", name):
            return import_file(self._ledger, file, name, format, policy or Policy(), progress)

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
        from counterfoil.upkeep.snapshots.restoring import restore

        with self._gate.operation("restore", name):
            journal, attached = restore(self._ledger, file, name, mounts, on_drift, progress)
        session = Session(self._ledger, self._gate, journal, *opening.resume(journal, None, None))
        session._files.use(attached)
        return session

    def copy(self, url: str, *, artifacts: Choice = None, progress: Progress | None = None) -> CheckReport:
        """Copy this whole embedded store into an empty one in PostgreSQL, and return the copy's check."""
        from counterfoil.upkeep.copying import copy

        with self._gate.operation("copy"):
            return copy(self._ledger, url, artifacts, progress)

    def gc(self, *, dry_run: bool = False) -> GcReport:
        """Remove what nothing can reach and artifacts whose lifetime has ended, and give the space back."""
        with self._removal("gc", dry_run):
            return collect(self._ledger, dry_run=dry_run)

    def delete(
        self,
        *sessions: str,
        older_than: Age = None,
        artifacts_older_than: Age = None,
        dry_run: bool = False,
        force: bool = False,
        wipe: bool = True,
    ) -> DeleteReport:
        """Delete sessions by name or by age in seconds, and artifacts outside any session by age.

        Keys stay spent. `force` deletes a session that has work under way. `wipe` rewrites the database, so
        that its files keep no deleted bytes.
        """
        with self._removal("delete", dry_run, ", ".join(map(str, sessions))):
            ages = (older_than, artifacts_older_than)
            return delete(self._ledger, sessions, *ages, dry_run=dry_run, force=force, wipe=wipe)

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
    return Store(Ledger(open_vault(location, artifacts, limits), tenant, limits))
