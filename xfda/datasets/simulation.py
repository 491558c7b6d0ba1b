"""What the simulators share: their grid, and labelling their draws."""

from collections.abc import Mapping
from numbers import Integral

import numpy as np
import pandas as pd
import xarray as xr

from xfda.chunked.generating import Draw, generate


def unit_grid(n_points: int) -> np.ndarray:
    """Return evenly spaced points on [0, 1], both ends included."""
    _check_count("n_points", n_points, minimum=2)
    return np.linspace(0, 1, n_points)


def simulate(
    draw: Draw,
    long_names: Mapping[str, str],
    *,
    n: int,
    t: np.ndarray,
    rng: np.random.Generator | int | None,
    chunks: int | None,
) -> xr.Dataset:
    """Draw `n` samples, and name the arrays in the order of `long_names`."""
    _check_count("n", n, minimum=1)
    if chunks is not None:
        _check_count("chunks", chunks, minimum=1)
    arrays = generate(draw, n, np.random.default_rng(rng), chunks)
    return xr.Dataset(
        {
            name: (("sample", "t")[: array.ndim], array, {"long_name": long_name})
            for (name, long_name), array in zip(long_names.items(), arrays, strict=True)
        },
        # A range labels any number of samples in no memory.
        coords={"sample": pd.RangeIndex(n), "t": t},
    )


def _check_count(name: str, value: int, *, minimum: int) -> None:
    if not isinstance(value, Integral) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
