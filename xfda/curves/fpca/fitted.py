"""The methods of an FPCA fit."""

from collections import Counter
from functools import partial

import numpy as np
import xarray as xr

from xfda.curves.fpca.contents import MODEL, components_in, score_units, suffixes_of
from xfda.inputs.arrays import Named, labels_of
from xfda.inputs.grids import check_units
from xfda.inputs.new_data import NewData, find_variables
from xfda.inputs.own_grids import as_observed
from xfda.inputs.variables import Variable
from xfda.numerics.blocks import Array
from xfda.numerics.fpca.positions import Positions
from xfda.numerics.fpca.scores import Limits, Scoring, rebuild
from xfda.numerics.screening.samples import GapRule
from xfda.results.format import Fit
from xfda.results.labels import Along, Entry
from xfda.results.samples import apply_fit
from xfda.results.summary import Summary, sample_facts, typical

_LIMITS = {"prediction": "expected", "lower": "lower limit of", "upper": "upper limit of"}
_TREATMENTS = "pace", "xfda_completed", "smoothed"


def transform(fit: xr.Dataset, new: NewData) -> xr.DataArray:
    """The scores of curves, ξ_k = ∫ (X(t) − μ(t)) φ_k(t) dt; under PACE, E[ξ_k | observed values].

    Parameters
    ----------
    fit
        The result of `fpca`.
    new
        A Dataset with the variable names of the fit, or the curves as DataArrays. Under PACE
        they may lie on any grid. Otherwise another grid is interpolated, if it covers the fit's
        and is at most twice as coarse.

    Returns
    -------
    DataArray
        With the labels of `new` and the dim `component`, lazy if `new` is. NaN where a curve
        lacks too much.

    Examples
    --------
    >>> import xfda
    >>> from xfda.curves.fpca import fpca
    >>> spectra = xfda.datasets.load_tecator().absorbance
    >>> dict(transform(fpca(spectra, "wavelength", n_components=3), spectra).sizes)
    {'sample': 215, 'component': 3}
    """
    opened = _opened(fit)
    formula, gaps = opened.formula, opened.options["max_missing"]
    roles, positions = _observed(opened, new, integrated=not _by_pace(opened).all())
    scoring = Scoring(
        positions,
        tuple(GapRule(grid.domain, gap) for grid, gap in zip(formula.grids, gaps, strict=True)),
        tuple(grid.length for grid in formula.grids),
        partial(components_in, suffixes_of(formula)),
    )
    entry = Entry(("component",), "score", score_units(formula, opened.options["scale"]))
    return apply_fit(opened, new, roles, _pace_state(opened), scoring, {"scores": entry})["scores"]


def curve_limits(fit: xr.Dataset, new: NewData, confidence: float, with_noise: bool) -> xr.Dataset:
    """Each new curve's expectation given its values, with pointwise limits, on the fit's grid."""
    opened = _opened(fit)
    if not _by_pace(opened).all():
        raise ValueError(
            "Intervals need a model of the curves and their noise, and this fit has only the "
            "components of a sample covariance. Refit with method='pace'."
        )
    formula, suffixes = opened.formula, suffixes_of(opened.formula)
    roles, positions = _observed(opened, new, integrated=False)
    limits = Limits(positions, partial(components_in, suffixes), confidence, with_noise)
    entries, names = {}, {}
    for i, (term, grid) in enumerate(zip(formula.curves, formula.grids, strict=True)):
        for key, text in _LIMITS.items():
            entries[f"{key}_{i}"] = Entry((Along(grid),), f"{text} {term.name}", term.units)
            names[f"{key}_{i}"] = key + suffixes[i]
    return apply_fit(opened, new, roles, _pace_state(opened), limits, entries).rename(names)


