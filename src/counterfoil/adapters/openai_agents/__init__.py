"""Counterfoil for the OpenAI Agents SDK."""

from counterfoil.adapters._extras import require

require("openai-agents", "agents")

from counterfoil.adapters.openai_agents._runner import Counterfoil  # noqa: E402
from counterfoil.adapters.openai_agents._tools import declare  # noqa: E402

__all__ = ["Counterfoil", "declare"]
