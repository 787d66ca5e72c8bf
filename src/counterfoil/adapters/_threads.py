"""The threads that use the store, and those that run synchronous tools."""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

T = TypeVar("T")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(32, "counterfoil-adapter")


os.register_at_fork(after_in_child=_pool.cache_clear)


async def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    """Not in the loop's own pool: tools may fill that, and a kill would lose outcomes that queue there."""
    run = partial(contextvars.copy_context().run, work, *arguments)
    return await asyncio.get_running_loop().run_in_executor(_pool(), run)


class ToolThread:
    """A synchronous tool goes on when the framework cancels its call or times it out."""

    ended: Future[Any] | None = None  # None until the tool has started there

    def start(self) -> Future[Any]:
        self.ended = Future()
        return self.ended

    def run(self, tool: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call it in that thread."""
        ended = self.start()
        try:
            value = tool(*args, **kwargs)
        except BaseException as error:
            ended.set_exception(error)
            raise
        ended.set_result(value)
        return value
