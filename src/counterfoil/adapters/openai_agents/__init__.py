"""Counterfoil for the OpenAI Agents SDK."""

from counterfoil.adapters._extras import needing

with needing("openai-agents"):
    from counterfoil.adapters.openai_agents._runner import Counterfoil
    from counterfoil.adapters.openai_agents._tools import declare

__all__ = ["Counterfoil", "declare"]
