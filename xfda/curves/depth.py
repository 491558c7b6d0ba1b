"""`depth`: how central each curve lies among the others."""

from collections.abc import Hashable
from functools import partial
from typing import Literal

import xarray as xr

from xfda.chunked import Field, Output, apply_to_chunks, sum_samples
from xfda.curves.collection import Collection
from xfda.curves.operand import subject
from xfda.inputs.arguments import gap_limit, one_of
from xfda.inputs.dims import Dims
from xfda.inputs.times import Duration
from xfda.numerics.curves.depth import POINT_DEPTHS, depth_sums, mean_depth
from xfda.results.labels import Entry


def depth(
    curves: xr.DataArray,
    dim: Hashable | None = None,
    *,
    method: Literal["modified_band", "integrated"] = "modified_band",
    sample_dims: Dims | None = None,
    period: Duration | None = None,
    max_missing: float = 0.1,
) -> xr.DataArray:
    """How central each curve lies among all: ∫ D(t) dt, with the grid on [0, 1].

    Of the n values at t, let b lie strictly below the curve's and a strictly above. Then::

        modified_band:  D = 1 − (b(b − 1) + a(a − 1)) / (n(n − 1))
        integrated:     D = 1 − |½ − r/n|,  with the average rank r = (b + n − a + 1) / 2

    The first is the share of pairs of curves that enclose the value (López-Pintado and Romo,
    2009), and the second is Fraiman and Muniz's (2001). Both cost one sort at each grid point.

    Parameters
    ----------
    curves
        At least two curves.
    dim, sample_dims
        The grid dim, and the dims whose curves are ranked together. Along any other dim, each
        position is ranked on its own.
    method
        The depth of a value.
    period
        The length of a cycle, for a grid that wraps around.
    max_missing
        Each point ranks the values that it has, and a curve's depth is the mean over its own
        points. A curve that lacks more than this share of the domain gets NaN. A point with fewer
        than two values is no part of the domain.

    Returns
    -------
    xarray.DataArray
        A depth of at most 1 for each curve, lazy if the curves are. The deepest is the median.

    Examples
    --------
    >>> curves = xr.DataArray([[0, 0], [1, 1], [2, 2], [3, 3]], dims=("sample", "t"))
    >>> depth(curves, "t").values.round(3)
    array([0.5  , 0.833, 0.833, 0.5  ])
    """
    one_of(method, POINT_DEPTHS, "method")
    max_missing = gap_limit(max_missing)
    collection = Collection.of(curves, dim, sample_dims, period, at_least=2)
    grid, table = collection.grid, collection.table
    weights = Field("weights", xr.Variable((grid.dim,), grid.unsorted(grid.domain.weights)))
    outputs = {"total": Output(table.samples), "lacking": Output(table.samples), "live": Output()}
    sums = sum_samples(
        collection.by_point().with_fields(weights),
        partial(depth_sums, POINT_DEPTHS[method]),
        outputs,
    )
    found = apply_to_chunks(
        partial(mean_depth, max_missing=max_missing),
        *(xr.Variable((*table.cells, *out.core), sums[name]) for name, out in outputs.items()),
        dtype=float,
    )
    entry = Entry((), f"{method.replace('_', ' ')} depth of {subject(collection.item)}", "1")
    return collection.for_samples({"depth": entry}, {"depth": found.data})["depth"]
