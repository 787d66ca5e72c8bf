"""A file's text: decoding it, matching in it and diffing it."""
