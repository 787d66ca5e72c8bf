"""MCP's stdio transport, and the server's process."""
