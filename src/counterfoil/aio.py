"""The async twins. Each forwards to the synchronous core in a thread; only the running of a tool differs."""

import asyncio
import contextvars
import inspect
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from counterfoil import disk
from counterfoil.access import audit, conversations, tokens
from counterfoil.artifacts import shelf
from counterfoil.context.policy import Policy
from counterfoil.context.runner import Arguments, Begin, Functions
from counterfoil.errors import Suspend
from counterfoil.ledger.attempts import Attempt
from counterfoil.ledger.calls import pauses
from counterfoil.ledger.events import Effect
from counterfoil.ledger.reading import Event
from counterfoil.ledger.requests import Result
from counterfoil.ledger.settling import calling_loop
from counterfoil.session import Session as SyncSession
from counterfoil.store import Store as SyncStore
from counterfoil.store import open as open_sync
from counterfoil.workspace.opening import Mounts
from counterfoil.workspace.workspace import Workspace as SyncWorkspace

__all__ = ["Session", "Store", "Workspace", "open"]

P = ParamSpec("P")
T = TypeVar("T")

# Not the loop's own pool: tools may fill that, and then no outcome could be recorded.
_threads = ThreadPoolExecutor(32, "counterfoil")


def _new_threads() -> None:
    global _threads
    _threads = ThreadPoolExecutor(32, "counterfoil")


disk.around_fork(in_child=_new_threads)


async def _in_thread(work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """A cancellation waits for `work`, so that the caller never goes on beside a write of its own."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    context.run(calling_loop.set, loop)
    future = loop.run_in_executor(_threads, context.run, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        if future.exception() is None and undo:
            undo(future.result())
        raise


def _twin(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def forward(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _in_thread(partial(method, self.sync, *args, **kwargs))

    return forward


async def _begin(begin: Begin) -> Attempt:
    waiting = pauses()
    while (attempt := await _in_thread(partial(begin, wait=False), _put_back)) is None:
        await asyncio.sleep(next(waiting))
    return attempt


def _put_back(attempt: Attempt | None) -> None:
    if attempt:
        with attempt:
            attempt.withdraw()


async def _run(attempt: Attempt, tool: Callable[[], Any], is_async: bool) -> Result:
    if attempt.result is None:
        ambient = sys.exception()
        try:
            with attempt.current():
                value = tool() if is_async else await _outlasting_cancellation(attempt, tool)
                if inspect.isawaitable(value):
                    value = await value
                if inspect.isasyncgen(value):
                    value = [item async for item in value]
        except _Abandoned:
            raise asyncio.CancelledError from None
        except BaseException as error:
            if isinstance(error, Suspend) or not isinstance(error, Exception):
                with attempt:  # without an await, which a second cancellation could cut short
                    attempt._raised(error)
                raise
            await _in_thread(partial(attempt._raised, error, ambient), lambda _: attempt.release())
        else:
            await _in_thread(partial(attempt.complete, value), lambda _: attempt.release())
    with attempt:
        attempt.deliver()  # without an await, so that no cancellation comes between it and the return
    assert attempt.result
    return attempt.result


class _Abandoned(BaseException):
    """The caller was cancelled, and the tool's thread now owns the attempt."""


async def _outlasting_cancellation(attempt: Attempt, tool: Callable[[], Any]) -> Any:
    """A thread cannot be cancelled. It stays the call's owner, and its outcome arrives as a late one."""
    ended: Future[Any] = Future()
    ended.set_running_or_notify_cancel()

    def work() -> None:
        try:
            value = tool()
            ended.set_result(list(value) if inspect.isgenerator(value) else value)
        except BaseException as error:
            ended.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)

    def record_late(_: object) -> None:
        with attempt:
            if error := ended.exception():
                attempt._raised(error)
            elif not (inspect.isawaitable(ended.result()) or inspect.isasyncgen(ended.result())):
                attempt.complete(ended.result())

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="counterfoil-tool").start()
    try:
        return await asyncio.wrap_future(ended)
    except asyncio.CancelledError:
        attempt.interrupt("it was cancelled")
        ended.add_done_callback(record_late)
        raise _Abandoned from None


