"""The terms of a regression. `protocol` says what a term is; each other file has one kind."""
