"""Keeping a view within its budget: stubs for old results, and summaries."""
