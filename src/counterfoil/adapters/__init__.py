"""Counterfoil inside agent frameworks."""
