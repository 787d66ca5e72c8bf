"""Awaiting the store and the tools, so that a cancellation loses no outcome. The adapters do it here too."""

import asyncio
import contextvars
import inspect
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

from counterfoil.calls.attempt import Attempt, delivery_of, record_raised
from counterfoil.calls.begin import AwaitedAsk, pauses
from counterfoil.calls.request import Result
from counterfoil.calls.settle import calling_loop
from counterfoil.context.run_calls import Begin
from counterfoil.db.waiting import in_turn as in_turn  # for the adapters, which may not import db/
from counterfoil.db.waiting import queued
from counterfoil.errors import Suspend
from counterfoil.ledger.events import Effect
from counterfoil.system.interrupts import contextmanager
from counterfoil.system.processes import around_fork

T = TypeVar("T")


@cache
def _pool() -> ThreadPoolExecutor:
    """Not the loop's own: tools may fill that, and then no outcome could be recorded."""
    return ThreadPoolExecutor(32, "counterfoil")


around_fork(in_child=_pool.cache_clear)


def _start(work: Callable[..., T], *arguments: Any) -> Future[T]:
    context, joined_at = contextvars.copy_context(), time.monotonic()
    context.run(calling_loop.set, asyncio.get_running_loop())

    def leave_the_queue() -> T:
        queued.set((joined_at, time.monotonic()))
        return work(*arguments)

    return _pool().submit(context.run, leave_the_queue)


async def in_thread(work: Callable[..., T], *arguments: Any, undo: Callable[[T], object] | None = None) -> T:
    """A cancellation waits for `work`, so that the caller never goes on beside a write of its own."""
    started = _start(work, *arguments)
    future = asyncio.wrap_future(started)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await _outlast(future)
        if future.exception() is None and undo:
            await in_thread(undo, future.result())
        raise
    except BaseException:  # the loop itself may be stopping, so nothing more can be awaited
        if undo:
            started.add_done_callback(lambda done: done.exception() or undo(done.result()))
        raise


async def _outlast(future: asyncio.Future[Any]) -> None:
    while not future.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([future])


async def deliver(attempt: Attempt) -> None:
    """The mark says that the caller has the result, so a cancellation must come wholly before it or after."""
    if (delivery := delivery_of(attempt)) is None:
        return
    task, decided = asyncio.current_task(), threading.Lock()
    assert task
    is_first, cancellations = partial(decided.acquire, blocking=False), task.cancelling()
    future = asyncio.wrap_future(_start(delivery, is_first))
    try:
        await asyncio.shield(future)
    except asyncio.CancelledError as cancellation:
        if is_first():  # no mark will be written, and a retry is given the result
            raise
        await _outlast(future)
        asyncio.get_running_loop().call_soon(_cancel_again, task, cancellations, cancellation.args)


def _cancel_again(task: asyncio.Task[Any], cancellations: int, message: tuple[Any, ...]) -> None:
    if task.cancelling() > cancellations:  # or else it was a timeout, whose block has ended
        task.uncancel()
        task.cancel(*message[:1])


