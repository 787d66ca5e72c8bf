"""Counterfoil for Pydantic AI."""

from counterfoil.errors import needing

with needing("pydantic-ai", "This adapter"):
    from counterfoil.adapters.pydantic_ai._capability import Counterfoil

__all__ = ["Counterfoil"]
