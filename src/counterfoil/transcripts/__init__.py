"""Transcripts in files: importing, exporting and pricing them."""
