"""One function for each page, from a `Visit` to a response. None but `unknown.settle` writes to a session."""
