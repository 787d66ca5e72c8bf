"""What stands where a scrub has removed a secret."""

# JSON never escapes any of its characters, so it is the same at every depth of nesting.
SCRUB_MARK = "[counterfoil:scrubbed]"
