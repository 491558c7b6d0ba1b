"""Functional principal component analysis."""

from xfda.curves.fpca.fitted import inverse_transform, summary_of, transform
from xfda.curves.fpca.fitting import fpca

__all__ = ["fpca", "inverse_transform", "summary_of", "transform"]
