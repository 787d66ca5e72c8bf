"""MCP's Streamable HTTP transport: towards clients for `--http`, and towards a server for `wrap --url`."""

from typing import Protocol

from starlette.types import Receive, Scope, Send

from counterfoil import Store

SESSION_HEADER, VERSION_HEADER = "mcp-session-id", "mcp-protocol-version"
TASK_METHODS = ("tasks/get", "tasks/update", "tasks/cancel")  # whose Mcp-Name header is the task's id
JSON, EVENTS = "application/json", "text/event-stream"


class Endpoint(Protocol):
    """The ASGI app at /mcp. The guard in front of it has found out who calls."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...

    async def close(self) -> None:
        """Let open calls finish, for a while, and then end every stream and server."""


def callers_store(scope: Scope) -> Store:
    store: Store = scope["counterfoil.store"]
    return store
