"""`wrap`: a gateway that records another server's tool calls."""
