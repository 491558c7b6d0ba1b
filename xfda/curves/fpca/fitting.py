"""`fpca`."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Literal

import xarray as xr

from xfda.chunked import solve_cells
from xfda.curves.fpca.contents import by_variable, contents_of, has_maps
from xfda.curves.smoothing import knot_count
from xfda.inputs.arguments import gap_limit, one_of
from xfda.inputs.arrays import Source, Sources, for_each
from xfda.inputs.curves import PerCurve, curves_with_grids
from xfda.inputs.dims import Dims, as_dims
from xfda.inputs.frame import Frame, build_frame
from xfda.inputs.maps import Period, weighted
from xfda.inputs.watching import guarded, warn_of_wild_values
from xfda.numerics.blocks import Arrays
from xfda.numerics.fpca import leading
from xfda.numerics.fpca.fitting import ERRORS, FpcaProcedure
from xfda.numerics.fpca.sparse import FEWEST_CURVES, MOST_KNOTS, N_KNOTS
from xfda.numerics.screening.samples import GapRule
from xfda.results.format import build_fit, check_names
from xfda.results.outcome import report
from xfda.warning import warn


def fpca(
    curves: Sources,
    dim: PerCurve[Dims] | None = None,
    *,
    n_components: int | float | None = None,
    sample_dims: Dims | None = None,
    method: Literal["auto", "dense", "pace"] = "auto",
    smooth: bool | None = None,
    scale: bool | None = None,
    period: PerCurve[Period] = None,
    grid_weights: PerCurve[Source | None] = None,
    max_missing: PerCurve[float] = 0.1,
    n_knots: int = N_KNOTS,
) -> xr.Dataset:
    """Find the functional principal components, X(t) = μ(t) + Σ ξ_k φ_k(t).

    The eigenfunctions solve ∫ C(t, s) φ_k(s) ds = λ_k φ_k(t) with ∫ φ_k² dt = 1, C being the
    covariance and t the grid's own coordinate. Every dim that is neither a grid nor in
    `sample_dims` gets a separate fit.

    Parameters
    ----------
    curves
        One variable, or a list to decompose jointly, each on its own grid.
    dim, sample_dims
        The grid dim, and the dims that index samples. With two dims, one of these is enough.
        A list of two grid dims makes the curves maps, which are "dense" and not smoothed.
    n_components
        How many to keep or, between 0 and 1, the share of the variance to explain in every cell.
        By default 95%, but no component that white noise could explain.
    method
        "dense" uses the sample covariance. "pace", for sparse or heavily gapped curves, fits a
        spline covariance to the observed values and scores by conditional expectation. "auto"
        takes "pace" in a cell where over half the values are missing. Where "dense" would drop
        over a tenth of the curves, it takes "dense" with the gaps filled by "pace".
    smooth
        Whether "dense" decomposes the curves as smoothed by cubic splines, tuned by GCV. By
        default it does so if `n_components` is left out and over 5% of the variance is white noise.
    scale
        Whether each variable is divided by the root of its integrated variance, so that units do
        not matter. By default, several variables are and a single one is not.
    period
        The length of a cycle, for a grid that wraps around.
    grid_weights
        Along the grid: they replace the trapezoid rule, or a geographic map's areas in km².
    max_missing
        Under "dense", a curve that lacks at most this share of its domain is filled; any other
        is dropped.
    n_knots
        The knots along each side of the covariance under "pace"; at most 40.

    Returns
    -------
    Dataset
        `mean_curve`, `eigenfunctions`, `eigenvalues` and `explained_variance_ratio`, for
        `transform` and `inverse_transform`. With several variables, the first two end in each
        one's name. Maps also get `eigenfunctions_se` and `eigenvalues_se`. It can be saved.

    Examples
    --------
    >>> import xfda
    >>> fit = fpca(xfda.datasets.load_tecator().absorbance, "wavelength", n_components=2)
    >>> fit.explained_variance_ratio.values.round(2)
    array([0.99, 0.01])
    """
    one_of(method, ("auto", "dense", "pace"), "method")
    predictors = curves_with_grids(curves, dim, period, as_dims(sample_dims))
    given = for_each(grid_weights, [each.item.name for each in predictors], "grid_weights")
    predictors = [
        replace(each, grid=each.grid and weighted(each.grid, weights, each.item))
        for each, weights in zip(predictors, given, strict=True)
    ]
    frame = build_frame(None, predictors, sample_dims=sample_dims)
    formula, table = frame.formula, frame.table
    if has_maps(formula):
        if method == "pace" or smooth:
            raise ValueError(
                "method='pace' and smooth=True fit splines along one dim, and do not take maps. "
                "Leave them out; raise max_missing to have larger gaps filled."
            )
        method, smooth = "dense", False
    names = [term.name for term in formula.curves]
    gaps = [gap_limit(s) for s in for_each(max_missing, names, "max_missing", 0.1)]
    scale = len(names) > 1 if scale is None else bool(scale)
    options = {"method": method, "smooth": bool(smooth), "scale": scale, "max_missing": gaps}
    count, kind = _most_components(frame, n_components), FpcaProcedure
    if has_maps(formula) and leading.is_large(table.n_samples, table.width):
        count, kind = _most_leading(n_components), leading.LeadingModes
    check_names(frame, contents_of(formula, options, count, pace=True, smoothed=True))

    is_open = not isinstance(n_components, Integral)
    procedure = kind(
        tuple(GapRule(grid.domain, gap) for grid, gap in zip(formula.grids, gaps, strict=True)),
        tuple(grid.length for grid in formula.grids),
        count,
        method,
        scale,
        n_components if is_open else None,
        None if smooth is None and n_components is None else bool(smooth),
        _knots(frame, n_knots, method),
        table.n_samples,
        () if has_maps(formula) else ERRORS,
    )
    if is_open and table.n_cells > 1:
        # All the eigenfunctions of all cells may be as large as the data, so count them first.
        omitted = ("eigenfunctions", "covariance_root", *ERRORS)
        counting = guarded(table, replace(procedure, omitted=omitted))
        count = int(solve_cells(table, counting)["n_needed"].max(initial=1))
        procedure = replace(procedure, count=count)
    arrays = solve_cells(table, guarded(table, procedure))
    warn_of_wild_values(table, arrays)
    _check_outcome(frame, arrays)
    if is_open and table.n_cells == 1:
        count = int(arrays["n_needed"].max(initial=1))
    short = arrays["explained_variance_ratio"].sum(-1) < (procedure.share or 0) - 1e-9
    if kind is leading.LeadingModes and short.any():
        warn(
            f"So many maps get at most {leading.MOST_MODES} modes, which explain less than "
            f"{n_components} of the variance. Ask for a smaller share, or coarsen the maps."
        )
    treated = (bool(arrays[name].any()) for name in ("pace", "smoothed"))
    contents = contents_of(formula, options, count, *treated)
    return build_fit(frame, contents, by_variable(formula, arrays, count))


def _knots(frame: Frame, n_knots: int, method: str) -> int:
    count, longest = knot_count(n_knots), max(grid.size for grid in frame.formula.grids)
    if method != "dense" and min(count, longest) > MOST_KNOTS:
        raise ValueError(
            f"n_knots={count} is over PACE's limit of {MOST_KNOTS}: its memory grows as their "
            "fourth power. Use fewer or, for finer detail in nearly whole curves, method='dense'."
        )
    return count


def _most_components(frame: Frame, n_components: object) -> int:
    n_samples, n_points = frame.table.n_samples, sum(grid.size for grid in frame.formula.grids)
    most = max(min(n_samples - 1, n_points), 1)
    if isinstance(n_components, Integral) and 1 <= int(n_components) <= most:
        return int(n_components)
    if n_components is None or (isinstance(n_components, Real) and 0 < float(n_components) < 1):
        return most
    raise ValueError(
        f"n_components must be a share between 0 and 1 or, for {n_samples} curve(s) of "
        f"{frame.formula.curves[0].name!r} on {n_points} points, a whole number from 1 to {most}; "
        f"got {n_components!r}."
    )


def _most_leading(n_components: object) -> int:
    if not isinstance(n_components, Integral):
        return leading.DEFAULT_MODES if n_components is None else leading.MOST_MODES
    if int(n_components) > leading.MOST_MODES:
        raise ValueError(
            f"So many maps get at most {leading.MOST_MODES} modes; got {n_components}. "
            "Ask for fewer, or coarsen the maps."
        )
    return int(n_components)


def _check_outcome(frame: Frame, arrays: Arrays) -> None:
    if frame.table.cells or not arrays["status"]:
        report(frame, arrays, [])
        return
    need = (
        f"PACE needs {FEWEST_CURVES} with two or more values each. Supply more curves"
        if arrays["pace"]
        else "2 are needed. Supply more maps, or raise max_missing if they have large gaps"
        if has_maps(frame.formula)
        else "2 are needed. Supply more curves, or use method='pace' if they have long gaps"
    )
    raise ValueError(
        f"Too few curves to decompose {[term.name for term in frame.formula.curves]}: "
        f"{int(arrays['n_obs'])} of {frame.table.n_samples} along {list(frame.table.samples)} "
        f"are usable, and {need}."
    )
