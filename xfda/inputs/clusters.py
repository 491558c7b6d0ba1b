"""Groups of samples whose errors may be correlated: clusters, runs of dates, a panel's dims."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import xarray as xr

from xfda.chunked import Field
from xfda.inputs.arrays import Named, plain_labels
from xfda.inputs.conley import check_reach, located, spatial_blocks
from xfda.inputs.times import is_dates
from xfda.inputs.values import Numbers
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.places import Places

WAYS = ("cluster", "cluster_2")
COORDINATES = ("latitude", "longitude")
CLUSTER_ROLES = (*WAYS, *COORDINATES, "cutoff")
"""The roles of the inputs that `cluster=` gives: one or two ways, or else the last three."""

SUBSAMPLE = 2048
"""Samples enough for degrees of freedom and correlations, which only set critical values."""

MIN_DATES = 12
"""Fewer dates than this make too few runs, and are taken as independent."""

LONG_RUN = 3
MIN_LONG_RUNS = 6
"""Three runs in one miss a third as much. Fewer than six such leave too little to go by."""

COUNTED_TIMES = ("year", "decade")
"""Coordinates of these names, as `fold` makes them, are time axes though they hold numbers."""


@dataclass(frozen=True)
class Groupings:
    """How samples depend on each other, and the fields that tell it to a pass.

    `serial` is the name of any time axis that is cut into runs.
    """

    dependence: Dependence = field(default_factory=Dependence)
    fields: Sequence[Field] = ()
    serial: str | None = None


def groupings(
    inputs: Sequence[Named],
    samples: Mapping[Hashable, int],
    given: Mapping[str, Named],
    used: Callable[[], xr.Variable | None],
    robust: bool,
) -> Groupings:
    """Those that are `given` under `CLUSTER_ROLES`, or else those that the sample dims suggest.

    `used` reads which samples have a weight, if that is needed.
    """
    declared = any(role in given for role in CLUSTER_ROLES)
    if declared and not robust:
        raise ValueError("se='model' assumes independent errors. Leave out se= or cluster=.")
    if not robust:
        return Groupings()
    if not declared:
        return _suggested(inputs, samples, used)
    places = None
    if "cutoff" in given:
        codes, places = places_of(given, samples)
        check_reach(codes, places)
        ways, finer = [spatial_blocks(codes, places)], [codes]
    else:
        ways, finer = _ways([given[role] for role in WAYS if role in given], samples)
    n_intersections = sum(_counts(finer)) if places is None else 0
    dependence = Dependence(
        _counts(ways), declared, robust, n_intersections=n_intersections, places=places
    )
    return Groupings(dependence, cluster_fields(ways + finer, math.prod(samples.values())))


def _suggested(
    inputs: Sequence[Named], samples: Mapping[Hashable, int], used: Callable[[], xr.Variable | None]
) -> Groupings:
    found = {dim: xr.Variable(dim, np.arange(size)) for dim, size in samples.items() if size > 1}
    found, serial = found if len(found) > 1 else {}, None
    dates = date_coordinate(inputs, samples)
    if dates is not None and (runs := date_runs(dates, used())) is not None:
        found[dates.dims[0]], serial = runs, dates.name
    codes = list(found.values())
    longer = long_runs(codes[0]) if serial and len(codes) == 1 else []
    fields = cluster_fields(codes + longer, math.prod(samples.values()))
    fields += subsample_fields(samples) if len(codes) != 1 else []
    dependence = Dependence(_counts(codes), robust=True, n_long_runs=sum(_counts(longer)))
    return Groupings(dependence, fields, serial)


def _ways(
    items: Sequence[Named], samples: Mapping[Hashable, int]
) -> tuple[list[xr.Variable], list[xr.Variable]]:
    """The codes of one or two ways, and of their intersections unless each is a single sample."""
    ways = [group_codes(item, samples) for item in items]
    counts = _counts(ways)
    if 1 in counts:
        name = items[counts.index(1)].name
        raise ValueError(f"{name!r} has one label; clustered errors need at least two.")
    if len(ways) == 1:
        return ways, []
    pairs = ways[0] * counts[1] + ways[1]
    distinct, codes = np.unique(pairs.values.ravel(), return_inverse=True)
    if len(distinct) == max(counts):
        # One way is nested in the other, so it is the intersections, and cancels with them.
        return [ways[counts.index(min(counts))]], []
    if len(distinct) == math.prod(samples.values()):
        return ways, []
    return ways, [pairs.copy(data=codes.reshape(pairs.shape))]


def _counts(groupings: Sequence[xr.Variable]) -> tuple[int, ...]:
    return tuple(int(codes.max()) + 1 for codes in groupings)


def places_of(
    given: Mapping[str, Named], sample_dims: Collection[Hashable]
) -> tuple[xr.Variable, Places]:
    """Each sample's number among the distinct places, and those places."""
    # Along a parallel or a meridian, one coordinate is constant.
    lat, lon = (
        replace(item, array=xr.DataArray(_on_samples(item, sample_dims))) if item.dims else item
        for item in (given[role] for role in COORDINATES)
    )
    return located(lat, lon, given["cutoff"].array.item())


def _on_samples(item: Named, sample_dims: Collection[Hashable]) -> xr.Variable:
    labels = item.array.variable
    first = labels.isel({dim: 0 for dim in labels.dims if dim not in sample_dims}).compute()
    if not first.dims or not (first.dims == labels.dims or first.broadcast_equals(labels)):
        raise ValueError(
            f"{item.name!r} labels groups of samples, so it must vary along {list(sample_dims)} "
            "and be the same in every cell. Fit the cells one by one if it is not."
        )
    return first


def group_codes(item: Named, sample_dims: Collection[Hashable]) -> xr.Variable:
    """0, 1, 2, ... for the distinct labels, in their own order."""
    first = _on_samples(item, sample_dims)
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
