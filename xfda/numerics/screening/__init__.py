"""Gaps and wild values: which samples a fit can use, and in what state."""
