"""`smooth`: penalised splines and their derivatives."""

from collections.abc import Hashable
from numbers import Integral, Real
from typing import Literal, cast

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xfda.chunked import Field, Output, map_samples, single_threaded_blas, solve_cells
from xfda.curves.operand import frame_of, operand, subject
from xfda.inputs.arguments import one_of, share
from xfda.inputs.arrays import Named, coordinates
from xfda.inputs.dims import Dims, as_dims
from xfda.inputs.grids import Grid
from xfda.inputs.times import Duration, is_times
from xfda.inputs.units import check_units, points_and_units
from xfda.numerics.bases.splines import MAX_KNOTS, SplineBasis
from xfda.numerics.blocks import Array
from xfda.numerics.curves.smoothing import SharedPenalty, Smoother
from xfda.results.labels import Entry, divide_units, plain, raise_units
from xfda.warning import warn

MAX_ORDER = 5
"""The least order whose penalty reaches beyond the fourth derivative, the highest on offer."""

KNOT_LIMIT, BASIS_LIMIT = 3000, 40_000_000
"""The most knots, and knots × points, that `n_knots` may ask for: the basis is a dense matrix."""


def smooth(
    curves: xr.DataArray,
    dim: Hashable | None = None,
    *,
    derivative: int = 0,
    lam: float | Literal["gcv", "gcv_each"] = "gcv",
    period: Duration | None = None,
    grid: ArrayLike | None = None,
    sample_dims: Dims | None = None,
    order: int | None = None,
    n_knots: int | None = None,
    extrapolate: float = 0.1,
) -> xr.DataArray:
    """Smooth each curve, fill its gaps, and optionally differentiate it.

    The result is the spline f of degree 2m − 1 that minimises Σ (y_j − f(t_j))² + λ ∫ f⁽ᵐ⁾(t)² dt
    over the observed points, with t in the coordinate's units.

    Parameters
    ----------
    curves
        The curves; NaN marks a gap.
    dim
        The grid dim.
    derivative
        Which derivative of f to return, per unit of the coordinate.
    lam
        λ, or how generalised cross-validation chooses it: "gcv" for all curves together, which
        reads the data once at the call, or "gcv_each" for each curve.
    period
        The length of a cycle, for a grid that wraps around.
    grid
        The points at which to read f; by default the curves' own.
    sample_dims
        The dims whose curves share a λ under "gcv"; by default all.
    order
        m, by default `derivative` + 2: a cubic spline for the curve itself.
    n_knots
        The most knots to use. By default every grid point is one, up to 400.
    extrapolate
        How far f goes on past a curve's first and last value, as a share of the domain.

    Returns
    -------
    DataArray
        Lazy if the curves are. A curve with fewer than m values is NaN. If there is one λ for all
        curves, the attrs hold it as `lam`, with its degrees of freedom `edf`.

    Examples
    --------
    >>> t = np.linspace(0, 10, 21)
    >>> height = xr.DataArray(4.9 * t**2, {"t": ("t", t, {"units": "s"})}, attrs={"units": "m"})
    >>> acceleration = smooth(height, "t", derivative=2)
    >>> round(float(acceleration.sel(t=5)), 6), acceleration.units
    (9.8, 'm/(s^2)')
    """
    item, own = operand(curves, dim, period, sample_dims)
    order = _penalty_order(derivative, order)
    if isinstance(lam, str):
        one_of(lam, ("gcv", "gcv_each"), "lam, unless it is a number,")
    elif not isinstance(lam, Real) or not 0 <= lam < np.inf:
        raise ValueError(f"lam must be a number from 0 up, 'gcv' or 'gcv_each'; got {lam!r}.")
    if own.size < order:
        raise ValueError(
            f"{item.name!r} has {own.size} points along {own.dim!r}, and a spline with order="
            f"{order} needs {order}. Lower order= or derivative=."
        )
    table = frame_of(item, own, None if sample_dims is None else as_dims(sample_dims)).table
    coords, targets = _targets(item, own, grid)
    reach = share(extrapolate, "extrapolate", closed=True)
    knots = MAX_KNOTS if n_knots is None else knot_count(n_knots)
    most = max(min(KNOT_LIMIT, BASIS_LIMIT // max(own.size, len(targets))), MAX_KNOTS)
    if min(knots, own.size) > most:
        raise ValueError(
            f"n_knots={knots} is too many for {item.name!r}: on its grid the limit is {most:,}. "
            "Use fewer, or smooth the curves in pieces."
        )
    with single_threaded_blas():
        basis = SplineBasis.of(own.domain, order, knots)
        smoother = Smoother.of(basis, targets, derivative, own.length, reach)

    attrs, lam_unit = {}, own.length ** (2 * order - 1)
    if lam != "gcv_each":
        if lam == "gcv":
            found = solve_cells(table, SharedPenalty(basis, smoother.modes))
            # An edf near the number of knots means that they, and not λ, limit the detail.
            if n_knots is None and own.size > MAX_KNOTS and (found["edf"] > 0.8 * MAX_KNOTS).any():
                warn(
                    f"{item.name!r} may have finer detail along {own.dim!r} than {MAX_KNOTS} knots "
                    "can follow. Set n_knots= to use more, or to accept these."
                )
            penalty = xr.Variable(list(table.cells), found["lam"])
        else:
            penalty = xr.Variable((), float(lam) / lam_unit)
        table = table.with_fields(Field("lam", penalty, is_state=True))
        if not penalty.dims:
            edf = smoother.modes.kept(penalty.values).sum()
            attrs = {"lam": float(penalty.values) * lam_unit, "edf": float(edf)}
    values = map_samples(table, smoother, {"smooth": Output({own.dim: len(targets)})})["smooth"]
    variable = _entry(item, own, derivative).variable(values, list(table.sizes))
    variable.attrs |= attrs
    return xr.DataArray(variable.transpose(*item.dims), coords, name=curves.name)


def knot_count(n_knots: object) -> int:
    if not isinstance(n_knots, Integral) or int(n_knots) < 4:
        raise ValueError(f"n_knots must be a whole number, 4 or more; got {n_knots!r}.")
    return int(n_knots)


def _penalty_order(derivative: int, order: int | None) -> int:
    if not isinstance(derivative, Integral) or not 0 <= derivative <= 4:
        raise ValueError(f"derivative must be a whole number from 0 to 4; got {derivative!r}.")
    if order is None:
        return min(derivative + 2, MAX_ORDER)
    lowest = (derivative + 3) // 2
    if not isinstance(order, Integral) or not lowest <= order <= MAX_ORDER:
        raise ValueError(
            f"For derivative={derivative}, order must be a whole number from {lowest} to "
            f"{MAX_ORDER}; got {order!r}."
        )
    return order


def _entry(item: Named, grid: Grid, derivative: int) -> Entry:
    if not derivative:
        return Entry((cast(str, grid.dim),), f"smoothed {subject(item)}", item.units)
    ordinal = ("first", "second", "third", "fourth")[derivative - 1]
    units = divide_units(item.units, raise_units(grid.units, derivative))
    return Entry(
        (cast(str, grid.dim),), f"{ordinal} derivative of {subject(item)} along {grid.dim}", units
    )


def _targets(item: Named, own: Grid, grid: ArrayLike | None) -> tuple[xr.Coordinates, Array]:
    """The result's coordinates, and its points on [0, 1] in the user's order."""
    if grid is None:
        return coordinates([item], item.dims), own.unsorted(own.domain.points)
    where = f"grid= for {own.dim!r} of {item.name!r}"
    if np.ndim(grid) != 1 or not np.size(grid):
        raise ValueError(f"{where} must be a 1-D array with at least one point.")
    points, units = points_and_units(grid)
    check_units(where, units, None if own.clock else own.units)
    attrs = {} if own.coordinate is None else own.coordinate.attrs
    labels = plain(xr.Variable(own.dim, points, attrs))
    if not (is_times(labels) if own.clock else labels.dtype.kind in "iuf"):
        kind = "times" if own.clock else "numbers"
        raise ValueError(f"{where} must hold {kind}, as the coordinate does, not {labels.dtype}.")
    numbers = own.clock.count(labels, own.dim) if own.clock else labels.values.astype(float)
    targets = (numbers - own.positions[0]) / own.length
    slack = np.inf if own.period else own.tolerance / own.length
    if not (np.abs(targets - 0.5) < 0.5 + slack).all():
        raise ValueError(
            f"{where} has points that are missing or outside {own.describe()}. Keep within that "
            "range, or give period= if the curves repeat."
        )
    coords = coordinates([item], set(item.dims) - {own.dim}).assign({own.dim: labels})
    return coords, targets % 1 if own.period else targets.clip(0, 1)
