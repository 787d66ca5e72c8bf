"""Who may do what: callers, the audit log and private conversations."""
