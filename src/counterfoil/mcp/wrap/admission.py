"""A call may start only once the gateway knows what its tool does."""

import threading
from collections import deque
from collections.abc import Callable

from counterfoil import CounterfoilError
from counterfoil.mcp.protocol import jsonrpc
from counterfoil.mcp.protocol.exchange import Exchange, in_background
from counterfoil.mcp.protocol.reader import may_block
from counterfoil.mcp.protocol.results import meta_of
from counterfoil.mcp.protocol.versions import request_context
from counterfoil.mcp.wrap.tool_list import ToolList


class Admission:
    """Calls `start` in the order of arrival. Once the tools are listed, it does so at once."""

    def __init__(self, tools: ToolList, start: Callable[[Exchange, str], None]) -> None:
        self._tools, self._start = tools, start
        self._line: deque[tuple[Exchange, str]] = deque()
        self._lock = threading.Lock()

    def admit(self, exchange: Exchange) -> None:
        tool = exchange.request.params.get("name")
        if not isinstance(tool, str):
            problem = CounterfoilError("bad_message", "tools/call needs the `name` of a tool. Nothing ran.")
            exchange.reject(jsonrpc.INVALID_PARAMS, problem)
            return
        with self._lock:
            if self._line or not self._tools.knows(tool):
                self._line.append((exchange, tool))
                if len(self._line) == 1:
                    in_background(self._serve_line)
                return
        may_block(exchange.conclude, self._start, tool)

    def _serve_line(self) -> None:
        while True:
            exchange, tool = self._line[0]
            if not self._tools.knows(tool):
                self._tools.fetch(tool, request_context(meta_of(exchange.request.params)))
            exchange.conclude(self._start, tool)
            with self._lock:
                self._line.popleft()
                if not self._line:
                    return
