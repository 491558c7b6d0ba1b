"""Functional data analysis for xarray. Importing xfda adds the `.fda` accessors."""

from xfda import accessor, datasets, kernels
from xfda.curves.folding import fold
from xfda.curves.ragged import from_ragged
from xfda.curves.regridding import regrid
from xfda.models.additive.fitting import plafm, plfm
from xfda.models.concurrent.fitting import concurrent_ridge
from xfda.models.gram import gram
from xfda.models.methods import (
    confint,
    effect,
    extrapolation,
    predict,
    predict_interval,
    residuals,
    slope,
    summary,
)
from xfda.models.validation import cross_validate
from xfda.options import set_options

__version__ = "0.1.0"

__all__ = [
    "accessor",
    "concurrent_ridge",
    "confint",
    "cross_validate",
    "datasets",
    "effect",
    "extrapolation",
    "fold",
    "from_ragged",
    "gram",
    "kernels",
    "plafm",
    "plfm",
    "predict",
    "predict_interval",
    "regrid",
    "residuals",
    "set_options",
    "slope",
    "summary",
]
