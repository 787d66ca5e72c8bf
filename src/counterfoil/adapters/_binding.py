"""What an adapter is given: where its sessions come from, and which of Counterfoil's own tools it offers."""

import hashlib
import os
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from counterfoil import CounterfoilError, Policy, Session, Store, Workspace, aio
from counterfoil.adapters._calls import inside
from counterfoil.adapters._turn import check_format

Source = Session | Store | aio.Session | aio.Store
Files = Workspace | aio.Workspace | Mapping[str, str | os.PathLike[str]]

_SESSIONS_KEPT_WARM = 128


class Definition(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]


class OwnTools:
    """`recall`, and `resolve_call` and the file tools where they are asked for."""

    def __init__(self, session: Session, files: Workspace | None) -> None:
        self._session, self._files = session, files
        functions = [tool["function"] for tool in (*session.tools(), *(files.tools() if files else ()))]
        self.definitions = [Definition(f["name"], f["description"], f["parameters"]) for f in functions]

    def beside(self, taken: Sequence[str]) -> list[Definition]:
        """An agent's own tool keeps its name."""
        return [definition for definition in self.definitions if definition.name not in taken]

    def __contains__(self, name: str) -> bool:
        return any(definition.name == name for definition in self.definitions)

    def call(self, tool: str, arguments: str, id: str | None) -> Any:
        if function := self._session.functions().get(tool):
            return self._session.call(tool, function, arguments, id=id)
        assert self._files
        return self._files.call(tool, arguments, id=id)


class Binding:
    def __init__(self, source: Source, workspace: Files | None, policy: Policy | None) -> None:
        self._source = source.sync if isinstance(source, aio.Session | aio.Store) else source
        self._files = workspace.sync if isinstance(workspace, aio.Workspace) else workspace
        if not isinstance(self._source, Session | Store):
            raise _invalid(f"Give it a session, such as `counterfoil.open().session(name)`, not {source!r}.")
        if isinstance(self._source, Session) and policy:
            raise _invalid("A session has its own policy. Pass this one to `store.session`.")
        if isinstance(self._source, Store) and isinstance(self._files, Workspace):
            raise _invalid(
                'A workspace belongs to one session. With a store, give its mounts: {"/repo": "."}.'
            )
        self._policy, self.needs_names = policy, isinstance(self._source, Store)
        self._named = lru_cache(_SESSIONS_KEPT_WARM)(self._open)
        self.child = lru_cache(_SESSIONS_KEPT_WARM)(Session.child)
        self.tools = lru_cache(_SESSIONS_KEPT_WARM)(self._own_tools)

    def session(self, name: object, setting: str, task: str = "") -> Session:
        """`name` is the conversation's, from the framework's `setting`. `task` tells sub-agents apart."""
        outer = inside.get()
        if outer and (isinstance(self._source, Store) or self._source.name == outer.root):
            return outer.child(hashlib.sha256(ascii(task).encode()).hexdigest()[:8])
        if isinstance(self._source, Session):
            return self._source
        self.check(name, setting)
        if _is_deleted(self._named(str(name))):  # the conversation starts anew, as it would after a restart
            self._named.cache_clear()
        return self._named(str(name))

    def check(self, name: object, setting: str) -> None:
        if isinstance(self._source, Session):
            check_format(self._source)
        elif name is None:
            raise _invalid(f"With a store, {setting} names the session, and this run has none. Pass one.")

    def room(self, name: object) -> Hashable:
        """Equal for the runs that `session` gives one object."""
        if outer := inside.get():
            return id(outer)
        return self._source if isinstance(self._source, Session) else (self, str(name))

    def may_share(self, outer: "Binding") -> bool:
        """Whether a run that starts within one of `outer` is recorded beneath it."""
        return isinstance(self._source, Store) or getattr(outer._source, "name", None) == self._source.name

    def _open(self, name: str) -> Session:
        assert isinstance(self._source, Store)
        return self._source.session(name, policy=self._policy)

    def _own_tools(self, session: Session) -> OwnTools:
        if isinstance(self._files, Mapping):
            return OwnTools(session, session.workspace(self._files))
        # A workspace answers its own session's calls, so a sub-agent needs the mounts to have one.
        return OwnTools(session, self._files if session is self._source else None)


class Adapter:
    def __init__(
        self,
        session: Source,
        *,
        workspace: Files | None = None,
        policy: Policy | None = None,
        key: str | None = None,
    ) -> None:
        """Given a store in place of a session, keep a session for each conversation, under `policy`.

        With `workspace`, a workspace or its mounts, the model gets the file tools. A `key` names the user's
        request, for an agent that keeps no history.
        """
        self._binding, self._key = Binding(session, workspace, policy), key


def hinted(annotations: Mapping[str, Any] | None) -> dict[str, Any]:
    """What an MCP tool's annotations declare, in either spelling."""
    hints = {name.replace("_", "").lower() for name, value in (annotations or {}).items() if value is True}
    if "readonlyhint" in hints:
        return {"effect": "read"}
    return {"effect": "idempotent"} if "idempotenthint" in hints else {}


def _is_deleted(session: Session) -> bool:
    try:
        _ = session.position
    except CounterfoilError as error:
        return error.code == "session_deleted"
    return False


def _invalid(problem: str) -> CounterfoilError:
    return CounterfoilError("invalid_input", f"The adapter cannot be used this way. {problem}")
