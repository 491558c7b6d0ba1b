"""The format of a fit, and labelled outputs."""
