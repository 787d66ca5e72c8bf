"""The file tools as a server of the official SDK."""

from importlib.metadata import version
from typing import Any

from anyio import to_thread
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from counterfoil import Store
from counterfoil.mcp.serve.tools import FileSettings, FileTools


def build(settings: FileSettings, store: Store) -> Server[Any]:
    tools = FileTools(store, settings)

    async def list_tools(context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[*map(types.Tool.model_validate, tools.definitions(_name(context)))]
        )

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        client = context.request.headers.get("mcp-session-id") if context.request else None
        # A cancellation waits for the thread, so an edit that has begun ends whole and has its receipt.
        result = await to_thread.run_sync(
            tools.call, params.name, params.arguments or {}, dict(params.meta or {}), client, _name(context)
        )
        return types.CallToolResult.model_validate(result)

    return Server(
        "counterfoil",
        version=version("counterfoil"),
        instructions=tools.instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _name(context: ServerRequestContext[Any]) -> str | None:
    greeting = context.session.client_params
    return greeting.client_info.name if greeting else None
