"""Each session's append-only log of events, and the indexes that are derived from it."""
