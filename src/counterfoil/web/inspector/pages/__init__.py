"""The pages of one session, artifact or record. Each is a function from a `Visit` to a response."""
