"""A scripted model's memory, a picture and an MCP server, for the tests of each framework's own features."""

import base64

from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations
from pydantic import BaseModel

from tests.support import providers
from tests.support.chat import results_in
from tests.support.frameworks import steps

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PNG_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
LARGE = "line of a long report\n" * 5_000


class Receipt(BaseModel):
    total: int


class Stop(Exception):
    """Ends a run at a request to the model, where nothing is left to tell it from a kill."""


def stop(_):
    raise Stop


class Script:
    """An `ask` for a scripted model, which follows a plan and keeps its requests."""

    def __init__(self, *plan):
        self._script, self.requests = steps(*plan), []

    def __call__(self, request, tools):
        providers.check_chat(request)
        self.requests.append(request)
        return self._script(request)

    @property
    def results(self):
        return results_in(self.requests[-1])


def mcp_server(shop):
    server = MCPServer("shop")
    server.tool()(shop.tools[0])

    @server.tool(annotations=ToolAnnotations(readOnlyHint=True), structured_output=False)
    def report() -> str:
        return LARGE

    return server


def assert_mcp_tools_were_guarded(script, store, shop):
    paid, report = script.results
    assert ("paid 5" in paid, "cf_" in report, len(report) <= 4_000) == (True, True, True)
    assert sorted((call.tool, call.effect) for call in store.calls()) == [
        ("pay", "write"),
        ("report", "read"),
    ]
    assert shop.effects == ["paid 5"]
