"""Functions on a grid and of a value, from which terms build their features."""
