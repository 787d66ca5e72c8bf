"""Stored bytes, in compressed chunks."""
