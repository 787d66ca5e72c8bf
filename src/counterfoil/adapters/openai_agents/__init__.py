"""Counterfoil for the OpenAI Agents SDK."""

from counterfoil.errors import needing

with needing("openai-agents", "This adapter"):
    from counterfoil.adapters.openai_agents._runner import Counterfoil
    from counterfoil.adapters.openai_agents._tools import declare

__all__ = ["Counterfoil", "declare"]
