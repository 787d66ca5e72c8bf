"""Counterfoil for LangChain's `create_agent` and for LangGraph graphs with a `ToolNode`."""

from counterfoil.errors import needing

with needing("langgraph", "This adapter"):
    from counterfoil.adapters.langgraph._middleware import Counterfoil

__all__ = ["Counterfoil"]
