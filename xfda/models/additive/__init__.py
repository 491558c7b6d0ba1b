"""The partially linear additive functional model, and its linear special case."""
