"""Reading a stored result again: by page, by search and by query."""