class ToolThread:
    """A synchronous tool goes on when its call is cancelled or timed out. Its thread then owns the call."""

    ended: Future[Any] | None = None  # None until the tool has started there

    def start(self) -> Future[Any]:
        self.ended = Future()
        self.ended.set_running_or_notify_cancel()  # so that whoever waits for it cannot cancel it
        return self.ended

    def run(self, tool: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """For a thread that a framework has started."""
        return _report(self.start(), partial(tool, *args, **kwargs))

    async def spawn(self, tool: Callable[[], Any]) -> Any:
        """Run it in a new thread."""
        ended = self.start()

        def work() -> None:
            with suppress(BaseException):
                _report(ended, partial(_to_its_end, tool))

        threading.Thread(target=contextvars.copy_context().run, args=(work,), name="counterfoil-tool").start()
        return await asyncio.wrap_future(ended)

    @contextmanager
    def holding(
        self, attempt: Attempt, returned: Callable[[Any], object], raised: Callable[[Exception], object]
    ) -> Iterator[None]:
        """Release the attempt after the block or, if the tool outlasts that, after its late outcome.

        `returned` or `raised` records that outcome. Until then, a retry waits.
        """

        def record_late(ended: Future[Any]) -> None:
            with attempt:
                if isinstance(error := ended.exception(), Exception):
                    raised(error)
                elif error is None and not _is_unfinished(ended.result()):
                    returned(ended.result())

        def on_end(ended: Future[Any]) -> None:
            if threading.current_thread() is of_the_loop:  # the tool has ended already
                _pool().submit(record_late, ended)
            else:
                record_late(ended)

        of_the_loop = threading.current_thread()
        try:
            yield
        finally:
            if self.ended and attempt.result and attempt.result.status == "unknown":
                self.ended.add_done_callback(on_end)
            else:
                attempt.release()


def _report(ended: Future[Any], tool: Callable[[], Any]) -> Any:
    try:
        value = tool()
    except BaseException as error:
        ended.set_exception(error)
        raise
    ended.set_result(value)
    return value


def _to_its_end(tool: Callable[[], Any]) -> Any:
    try:
        value = tool()
        return list(value) if inspect.isgenerator(value) else value
    except StopIteration as error:  # which no future of asyncio's can hold
        raise RuntimeError(repr(error)) from None


def _is_unfinished(value: Any) -> bool:
    return inspect.isawaitable(value) or inspect.isasyncgen(value)


async def await_tool(
    attempt: Attempt,
    tool: Callable[[], Awaitable[Any]],
    returned: Callable[[Any], T],
    raised: Callable[[Exception], T],
) -> T:
    """`returned` or `raised` records how the tool ended, and runs to its end whatever is cancelled."""
    try:
        value = await tool()
    except asyncio.CancelledError:
        if attempt.result is None:
            await in_thread(attempt.interrupt, "it was cancelled")
        raise
    except Exception as error:
        return await in_thread(raised, error)
    return await in_thread(returned, value)


async def begun(begin: Begin, *, wait: bool = True) -> Attempt | None:
    """It waits without holding a thread, and for one ask throughout: a newer message may reuse the id."""
    look, waiting = partial(begin, wait=False, place=AwaitedAsk()), pauses()
    while (attempt := await in_thread(look, undo=_put_back)) is None and wait:
        await asyncio.sleep(next(waiting))
    return attempt


def _put_back(attempt: Attempt | None) -> None:
    if attempt:
        with attempt:
            attempt.withdraw()


async def run(begin: Begin, tool: Callable[[], Any], is_async: bool) -> Result:
    attempt = await begun(begin)
    assert attempt
    thread, raised = ToolThread(), partial(record_raised, attempt, ambient=sys.exception())

    async def whole_value() -> Any:
        try:
            with attempt.current():
                value = tool() if is_async else await thread.spawn(tool)
                if inspect.isawaitable(value):
                    value = await value
                return [item async for item in value] if inspect.isasyncgen(value) else value
        except BaseException as error:
            # What stopped the tool itself is named as a synchronous call names it.
            if not isinstance(error, Exception) and (thread.ended is None or thread.ended.done()):
                if isinstance(error, asyncio.CancelledError):
                    await in_thread(raised, error)
                else:
                    raised(error)
            raise

    with thread.holding(attempt, attempt.complete, raised):
        if attempt.result is None:
            await await_tool(attempt, whole_value, attempt.complete, raised)
        await deliver(attempt)
    assert attempt.result
    return attempt.result


def is_coroutine_function(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


async def run_all(due: list[tuple[Begin, Callable[[], Any], Effect]]) -> list[Result]:
    """In order, except that neighbouring reads run together."""
    ended: list[Result | BaseException] = []
    while due:
        together = next((n for n, (_, _, effect) in enumerate(due) if effect != "read"), len(due)) or 1
        batch, due = due[:together], due[together:]
        runs = (run(begin, tool, is_coroutine_function(tool)) for begin, tool, _ in batch)
        ended += await asyncio.gather(*runs, return_exceptions=True)
        if any(isinstance(end, BaseException) and not isinstance(end, Suspend) for end in ended):
            break
    if errors := [end for end in ended if isinstance(end, BaseException)]:
        raise min(errors, key=lambda error: isinstance(error, Suspend))
    return [end for end in ended if isinstance(end, Result)]
