"""A resumed agent knows what changed: files that differ from what it last saw."""