def _is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


class _Question(Generic[T]):
    """The twin of a property. A plain method would be true, and `while not session.done` would never loop."""

    def __init__(self, name: str, answer: Callable[[], T]) -> None:
        self._name, self._answer = name, answer

    async def __call__(self) -> T:
        return await _in_thread(self._answer)

    def __await__(self) -> Generator[Any, None, T]:
        return self().__await__()

    def __bool__(self) -> bool:
        raise TypeError(f"In async code, write `await session.{self._name}()`.")


class Session:
    """`counterfoil.Session` with every method awaited. `sync` is that session."""

    def __init__(self, sync: SyncSession) -> None:
        self.sync = sync
        self.name, self.format, self.policy, self.tools = sync.name, sync.format, sync.policy, sync.tools
        self.functions = sync.functions

    add = _twin(SyncSession.add)
    view = _twin(SyncSession.view)
    compact = _twin(SyncSession.compact)
    history = _twin(SyncSession.history)
    steps = _twin(SyncSession.steps)
    pending = _twin(SyncSession.pending)
    deny = _twin(SyncSession.deny)
    resolve = _twin(SyncSession.resolve)
    recall = _twin(SyncSession.recall)
    receipts = _twin(SyncSession.receipts)
    export = _twin(SyncSession.export)
    snapshot = _twin(SyncSession.snapshot)

    async def fork(self, name: str, *, at: int | None = None) -> "Session":
        return Session(await _in_thread(partial(self.sync.fork, name, at=at)))

    mounts = _twin(SyncSession.mounts)
    drift = _twin(SyncSession.drift)
    accept_drift = _twin(SyncSession.accept_drift)
    drift_notice = _twin(SyncSession.drift_notice)

    async def workspace(self, mounts: Mounts | None = None, **how: Any) -> "Workspace":
        return Workspace(await _in_thread(partial(self.sync.workspace, mounts, **how)))

    async def child(self, name: str) -> "Session":
        return Session(await _in_thread(partial(self.sync.child, name)))

    @property
    def done(self) -> "_Question[bool]":
        return _Question("done", lambda: self.sync.done)

    @property
    def position(self) -> "_Question[int]":
        return _Question("position", lambda: self.sync.position)

    async def events(self, **which: Any) -> list[Event]:
        return await _in_thread(lambda: list(self.sync.events(**which)))

    async def begin(self, tool: str, arguments: Arguments = None, **how: Any) -> Attempt:
        """Waits without holding a thread. The attempt's own methods block while they write."""
        return await _begin(partial(self.sync.begin, tool, arguments, **how))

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
        attempt = await self.begin(tool, arguments, id=id, key=key, effect=effect)
        return await _run(attempt, self.sync._bound(fn, arguments), _is_async(fn))

    async def run_pending(self, functions: Functions) -> list[Result]:
        """Calls run in the model's order, except that neighbouring reads run together."""
        due = await _in_thread(partial(self.sync._runner.due, self.sync._with_built_ins(functions)))

        async def run(begin: Begin, tool: Callable[[], Any]) -> Result:
            return await _run(await _begin(begin), tool, _is_async(tool))

        ended: list[Result | BaseException] = []
        while due:
            together = next((n for n, (_, _, effect) in enumerate(due) if effect != "read"), len(due)) or 1
            batch, due = due[:together], due[together:]
            ended += await asyncio.gather(
                *(run(begin, tool) for begin, tool, _ in batch), return_exceptions=True
            )
            if any(isinstance(end, BaseException) and not isinstance(end, Suspend) for end in ended):
                break
        errors = [end for end in ended if isinstance(end, BaseException)]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, Suspend))
        return [end for end in ended if isinstance(end, Result)]


