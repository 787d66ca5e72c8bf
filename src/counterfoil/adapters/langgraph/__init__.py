"""Counterfoil for LangChain's `create_agent` and for LangGraph graphs with a `ToolNode`."""

from counterfoil.adapters._extras import require

require("langgraph", "langchain", "langgraph")

from counterfoil.adapters.langgraph._middleware import Counterfoil  # noqa: E402

__all__ = ["Counterfoil"]
