"""The async twins. Each forwards to the synchronous core in a thread; only the running of a tool differs."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from functools import partial
from typing import Any, Literal, Self, Unpack, overload

from counterfoil.access import audit, conversations, tokens
from counterfoil.aio import _driver
from counterfoil.aio._driver import in_thread
from counterfoil.aio._forwarding import Question, Twin, twin, twin_giving
from counterfoil.artifacts import api
from counterfoil.artifacts.backends.open import Choice
from counterfoil.calls.attempt import Attempt
from counterfoil.calls.request import Result
from counterfoil.context.run_calls import Arguments, Functions
from counterfoil.ledger.events import Effect
from counterfoil.limits import Limits
from counterfoil.session import How, begin_for, bind, due
from counterfoil.session import Session as SyncSession
from counterfoil.store import Store as SyncStore
from counterfoil.store import open as open_sync
from counterfoil.workspace.workspace import Workspace as SyncWorkspace

__all__ = ["Session", "Store", "Workspace", "open"]


class Workspace(Twin[SyncWorkspace]):
    """`counterfoil.Workspace` with every operation awaited. `sync` is that workspace."""

    def __init__(self, sync: SyncWorkspace) -> None:
        self.sync = self._sync = sync
        self.tools, self.functions, self.caveats = sync.tools, sync.functions, sync.caveats

    read = twin(SyncWorkspace.read)
    list = twin(SyncWorkspace.list)
    write = twin(SyncWorkspace.write)
    append = twin(SyncWorkspace.append)
    edit = twin(SyncWorkspace.edit)
    move = twin(SyncWorkspace.move)
    delete = twin(SyncWorkspace.delete)
    verify = twin(SyncWorkspace.verify)
    undo = twin(SyncWorkspace.undo)
    call = twin(SyncWorkspace.call)


def _session(sync: SyncSession) -> "Session":
    return Session(sync)


class Session(Twin[SyncSession]):
    """`counterfoil.Session` with every operation awaited. `sync` is that session."""

    def __init__(self, sync: SyncSession) -> None:
        self.sync = self._sync = sync
        self.name, self.format, self.policy = sync.name, sync.format, sync.policy
        self.tools, self.functions = sync.tools, sync.functions

    add = twin(SyncSession.add)
    view = twin(SyncSession.view)
    compact = twin(SyncSession.compact)
    steps = twin(SyncSession.steps)
    usage = twin(SyncSession.usage)
    pending = twin(SyncSession.pending)
    deny = twin(SyncSession.deny)
    resolve = twin(SyncSession.resolve)
    recall = twin(SyncSession.recall)
    receipts = twin(SyncSession.receipts)
    diffs = twin(SyncSession.diffs)
    forks = twin(SyncSession.forks)
    undo = twin(SyncSession.undo)
    export = twin(SyncSession.export)
    snapshot = twin(SyncSession.snapshot)
    mounts = twin(SyncSession.mounts)
    drift = twin(SyncSession.drift)
    accept_drift = twin(SyncSession.accept_drift)
    drift_notice = twin(SyncSession.drift_notice)
    # Lists, since what is lazy would read the store on the loop.
    history = twin_giving(list, SyncSession.history)
    events = twin_giving(list, SyncSession.events)
    workspace = twin_giving(Workspace, SyncSession.workspace)
    child = twin_giving(_session, SyncSession.child)
    fork = twin_giving(_session, SyncSession.fork)

    @property
    def done(self) -> Question[bool]:
        return Question("done", lambda: self._sync.done)

    @property
    def labels(self) -> Question[dict[str, str]]:
        return Question("labels", lambda: self._sync.labels)

    @property
    def position(self) -> Question[int]:
        return Question("position", lambda: self._sync.position)

    @overload
    async def begin(
        self, tool: str, arguments: Arguments = None, *, wait: Literal[True] = True, **how: Unpack[How]
    ) -> Attempt: ...

    @overload
    async def begin(
        self, tool: str, arguments: Arguments = None, *, wait: bool, **how: Unpack[How]
    ) -> Attempt | None: ...

    async def begin(
        self, tool: str, arguments: Arguments = None, *, wait: bool = True, **how: Unpack[How]
    ) -> Attempt | None:
        """As `counterfoil.Session.begin`. The attempt's own methods block while they write."""
        if unexpected := how.keys() - How.__optional_keys__:
            raise TypeError(f"begin() got an unexpected keyword argument {unexpected.pop()!r}")
        return await _driver.begun(begin_for(self._sync, tool, arguments, **how), wait=wait)

    async def call(
        self,
        tool: str,
        fn: Callable[..., Any],
        arguments: Arguments = None,
        *,
        id: str | None = None,
        key: str | None = None,
        effect: Effect | None = None,
    ) -> Result:
        """`fn` may be async or not. One that is not runs in a thread."""
        begin = begin_for(self._sync, tool, arguments, id, key=key, effect=effect)
        return await _driver.run(begin, bind(self._sync, fn, arguments), _driver.is_coroutine_function(fn))

    async def run_pending(self, functions: Functions) -> list[Result]:
        """Calls run in the model's order, except that neighbouring reads run together."""
        return await _driver.run_all(await in_thread(due, self._sync, functions))