def inverse_transform(fit: xr.Dataset, scores: xr.DataArray) -> xr.DataArray | xr.Dataset:
    """The curves that have these scores, μ(t) + Σ ξ_k φ_k(t), on the fit's grid.

    Parameters
    ----------
    fit
        The result of `fpca`.
    scores
        Along `component`: any of the fit's by label or, without labels, the first ones.

    Returns
    -------
    DataArray or Dataset
        A Dataset if the fit has several variables. Lazy if the scores are.

    Examples
    --------
    >>> import xfda
    >>> from xfda.curves.fpca import fpca
    >>> spectra = xfda.datasets.load_tecator().absorbance
    >>> fit = fpca(spectra, "wavelength", n_components=5)
    >>> bool(abs(inverse_transform(fit, transform(fit, spectra)) - spectra).max() < 0.05)
    True
    """
    opened, item = _opened(fit), Named.of(scores, "scores")
    formula, suffixes = opened.formula, suffixes_of(opened.formula)
    check_units(repr(item.name), item.units, score_units(formula, opened.options["scale"]))
    scores = item.array
    if "component" in scores.coords and not scores.coords["component"].dims:
        scores = scores.expand_dims("component")
    positions = _positions(opened, item.name, scores)
    columns = [
        scores.isel(component=i, drop=True).rename(f"{item.name}[{i}]")
        for i in range(len(positions))
    ]
    entries = {
        f"curves_{i}": Entry((Along(grid),), f"{term.name} rebuilt from scores", term.units)
        for i, (term, grid) in enumerate(zip(formula.curves, formula.grids, strict=True))
    }
    roles = [("predictor", Variable(str(column.name))) for column in columns]
    function = partial(rebuild, partial(components_in, suffixes), positions)
    found = apply_fit(opened, columns, roles, _state(opened), function, entries, compare=False)
    found = found.rename({key: t.name for key, t in zip(entries, formula.curves, strict=True)})
    return found if len(suffixes) > 1 else found[formula.curves[0].name]


def summary_of(fit: Fit) -> Summary:
    """The variance of each component, and how the curves were used."""
    formula = fit.formula
    methods = Counter(map(_method, *(_flags(fit, name) for name in _TREATMENTS)))
    listed = [
        f"{name} in {n:,} cell(s)" if len(methods) > 1 else name for name, n in methods.items()
    ]
    facts = {"method": ", ".join(listed)}
    facts |= sample_facts(fit) | {"total variance": typical(fit, "total_variance")}
    for term, suffix in zip(formula.curves, suffixes_of(formula), strict=True):
        for name in ("scale", "noise_variance"):
            if name + suffix in fit:
                facts[f"{name.replace('_', ' ')} of {term.name}"] = typical(fit, name + suffix)
    table = fit.public("explained_variance_ratio", "eigenvalues")
    shares = table["explained_variance_ratio"].variable
    table["cumulative_ratio"] = shares.dims, shares.cumsum("component", skipna=False).values
    names = ", ".join(term.name for term in formula.curves)
    return Summary(f"Functional principal components of {names}", facts, table, "component")


def _method(pace: bool, completed: bool, smoothed: bool) -> str:
    if pace and not completed:
        return "PACE"
    return "sample covariance" + " of smoothed curves" * smoothed + " completed by PACE" * completed


def _flags(fit: Fit, name: str) -> list[bool]:
    """Of the cells that were fitted. A fit of format 1 has only the option `smooth`."""
    fitted = fit.cells.values == 0
    values = (
        fit.dataset[name].values if name in fit else name == "smoothed" and fit.options["smooth"]
    )
    return (np.broadcast_to(values, fitted.shape)[fitted] == 1).tolist()


def _by_pace(fit: Fit) -> Array:
    return np.array(_flags(fit, "pace") or [False])


def _observed(
    fit: Fit, new: NewData, *, integrated: bool
) -> tuple[list[tuple[str, Variable]], tuple[Positions, ...]]:
    """The roles under which to read new curves on their own grids, and where those lie."""
    pairs = zip(fit.formula.curves, find_variables(fit.formula.curves, new), strict=True)
    found = [as_observed(term, item, integrated=integrated) for term, item in pairs]
    return [("predictor", term) for term, _ in found], tuple(positions for _, positions in found)


def _pace_state(fit: Fit) -> list[str]:
    flags = [name for name in ("pace", "status", "xfda_completed") if name in fit]
    return _state(fit, "noise_variance", "xfda_factors", "xfda_optimism") + flags


def _opened(fit: xr.Dataset) -> Fit:
    opened = Fit(fit)
    if opened.model != MODEL:
        raise ValueError(f"This is a {opened.model} fit. This method needs the result of fpca.")
    return opened


def _state(fit: Fit, *more: str) -> list[str]:
    stems = ("mean_curve", "eigenfunctions", "scale", *more)
    return [name for stem in stems for s in suffixes_of(fit.formula) if (name := stem + s) in fit]


def _positions(fit: Fit, name: str, scores: xr.DataArray) -> Array:
    if not scores.sizes.get("component"):
        raise ValueError(
            f"{name!r} needs the dim 'component', with at least one entry; its dims are "
            f"{list(scores.dims)}. Pass the result of transform, or rename the dim."
        )
    known, labels = fit.dataset.indexes["component"], labels_of(scores, "component")
    wanted = np.arange(1, scores.sizes["component"] + 1) if labels is None else labels
    positions = known.get_indexer(wanted)
    if (positions < 0).any():
        raise ValueError(
            f"{name!r} has the component {wanted[positions.argmin()]}, but the fit's are 1 to "
            f"{len(known)}. Select among those."
        )
    return positions
