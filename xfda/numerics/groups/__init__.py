"""Effects for the levels of groups, which are eliminated from a fit and never built as columns.

With D the sparse matrix of the levels' indicators, one pass sums D′WD and D′WR for all columns R.
Those give each column's own regression Γ on the levels, and a model is then fitted to R − DΓ.
"""
