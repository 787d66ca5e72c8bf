"""The pages that are about the whole store. Those of one session are in `pages/`."""
