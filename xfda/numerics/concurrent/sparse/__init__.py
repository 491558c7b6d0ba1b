"""A smooth concurrent fit to curves that are each seen at a few points.

No single point can be fitted, so all visits go into one penalised spline regression. A subject is
the unit of its errors and of its tuning.
"""
