"""Begin, run, finish: the one part of a call that exists twice."""

import asyncio
import contextvars
import inspect
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from counterfoil.aio._forwarding import in_thread
from counterfoil.context.runner import Begin
from counterfoil.errors import Suspend
from counterfoil.ledger.attempts import Attempt
from counterfoil.ledger.calls import Place, pauses
from counterfoil.ledger.events import Effect
from counterfoil.ledger.requests import Result


async def begun(begin: Begin, *, wait: bool = True) -> Attempt | None:
    """It waits without holding a thread, and for one ask throughout: a newer message may reuse the id."""
    look, waiting = partial(begin, wait=False, place=Place()), pauses()
    while (attempt := await in_thread(look, _put_back)) is None and wait:
        await asyncio.sleep(next(waiting))
    return attempt


def _put_back(attempt: Attempt | None) -> None:
    if attempt:
        with attempt:
            attempt.withdraw()


async def run(begin: Begin, tool: Callable[[], Any], is_async: bool) -> Result:
    attempt = await begun(begin)
    assert attempt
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
            await in_thread(partial(attempt._raised, error, ambient), lambda _: attempt.release())
        else:
            await in_thread(partial(attempt.complete, value), lambda _: attempt.release())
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
