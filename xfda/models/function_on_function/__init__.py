"""Regression of a curve on curves: in full, over a window of lags, or by convolution."""
