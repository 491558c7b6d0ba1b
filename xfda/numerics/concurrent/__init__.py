"""The concurrent model, on arrays.

There is a tiny regression for every cell and grid point, so arrays here put their term axes
first, (terms, cells, points), and each step is a few whole-array operations.
"""
