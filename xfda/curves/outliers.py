"""`outliers`: the curves that lie too high or too low, or have another shape."""

from collections.abc import Hashable
from functools import partial
from numbers import Real

import numpy as np
import xarray as xr

from xfda.chunked import Field, Output, Table, map_samples
from xfda.curves.collection import Collection
from xfda.inputs.arguments import gap_limit
from xfda.inputs.dims import Dims
from xfda.inputs.times import Duration
from xfda.numerics.curves.outliers import (
    MIN_CURVES,
    Measures,
    judge,
    measure_departures,
    point_medians,
)
from xfda.numerics.screening.samples import GapRule
from xfda.results.labels import Entry

_FLAGS = {
    "outlier": Entry((), "outlying in magnitude or shape"),
    "magnitude_outlier": Entry((), "outlying in magnitude"),
    "shape_outlier": Entry((), "outlying in shape"),
}
_SCORES = {
    "magnitude_score": Entry((), "robust score of the curve's level", "1"),
    "shape_score": Entry((), "robust score of the curve's shape", "1"),
}
_THRESHOLD = {"threshold": Entry((), "score beyond which a curve is flagged", "1")}


def outliers(
    curves: xr.DataArray,
    dim: Hashable | None = None,
    *,
    sample_dims: Dims | None = None,
    threshold: float | None = None,
    period: Duration | None = None,
    max_missing: float = 0.1,
) -> xr.Dataset:
    """Flag the curves that are unusual in magnitude or in shape, and say which.

    With the grid on [0, 1], and r(t) a curve's departure from the pointwise median,

        level = ∫ r dt,   swing² = ∫ (r − level)² dt,   roughness² = mean of (r_k+1 − r_k)²

    Each of level, √swing and √roughness becomes a score: its distance from the median over the
    curves, in units of 1.4826 median absolute deviations. The first is the magnitude score, and
    the larger of the others the shape score. Those two are skewed, so the median of the deviations
    above the median is their unit where it is the larger.

    Parameters
    ----------
    curves
        At least five curves.
    dim, sample_dims
        The grid dim, and the dims whose curves are compared. Along any other dim, each position
        is judged on its own.
    threshold
        The score beyond which a curve is flagged. By default it follows the number of curves, so
        that most clean Gaussian samples have no flag at all: about 5 for 20 curves, 4 for 200.
    period
        The length of a cycle, for a grid that wraps around.
    max_missing
        A curve that lacks at most this share of the domain is filled. Any other has NaN scores
        and is not flagged.

    Returns
    -------
    xarray.Dataset
        For each curve, the flags ``outlier``, ``magnitude_outlier`` and ``shape_outlier``, with
        ``magnitude_score`` (negative for a low curve) and ``shape_score``; and the ``threshold``.
        The median curve is computed at the call, and the rest is lazy if the curves are.

    Examples
    --------
    >>> values = np.random.default_rng(0).normal(size=(50, 40))
    >>> values[3] += 2
    >>> values[7] += np.linspace(-4, 4, 40)
    >>> found = outliers(xr.DataArray(values, dims=("sample", "t")), "t")
    >>> np.flatnonzero(found.magnitude_outlier), np.flatnonzero(found.shape_outlier)
    (array([3]), array([7]))
    """
    if threshold is not None and not (isinstance(threshold, Real) and threshold > 0):
        raise ValueError(f"threshold must be a positive number, or None; got {threshold!r}.")
    max_missing = gap_limit(max_missing)
    collection = Collection.of(curves, dim, sample_dims, period, at_least=MIN_CURVES)
    table = collection.table
    outputs = {
        **dict.fromkeys(_FLAGS, Output(table.samples, bool)),
        **dict.fromkeys(_SCORES, Output(table.samples)),
        **dict.fromkeys(_THRESHOLD, Output()),
    }
    measures = _measures(collection, max_missing)
    found = map_samples(Table((measures,), table.cells, {}), partial(judge, threshold), outputs)
    return collection.with_cells(collection.for_samples(_FLAGS | _SCORES, found), _THRESHOLD, found)


def _measures(collection: Collection, max_missing: float) -> Field:
    """Each curve's measures, as a field whose blocks hold all the curves of a cell."""
    grid, table, dtype = collection.grid, collection.table, collection.item.array.dtype
    # A lazy median would keep every chunk in memory until it is known.
    points = collection.by_point()
    lazy = map_samples(points, point_medians, {"median": Output()})["median"]
    medians = xr.Variable(list(points.sizes), lazy).compute().values
    precision = float(np.finfo(dtype if dtype == np.float32 else float).eps)
    core: dict[Hashable, int] = {"xfda_measure": len(Measures._fields)}
    found = map_samples(
        table.with_fields(collection.state("median", medians[..., grid.order])),
        partial(measure_departures, GapRule(grid.domain, max_missing), precision),
        {"measures": Output(core)},
    )
    variable = xr.Variable((*table.sizes, *core), found["measures"])
    return Field("measures", variable, (*table.samples, *core))
