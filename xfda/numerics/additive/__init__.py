"""The partially linear additive functional model, on arrays."""
