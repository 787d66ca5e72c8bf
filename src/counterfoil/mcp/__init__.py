"""The MCP gateway and server."""
