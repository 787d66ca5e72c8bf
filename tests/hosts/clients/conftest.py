from tests.mcp.wrap.conftest import connect, gateway  # noqa: F401
