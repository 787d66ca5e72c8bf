"""Counterfoil for Pydantic AI."""

from counterfoil.adapters._extras import require

require("pydantic-ai", "pydantic_ai")

from counterfoil.adapters.pydantic_ai._capability import Counterfoil  # noqa: E402

__all__ = ["Counterfoil"]
