"""The short text that stands in for a large result."""
