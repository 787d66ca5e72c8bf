"""One file that holds a session, and its return. docs/snapshots.md specifies the format."""