class Workspace:
    """`counterfoil.Workspace` with every operation awaited. `sync` is that workspace."""

    def __init__(self, sync: SyncWorkspace) -> None:
        self.sync = sync
        self.tools, self.functions, self.caveats = sync.tools, sync.functions, sync.caveats

    read = _twin(SyncWorkspace.read)
    list = _twin(SyncWorkspace.list)
    write = _twin(SyncWorkspace.write)
    append = _twin(SyncWorkspace.append)
    edit = _twin(SyncWorkspace.edit)
    move = _twin(SyncWorkspace.move)
    delete = _twin(SyncWorkspace.delete)
    verify = _twin(SyncWorkspace.verify)
    undo = _twin(SyncWorkspace.undo)
    call = _twin(SyncWorkspace.call)


class Artifacts:
    def __init__(self, sync: shelf.Artifacts) -> None:
        self.sync = sync

    put = _twin(shelf.Artifacts.put)
    info = _twin(shelf.Artifacts.info)
    read = _twin(shelf.Artifacts.read)
    stub = _twin(shelf.Artifacts.stub)
    recall = _twin(shelf.Artifacts.recall)
    delete = _twin(shelf.Artifacts.delete)


class Conversations:
    def __init__(self, sync: conversations.Conversations) -> None:
        self.sync = sync

    write = _twin(conversations.Conversations.write)
    read = _twin(conversations.Conversations.read)
    get = _twin(conversations.Conversations.get)
    list = _twin(conversations.Conversations.list)
    keys = _twin(conversations.Conversations.keys)
    delete = _twin(conversations.Conversations.delete)
    purge = _twin(conversations.Conversations.purge)
    configure = _twin(conversations.Conversations.configure)


class Tokens:
    def __init__(self, sync: tokens.Tokens) -> None:
        self.sync = sync

    create = _twin(tokens.Tokens.create)
    list = _twin(tokens.Tokens.list)
    revoke = _twin(tokens.Tokens.revoke)


class Audit:
    def __init__(self, sync: audit.Audit) -> None:
        self.sync = sync

    entries = _twin(audit.Audit.entries)
    refused = _twin(audit.Audit.refused)


class Store:
    """`counterfoil.Store` with every method awaited. `sync` is that store."""

    def __init__(self, sync: SyncStore) -> None:
        self.sync = sync
        self.location, self.tenant, self.limits = sync.location, sync.tenant, sync.limits
        self.artifacts, self.conversations = Artifacts(sync.artifacts), Conversations(sync.conversations)
        self.caller, self.tokens, self.audit = sync.caller, Tokens(sync.tokens), Audit(sync.audit)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    close = _twin(SyncStore.close)
    tools = _twin(SyncStore.tools)
    file_tools = _twin(SyncStore.file_tools)
    sessions = _twin(SyncStore.sessions)
    calls = _twin(SyncStore.calls)
    handles = _twin(SyncStore.handles)
    resolve = _twin(SyncStore.resolve)
    scrub = _twin(SyncStore.scrub)
    check = _twin(SyncStore.check)
    import_ = _twin(SyncStore.import_)
    copy = _twin(SyncStore.copy)
    gc = _twin(SyncStore.gc)
    delete = _twin(SyncStore.delete)
    require = _twin(SyncStore.require)

    async def restore(self, file: Any, **how: Any) -> Session:
        return Session(await _in_thread(partial(self.sync.restore, file, **how)))

    async def authenticate(self, token: str | None) -> "Store":
        return Store(await _in_thread(partial(self.sync.authenticate, token)))

    def as_agent(self) -> "Store":
        return Store(self.sync.as_agent())

    async def session(
        self, name: str, *, format: str | None = None, policy: Policy | None = None, **how: Any
    ) -> Session:
        return Session(
            await _in_thread(partial(self.sync.session, name, format=format, policy=policy, **how))
        )


class _Opening(Awaitable[Store]):
    def __init__(self, connect: Callable[[], SyncStore]) -> None:
        self._connect = connect

    def __await__(self) -> Generator[Any, None, Store]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Store:
        self._store = Store(await _in_thread(self._connect, SyncStore.close))
        return self._store

    async def __aexit__(self, *_: object) -> None:
        await self._store.close()


def open(location: str | os.PathLike[str] | None = None, **options: Any) -> _Opening:
    """`counterfoil.open`, to be awaited or used with `async with`."""
    return _Opening(partial(open_sync, location, **options))
