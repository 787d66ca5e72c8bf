"""The shared database: PostgreSQL, reached directly or through a pooler in transaction mode."""
