"""A server's report of a failure is judged as `wrap` would judge it."""

import asyncio

import pytest
from agents.mcp import MCPServer as SdkServer
from fastmcp import Client
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic_ai.mcp import MCPToolset

from counterfoil.adapters.openai_agents import Counterfoil
from tests.adapters.test_langgraph import GO, build  # noqa: F401
from tests.adapters.test_openai_agents import agent_of
from tests.adapters.test_pydantic_ai import run  # noqa: F401
from tests.support.frameworks.doubles import Script


class InProcess(SdkServer):
    """The SDK has no transport that would spare starting a process."""

    name = "bank"
    connect = cleanup = list_prompts = get_prompt = None

    def __init__(self, client):
        super().__init__()
        self._client = client

    async def list_tools(self, *_):
        return await self._client.list_tools()

    async def call_tool(self, tool_name, arguments, meta=None):
        return await self._client.call_tool_mcp(tool_name, arguments)


@pytest.mark.filterwarnings("ignore:`langchain.mcp` is in beta")
@pytest.mark.parametrize("adapter", ["openai-agents", "langgraph", "pydantic-ai"])
@pytest.mark.parametrize(("words", "status"), [("HTTP 524", "unknown"), ("No such card.", "failed")])
def test_a_loss_that_an_mcp_server_reports_is_unknown(build, run, store, adapter, words, status):  # noqa: F811
    from langchain.mcp import MCPAdapter

    server, script = MCPServer("bank", log_level="CRITICAL"), Script([("refund", {})], "Done.")

    @server.tool()
    def refund() -> str:
        raise ToolError(words)

    async def through_langgraph():
        async with MCPAdapter(server) as tools:
            await build(script, await tools.list_tools()).ainvoke(GO)

    async def through_the_agents_sdk():
        async with Client(server) as client:
            agent = agent_of(script, mcp_servers=[InProcess(client)])
            await Counterfoil(store.session("run")).run(agent, "Go.")

    if adapter == "openai-agents":
        asyncio.run(through_the_agents_sdk())
    elif adapter == "langgraph":
        asyncio.run(through_langgraph())
    else:
        run(script, toolsets=[MCPToolset(Client(server))])
    assert [call.status for call in store.calls()] == [status]
    assert words in script.results[0]
