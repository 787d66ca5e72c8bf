"""One file that holds a session, and its return. docs/format.md specifies the format."""
