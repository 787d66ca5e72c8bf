"""Counterfoil for Pydantic AI."""

from counterfoil.adapters._extras import needing

with needing("pydantic-ai"):
    from counterfoil.adapters.pydantic_ai._capability import Counterfoil

__all__ = ["Counterfoil"]