class Artifacts(Twin[api.Artifacts]):
    put = twin(api.Artifacts.put)
    info = twin(api.Artifacts.info)
    read = twin(api.Artifacts.read)
    stub = twin(api.Artifacts.stub)
    recall = twin(api.Artifacts.recall)
    delete = twin(api.Artifacts.delete)

    async def stream(self, handle: str, offset: int = 0, size: int | None = None) -> AsyncIterator[bytes]:
        """The bytes in pieces, for `async for`."""
        pieces = await in_thread(self._sync.stream, handle, offset, size)
        while (piece := await in_thread(lambda: next(pieces, None))) is not None:
            yield piece


class Conversations(Twin[conversations.Conversations]):
    write = twin(conversations.Conversations.write)
    read = twin(conversations.Conversations.read)
    get = twin(conversations.Conversations.get)
    list = twin(conversations.Conversations.list)
    keys = twin(conversations.Conversations.keys)
    delete = twin(conversations.Conversations.delete)
    purge = twin(conversations.Conversations.purge)
    configure = twin(conversations.Conversations.configure)


class Tokens(Twin[tokens.Tokens]):
    create = twin(tokens.Tokens.create)
    list = twin(tokens.Tokens.list)
    revoke = twin(tokens.Tokens.revoke)


class Audit(Twin[audit.Audit]):
    entries = twin(audit.Audit.entries)
    refused = twin(audit.Audit.refused)
    allowed = twin(audit.Audit.allowed)


def _store(sync: SyncStore) -> "Store":
    return Store(sync)


class Store(Twin[SyncStore]):
    """`counterfoil.Store` with every operation awaited. `sync` is that store."""

    def __init__(self, sync: SyncStore) -> None:
        self.sync = self._sync = sync
        self.location, self.tenant, self.limits = sync.location, sync.tenant, sync.limits
        self.artifacts, self.conversations = Artifacts(sync.artifacts), Conversations(sync.conversations)
        self.caller, self.tokens, self.audit = sync.caller, Tokens(sync.tokens), Audit(sync.audit)
        self.tools = sync.tools

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    close = twin(SyncStore.close)
    file_tools = twin(SyncStore.file_tools)
    sessions = twin(SyncStore.sessions)
    label_values = twin(SyncStore.label_values)
    calls = twin(SyncStore.calls)
    search = twin(SyncStore.search)
    usage = twin(SyncStore.usage)
    costs = twin(SyncStore.costs)
    handles = twin(SyncStore.handles)
    resolve = twin(SyncStore.resolve)
    approve = twin(SyncStore.approve)
    unfinished = twin(SyncStore.unfinished)
    scrub = twin(SyncStore.scrub)
    check = twin(SyncStore.check)
    import_ = twin(SyncStore.import_)
    sync_logs = twin(SyncStore.sync_logs)
    copy = twin(SyncStore.copy)
    gc = twin(SyncStore.gc)
    delete = twin(SyncStore.delete)
    require = twin(SyncStore.require)
    session = twin_giving(Session, SyncStore.session)
    restore = twin_giving(Session, SyncStore.restore)
    authenticate = twin_giving(_store, SyncStore.authenticate)
    as_caller = twin_giving(_store, SyncStore.as_caller)

    def as_agent(self) -> "Store":
        return Store(self._sync.as_agent())


class _Opening(Awaitable[Store]):
    def __init__(self, connect: Callable[[], SyncStore]) -> None:
        self._connect = connect

    def __await__(self) -> Generator[Any, None, Store]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Store:
        self._store = Store(await in_thread(self._connect, undo=SyncStore.close))
        return self._store

    async def __aexit__(self, *_: object) -> None:
        await self._store.close()


def open(
    location: str | os.PathLike[str] | None = None,
    *,
    artifacts: Choice = None,
    tenant: str = "default",
    limits: Limits | None = None,
) -> _Opening:
    """`counterfoil.open`, to be awaited or used with `async with`."""
    return _Opening(partial(open_sync, location, artifacts=artifacts, tenant=tenant, limits=limits))
