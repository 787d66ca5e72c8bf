"""The process that answers a user's hooks, the client that reaches it, and the files that they share."""
