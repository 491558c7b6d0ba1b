"""Terms, which a regression accepts wherever it does a covariate.

To add a kind of term, subclass `Declaration` and `ScalarTerm`; the architecture page shows how.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from numbers import Integral

import numpy as np
import pandas as pd

from xfda.inputs.declarations import Context, Declaration
from xfda.inputs.groups import Grouping
from xfda.inputs.times import Duration, as_length
from xfda.inputs.variables import Variable
from xfda.numerics.bases.curves import MAX_FEATURES
from xfda.numerics.engine.priors import TensorPrior
from xfda.numerics.records import private
from xfda.numerics.saved import saved
from xfda.numerics.terms.protocol import ScalarTerm, Term
from xfda.numerics.terms.smooth import NaturalSpline, TunedSmooth

__all__ = [
    "Context",
    "Declaration",
    "Fixed",
    "Random",
    "ScalarTerm",
    "Smooth",
    "TensorPrior",
    "private",
    "saved",
]


@saved("smooth")
@dataclass(frozen=True, eq=False)
class Smooth(Declaration):
    """A smooth function of a number or a date, or of a list of two. Read it with `effect`.

    Its smoothness is tuned by REML. In a model whose response is a curve, it is a surface over
    that curve's grid.

    Parameters
    ----------
    x
        A DataArray or a name, or a list of two.
    df
        Make it a natural spline with this many degrees of freedom (along each variable), which
        is not penalised. Its knots lie at even quantiles.
    period
        The length of a cycle, over which the function repeats; for two variables, one for each.
        For dates, a duration or a number of days.
    by
        A category gives the function a shrunken departure for each level (with `df`, a spline of
        its own). A number multiplies a second function.
    n_basis
        The number of basis functions that tuning may use. By default 3√n, within a limit for each
        model.

    Examples
    --------
    >>> import xfda
    >>> meat = xfda.datasets.load_tecator()
    >>> fit = meat.fda.plfm("fat", "absorbance", covariates=Smooth("protein"))
    >>> dict(fit.fda.effect("protein").sizes)
    {'value': 101}
    """

    _: KW_ONLY
    df: int | None = None
    period: Duration | Sequence[Duration | None] | None = None
    n_basis: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.inputs)
        if count not in (1, 2):
            raise ValueError(f"Smooth takes one variable or a list of two; got {count}.")
        for name, least, power in (("df", 1, count), ("n_basis", 3**count, 1)):
            size, most = getattr(self, name), int(MAX_FEATURES ** (1 / power))
            if size is not None and not (isinstance(size, Integral) and least <= int(size) <= most):
                raise ValueError(
                    f"{name} must be a whole number from {least} to {most}; got {size!r}."
                )
        if self.df is not None and self.n_basis is not None:
            raise ValueError("df= fixes the size of a spline, so n_basis= has no use. Give one.")
        periods = self.period if isinstance(self.period, list | tuple) else [self.period]
        if self.period is not None and len(periods) != count:
            raise ValueError("Give period= a value for each variable, None where it has none.")
        # A duration is saved as text.
        texts = [
            str(pd.Timedelta(p)) if isinstance(p, timedelta | np.timedelta64) else p
            for p in periods
        ]
        object.__setattr__(self, "period", None if self.period is None else tuple(texts))

    def term(self, variables: Sequence[Variable], context: Context) -> Term:
        names, periods = tuple(variable.name for variable in variables), []
        given = self.period if isinstance(self.period, tuple) else (None, None)
        for variable, period in zip(variables, given, strict=False):
            if variable.levels is not None:
                raise ValueError(
                    f"Smooth needs numbers or dates, but {variable.name!r} is categorical. Pass it "
                    "as a plain covariate, or as by=."
                )
            if period is not None:
                period = as_length(period, variable.clock, "period", repr(variable.name))
                if not 0 < period < math.inf:
                    raise ValueError(f"period must be a positive length; got {period!r}.")
            periods.append(period)
        if self.df is not None:
            return NaturalSpline(
                name=context.name, inputs=names, periods=tuple(periods), df=self.df
            )
        # This resolves a year in daily data of up to 20 years, and costs little in a small sample.
        size = min(3 * math.sqrt(context.n_samples) * len(names), context.most_features)
        return TunedSmooth.of(context.name, names, tuple(periods), self.n_basis or round(size))


@saved("fixed")
@dataclass(frozen=True, eq=False)
class Fixed(Grouping):
    """An effect without a penalty for each level of a group. Read them with `effect`.

    They are absorbed and never built as columns, so there may be any number.

    Parameters
    ----------
    group
        Labels of any dtype: a DataArray, or the name of a variable or a dim. For a list, each
        combination is a level.
    slope
        Numbers or dates on which each level also gets a slope, as for a trend in each state.

    Examples
    --------
    >>> import xfda
    >>> trials = xfda.datasets.load_soybean_trials()
    >>> effects = [Fixed("site"), Fixed("year")]
    >>> season = trials.tmax.notnull()
    >>> fit = trials.fda.plfm("seed_yield", "tmax", covariates=effects, grid_weights=season)
    >>> fit.fda.effect("year").effect.shape
    (31,)
    """

    RANDOM = False


@saved("random")
@dataclass(frozen=True, eq=False)
class Random(Grouping):
    """An effect with a normal prior for each level of a group, in `plafm` and `plfm`.

    The prior's covariance is estimated by REML, and reported as `random_sd` and `random_cov`.

    Parameters
    ----------
    group
        As in `Fixed`. For levels that are nested but share their labels, such as the plots 1 to 5
        of each farm, give both variables as a list.
    slope
        Numbers or dates on which each level also gets a slope, correlated with its intercept.

    Examples
    --------
    >>> import xfda
    >>> trials = xfda.datasets.load_soybean_trials()
    >>> season = trials.tmax.notnull()
    >>> fit = trials.fda.plfm("seed_yield", "tmax", covariates=Random("site"), grid_weights=season)
    >>> fit.random_term.values.tolist()
    ['site']
    """

    RANDOM = True
