"""Whoever calls `wrap` or `serve`: a program, or a host, whose log and settings tell more."""
