"""The thread of a synchronous tool, which goes on when the framework cancels the call or times it out."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class ToolThread:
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
