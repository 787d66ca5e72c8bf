"""Stored bodies, the stubs that stand in for them, and recall."""
