"""No effect is repeated blindly: when a call may start, and how its end is recorded."""
