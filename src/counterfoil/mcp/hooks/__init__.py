"""The MCP server that `setup` registers, and the resident process behind it."""
