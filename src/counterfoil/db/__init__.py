"""The database: one small transaction interface, and a dialect behind it."""
