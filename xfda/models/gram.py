"""`gram`: the additive model's kernel matrix."""

from collections.abc import Hashable
from functools import partial

import xarray as xr

from xfda.chunked import map_pairs, single_threaded_blas
from xfda.inputs.arrays import Sources, for_each
from xfda.inputs.curves import PerCurve, curves_with_grids
from xfda.inputs.dims import Dims, as_dims, grid_dim
from xfda.inputs.frame import build_frame
from xfda.inputs.pairs import pair_up
from xfda.inputs.times import Duration
from xfda.kernels import Gaussian, Linear
from xfda.numerics.additive.gram import Factoring, factors, product
from xfda.numerics.bases.curves import is_explicit


def gram(
    curves: Sources,
    other: Sources | None = None,
    *,
    dim: PerCurve[Hashable] | None = None,
    sample_dims: Dims | None = None,
    kernel: PerCurve[Gaussian | Linear] = Gaussian(grid_scale=1, value_scale=1),  # noqa: B008
    period: PerCurve[Duration | None] = None,
) -> xr.DataArray:
    """The kernel matrix Σ_ij = ∫∫ K((t, X_i(t)), (s, X_j(s))) dt ds, with the grid on [0, 1].

    It is computed as a product of low-rank factors, to about 1e-11, and is lazy if the curves are.

    Parameters
    ----------
    curves
        One or several curves; the matrices of several are summed. A curve with a gap gives NaN.
    other
        The curves for the columns, whose sample dims get the suffix ``_2``; by default `curves`.
    dim, sample_dims
        The grid dim, and the dims that index samples. One of the two is enough.
    kernel
        A kernel with every scale given; by default the paper's.
    period
        The length of a cycle, for a grid that wraps around.

    Examples
    --------
    >>> import xfda
    >>> spectra = xfda.datasets.load_tecator().absorbance
    >>> dict(xfda.gram(spectra, spectra[:5], dim="wavelength").sizes)
    {'sample': 215, 'sample_2': 5}
    """
    predictors = curves_with_grids(curves, dim, period, as_dims(sample_dims))
    for each in predictors:
        grid_dim(each.item, each.grid and each.grid.dim, ())  # This refuses a map.
    frame = build_frame(None, predictors, sample_dims=sample_dims)
    terms = frame.formula.curves
    factorings = []
    kernels = for_each(kernel, [term.name for term in terms], "kernel")
    for term, grid, each in zip(terms, frame.formula.grids, kernels, strict=True):
        if not isinstance(each, Gaussian | Linear) or not is_explicit(each):
            raise ValueError(
                f"gram has no response to tune on, so the kernel of {term.name!r} needs every "
                f"scale, as in Gaussian(grid_scale=1, value_scale=1); got {each!r}."
            )
        with single_threaded_blas():
            factorings.append(Factoring.of(term.name, each, grid.domain))
    pairs = pair_up(frame, other)
    values = map_pairs(frame.table, pairs.right, partial(factors, factorings), product)
    return xr.DataArray(values, pairs.coords, pairs.dims, "gram", {"long_name": "kernel matrix"})
