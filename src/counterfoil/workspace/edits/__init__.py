"""Changing files all or nothing, with a receipt, and undoing that."""
