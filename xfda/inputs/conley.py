"""Errors that are correlated in space: what a user declares, and the places that it gives."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
import xarray as xr

from xfda.inputs.arrays import Named, Source
from xfda.inputs.values import numeric
from xfda.numerics.blocks import Array
from xfda.numerics.inference.dependence import N_FOLDS
from xfda.numerics.inference.places import Places
from xfda.warning import warn

MAX_PAIRS = 50_000_000
"""Of places within the cutoff. Their weights take 600 MB, and twice that while they are found."""

DECIMALS = 9
"""Of a degree, which is 0.1 mm. Rounding to them makes one place of −170.1° and 189.9°."""

WIDE = 0.2
"""Residuals hide about as large a share of the variance as the mean weight between samples. From
this share up, errors are a tenth too small."""

BLOCK_AREA = 4
"""A block of a fold holds this many independent neighbourhoods. Each has an area of π/3 squared
cutoffs, so a block is two cutoffs wide, and most of a place's neighbours lie in its own."""

MAX_BLOCKS = 1000
"""A hundred for each fold make the folds alike, and larger blocks only part fewer neighbours."""


@dataclass(frozen=True, eq=False)
class Conley:
    """For `cluster=`: errors whose correlation fades with distance (Conley 1999).

    Two samples that lie d km apart on the globe count with the weight 1 − d / `cutoff`, and not at
    all beyond the cutoff. Samples at one place, such as a county's years, count in full.

    Parameters
    ----------
    lat, lon
        In degrees, as names or DataArrays along the sample dims. Longitudes may run from −180 to
        180, or from 0 to 360.
    cutoff
        In km. The weights fall from the start, so choose it well beyond the correlation's reach.

    Examples
    --------
    >>> import xfda
    >>> meat = xfda.datasets.load_tecator()
    >>> meat["lat"], meat["lon"] = 40 + meat.protein / 2, meat.water / 2
    >>> fit = meat.fda.plfm("fat", "absorbance", cluster=xfda.Conley("lat", "lon", 50))
    >>> bool(fit.n_clusters < fit.n_obs)
    True
    """

    lat: Source
    lon: Source
    cutoff: float

    def __post_init__(self) -> None:
        number = isinstance(self.cutoff, Real) and not isinstance(self.cutoff, bool)
        if not number or not 0 < self.cutoff < math.inf:
            raise ValueError(f"cutoff must be one positive number, in km; got {self.cutoff!r}.")


def located(lat: Named, lon: Named, cutoff: float) -> tuple[xr.Variable, Places]:
    """Each sample's number among the distinct places, and those places."""
    north, east = _degrees(lat, "latitudes", 90), _degrees(lon, "longitudes", 360)
    # All longitudes meet at a pole.
    east = (east % 360).round(DECIMALS) % 360 * (abs(north) < 90)
    pairs = north.round(DECIMALS) + 1j * east
    distinct, codes = np.unique(pairs.values.ravel(), return_inverse=True)
    if len(distinct) < 2:
        raise ValueError(
            f"{lat.name!r} and {lon.name!r} put all samples at one place; Conley errors need at "
            "least two."
        )
    places = Places.at(distinct.real, distinct.imag, cutoff)
    if places.n_pairs > MAX_PAIRS:
        raise ValueError(
            f"{places.n_pairs:,} pairs of places lie within {cutoff:g} km, and the limit is "
            f"{MAX_PAIRS:,}. Lower the cutoff, or round the coordinates, to a tenth of the cutoff "
            "for instance, so that samples share places."
        )
    return xr.Variable(pairs.dims, codes.reshape(pairs.shape)), places


def check_reach(codes: xr.Variable, places: Places) -> None:
    """Warn of a cutoff that leaves few samples independent."""
    shares = np.bincount(codes.values.ravel()) / codes.size
    if places.overlap(shares[:, None])[0] - shares @ shares > WIDE:
        warn(
            f"A cutoff of {places.cutoff:g} km spans much of the region, so residuals hide much "
            "of the variance and Conley errors are too small. Lower the cutoff."
        )


def spatial_blocks(codes: xr.Variable, places: Places, fewest: int = N_FOLDS) -> xr.Variable:
    """Each sample's block of neighbouring places, for folds to keep whole."""
    count = int(places.n_independent(np.ones(len(places)))) // BLOCK_AREA
    count = min(max(min(count, MAX_BLOCKS), fewest), len(places))
    return codes.copy(data=places.blocks(count)[codes.values])


def _degrees(item: Named, what: str, limit: int) -> xr.Variable:
    variable = numeric(item)
    values: Array = variable.values.astype(float)
    if np.isnan(values).any():
        raise ValueError(f"{item.name!r} has missing {what}. Locate those samples, or drop them.")
    if (item.units or "").lower().startswith("rad"):
        raise ValueError(f"{item.name!r} is in {item.units}. Convert it to degrees.")
    if (wrong := values[np.abs(values) > limit]).size:
        raise ValueError(
            f"{item.name!r} must hold {what} in degrees, from −{limit} to {limit}, but has "
            f"{wrong[0]:g}. The order is Conley(lat, lon, cutoff)."
        )
    return xr.Variable(variable.dims, values)
