"""Functional data analysis for xarray. Importing xfda adds the `.fda` accessors."""

from xfda import accessor, datasets, kernels, plots, terms
from xfda.curves.depth import depth
from xfda.curves.folding import fold
from xfda.curves.fpca import fpca, inverse_transform, transform
from xfda.curves.outliers import outliers
from xfda.curves.products import distance, inner, norm
from xfda.curves.ragged import from_ragged
from xfda.curves.registration import register
from xfda.curves.regridding import regrid
from xfda.curves.skfda_bridge import from_skfda, to_skfda
from xfda.curves.smoothing import smooth
from xfda.describing import summary
from xfda.inputs.conley import Conley
from xfda.intervals import predict_interval
from xfda.models.additive import plafm, plfm
from xfda.models.concurrent import concurrent_ridge
from xfda.models.function_on_function import function_on_function
from xfda.models.gram import gram
from xfda.models.methods import (
    confint,
    effect,
    extrapolation,
    predict,
    residuals,
    slope,
)
from xfda.models.questions import attributable, contrast, cumulative
from xfda.models.validation import cross_validate
from xfda.options import set_options

__version__ = "0.1.0"

__all__ = [
    "Conley",
    "accessor",
    "attributable",
    "concurrent_ridge",
    "confint",
    "contrast",
    "cross_validate",
    "cumulative",
    "datasets",
    "depth",
    "distance",
    "effect",
    "extrapolation",
    "fold",
    "fpca",
    "from_ragged",
    "from_skfda",
    "function_on_function",
    "gram",
    "inner",
    "inverse_transform",
    "kernels",
    "norm",
    "outliers",
    "plafm",
    "plfm",
    "plots",
    "predict",
    "predict_interval",
    "register",
    "regrid",
    "residuals",
    "set_options",
    "slope",
    "smooth",
    "summary",
    "terms",
    "to_skfda",
    "transform",
]
