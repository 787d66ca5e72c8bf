"""Files that an agent reads and changes."""
