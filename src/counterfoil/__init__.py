"""The durable record of an AI agent's tool calls."""
