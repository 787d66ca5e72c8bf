"""JSON-RPC and MCP on the wire, whatever carries them."""
