"""Receipts for what a command changed: two looks at a directory, and the undo of what differs."""
