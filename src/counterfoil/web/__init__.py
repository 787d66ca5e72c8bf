"""The inspector and the HTTP API."""
