"""Counterfoil for LangChain's `create_agent` and for LangGraph graphs with a `ToolNode`."""

from counterfoil.adapters._extras import needing

with needing("langgraph"):
    from counterfoil.adapters.langgraph._middleware import Counterfoil

__all__ = ["Counterfoil"]
