"""Arrays in, arrays out: work on the last axes, batch over the rest.

SciPy's modules other than linalg are reached as `scipy.special.x`, and so load on first use.
"""
