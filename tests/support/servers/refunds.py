"""A server on the official SDK whose tools post to a URL with a real HTTP client."""

import urllib.request

import httpx
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("refunds", log_level="CRITICAL")


@server.tool()
async def refund(url: str, client: str) -> str:
    """Reports its client's error in that error's own words, unless the client is `uncaught`."""
    seconds = 1.1 if client == "uncaught" else 0.2
    try:
        if client == "urllib":
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"", seconds)
        else:
            async with httpx.AsyncClient(trust_env=False, verify=False, timeout=seconds) as http:
                await http.post(url)
    except Exception as error:
        if client == "uncaught":
            raise
        raise ToolError(str(error)) from error
    return "Refunded."


server.run()
