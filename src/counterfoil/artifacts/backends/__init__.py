"""Places for the bytes of artifacts, outside the database."""
