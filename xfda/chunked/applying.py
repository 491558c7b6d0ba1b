"""Functions of variables that may be lazy, under dask's graphs and its array expressions alike."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from xfda.chunked.table import Sizes
from xfda.numerics.blocks import Array


def apply_to_chunks(
    function: Callable[..., Array],
    *variables: xr.Variable,
    dtype: DTypeLike,
    core_dims: Sequence[Hashable] = (),
    new_sizes: Sizes | None = None,
) -> xr.Variable:
    """Broadcast a function that turns the `core_dims` of each argument into dims of `new_sizes`.

    It stands in for xarray's `dask="parallelized"`, which gives wrong results for expressions.
    """
    new = dict(new_sizes or {})

    def lazily(*arrays: Any) -> Any:
        import dask.array as da

        n_outer = max(each.ndim for each in arrays) - len(core_dims)
        outer, core = tuple(range(n_outer)), tuple(range(n_outer, n_outer + len(core_dims)))
        made = {-1 - axis: size for axis, size in enumerate(new.values())}
        operands: list[Any] = []
        for each in map(da.asarray, arrays):
            own = each.ndim - len(core)
            whole = each.rechunk(dict.fromkeys(range(own, each.ndim), -1)) if core else each
            operands += [whole, outer[n_outer - own :] + core]
        axes = (*outer, *made)
        meta = np.empty((0,) * len(axes), dtype)
        return da.blockwise(function, axes, *operands, new_axes=made, concatenate=True, meta=meta)

    return xr.apply_ufunc(
        lazily if any(each.chunks is not None for each in variables) else function,
        *variables,
        input_core_dims=[core_dims] * len(variables),
        output_core_dims=[list(new)],
        exclude_dims=set(core_dims),
        dask="allowed",
        keep_attrs=False,
    )


def refuse_expressions(task: str, *variables: xr.Variable | xr.DataArray) -> None:
    """For work that needs `take`, `reshape` or `where`, which array expressions lack."""
    if any(each.chunks is not None and hasattr(each.data, "expr") for each in variables):
        raise NotImplementedError(
            "dask's array expressions cannot yet index, reshape or mask arrays, as needed for "
            f"{task}. Call .compute() on the data first, or set array.query-planning to False in "
            "dask's configuration before importing dask.array."
        )
