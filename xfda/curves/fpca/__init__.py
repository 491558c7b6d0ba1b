"""Functional principal component analysis."""

from xfda.curves.fpca.fitted import curve_limits, inverse_transform, summary_of, transform
from xfda.curves.fpca.fitting import fpca

__all__ = ["curve_limits", "fpca", "inverse_transform", "summary_of", "transform"]
