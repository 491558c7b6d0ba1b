"""Errors, bands and tests. Every regression uses these, and supplies only its scores."""
