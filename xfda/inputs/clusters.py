"""Groups of samples whose errors may be correlated: clusters, runs of dates, a panel's dims."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from xfda.chunked import Field
from xfda.inputs.arrays import Named, plain_labels
from xfda.inputs.times import is_dates
from xfda.inputs.values import Numbers

SUBSAMPLE = 2048
"""Samples enough for degrees of freedom and correlations, which only set critical values."""

MIN_DATES = 12
"""Fewer dates than this make too few runs, and are taken as independent."""

LONG_RUN = 3
MIN_LONG_RUNS = 6
"""Three runs in one miss a third as much. Fewer than six such leave too little to go by."""

COUNTED_TIMES = ("year", "decade")
"""Coordinates of these names, as `fold` makes them, are time axes though they hold numbers."""


def groupings(
    inputs: Sequence[Named],
    samples: Mapping[Hashable, int],
    cluster: Named | None,
    used: Callable[[], xr.Variable | None],
) -> tuple[str | None, list[xr.Variable]]:
    """The name of any time axis that is cut into runs, and the codes of each grouping.

    `used` reads which samples have a weight, if that is needed.
    """
    if cluster is not None:
        codes = group_codes(cluster, samples)
        if not codes.values.any():
            raise ValueError(f"{cluster.name!r} has one label; clustered errors need at least two.")
        return None, [codes]
    found = {dim: xr.Variable(dim, np.arange(size)) for dim, size in samples.items() if size > 1}
    found = found if len(found) > 1 else {}
    dates = date_coordinate(inputs, samples)
    if dates is None or (runs := date_runs(dates, used())) is None:
        return None, list(found.values())
    return dates.name, list((found | {dates.dims[0]: runs}).values())


def group_codes(item: Named, sample_dims: Collection[Hashable]) -> xr.Variable:
    """0, 1, 2, ... for the distinct labels, in their own order."""
    labels = item.array.variable
    first = labels.isel({dim: 0 for dim in labels.dims if dim not in sample_dims})
    if not first.dims or not (first.dims == labels.dims or first.broadcast_equals(labels)):
        raise ValueError(
            f"{item.name!r} labels groups of samples, so it must vary along {list(sample_dims)} "
            "and be the same in every cell. Fit the cells one by one if it is not."
        )
    codes, _ = pd.factorize(first.values.ravel(), sort=True)
    if (codes < 0).any():
        raise ValueError(f"{item.name!r} has missing labels. Label those samples, or drop them.")
    return xr.Variable(first.dims, codes.reshape(first.shape))


def date_coordinate(inputs: Sequence[Named], sample_dims: Iterable[Hashable]) -> Named | None:
    """The first time axis along a sample dim: dates before years, a dim's own before any other."""
    found = [
        Named(str(name), item.array[name], None)
        for dim in sample_dims
        for item in inputs
        for name, labels in sorted(item.array.coords.variables.items(), key=lambda c: c[0] != dim)
        if labels.dims == (dim,)
        and (is_dates(labels) or (name in COUNTED_TIMES and labels.dtype.kind in "iuf"))
    ]
    return min(found, key=lambda each: each.array.dtype.kind in "iuf", default=None)


def date_runs(dates: Named, used: xr.Variable | None) -> xr.Variable | None:
    """Codes for contiguous runs of the dates in use, which stand in for clusters.

    Runs of 0.35 n^0.6 dates (22 of 1,000) trade the correlation lost between runs against the
    degrees of freedom that their number gives.
    """
    ranks, distinct = pd.factorize(
        plain_labels(dates.array.variable), sort=True, use_na_sentinel=False
    )
    present = np.ones(len(distinct), bool)
    if used is not None and dates.dims[0] in used.dims:
        in_use = used.any([dim for dim in used.dims if dim not in dates.dims]).values
        present = np.bincount(ranks, in_use) > 0
    count = int(present.sum())
    if count < MIN_DATES:
        return None
    n_runs = round(count**0.4 / 0.35)
    runs = np.maximum(np.cumsum(present) - 1, 0) * n_runs // count
    return xr.Variable(dates.dims, runs[ranks])


def long_runs(runs: xr.Variable) -> list[xr.Variable]:
    """The codes of longer runs, if there can be enough of them."""
    count = int(runs.max()) + 1
    return [runs * (count // LONG_RUN) // count] if count >= LONG_RUN * MIN_LONG_RUNS else []


def subsample_fields(samples: Mapping[Hashable, int]) -> list[Field]:
    """For a large table, how many samples each stands for in a subsample; 0 if it is not in it."""
    dim = max(samples, key=samples.__getitem__)
    stride = min(math.prod(samples.values()) // SUBSAMPLE, samples[dim] // 64, 255)
    if stride < 2:
        return []
    # One from each run, at places that follow the golden ratio and so no cycle in the data.
    starts, counts = np.arange(0, samples[dim], stride), np.zeros(samples[dim], np.uint8)
    lengths = np.diff(starts, append=samples[dim])
    counts[starts + (np.arange(len(starts)) * 0.6180339887 % 1 * lengths).astype(int)] = lengths
    return [Field("stands_for", xr.Variable(dim, counts), prepare=Numbers("subsample"))]


def cluster_fields(groupings: Sequence[xr.Variable], n_samples: int) -> list[Field]:
    """Each sample's cluster, and that cluster's size, by which a pass knows it is complete."""
    fields = []
    for number, codes in enumerate(groupings):
        sizes = np.bincount(codes.values.ravel()) * (n_samples // codes.size)
        size = codes.copy(data=sizes[codes.values])
        fields += [Field(f"cluster_{number}", codes), Field(f"cluster_size_{number}", size)]
    return fields
