"""The methods of an FPCA fit."""

from functools import partial

import numpy as np
import xarray as xr

from xfda.curves.fpca.contents import MODEL, components_in, score_units, suffixes_of
from xfda.inputs.arrays import Named, labels_of
from xfda.inputs.grids import check_units
from xfda.inputs.new_data import NewData
from xfda.inputs.variables import Variable
from xfda.numerics.blocks import Array
from xfda.numerics.fpca.scores import Scoring, rebuild
from xfda.numerics.screening.samples import GapRule
from xfda.results.format import Fit
from xfda.results.labels import Along, Entry
from xfda.results.samples import apply_fit
from xfda.results.summary import Summary, sample_facts, typical


def transform(fit: xr.Dataset, new: NewData) -> xr.DataArray:
    """The scores of curves, ξ_k = ∫ (X(t) − μ(t)) φ_k(t) dt; under PACE, E[ξ_k | observed values].

    Parameters
    ----------
    fit
        The result of `fpca`.
    new
        A Dataset with the variable names of the fit, or the curves as DataArrays. Curves on
        another grid are interpolated if it covers the fit's and is at most twice as coarse.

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
    scoring = Scoring(
        tuple(GapRule(grid.domain, gap) for grid, gap in zip(formula.grids, gaps, strict=True)),
        tuple(grid.length for grid in formula.grids),
        partial(components_in, suffixes_of(formula)),
    )
    state = _state(opened, "noise_variance", "xfda_factors")
    entry = Entry(("component",), "score", score_units(formula, opened.options["scale"]))
    roles = [("predictor", term) for term in formula.curves]
    found = apply_fit(opened, new, roles, [*state, "pace", "status"], scoring, {"scores": entry})
    return found["scores"]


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
    found = apply_fit(opened, columns, roles, _state(opened), function, entries)
    found = found.rename({key: t.name for key, t in zip(entries, formula.curves, strict=True)})
    return found if len(suffixes) > 1 else found[formula.curves[0].name]


def summary_of(fit: Fit) -> Summary:
    """The variance of each component, and how the curves were used."""
    formula = fit.formula
    pace = fit.dataset["pace"].values[fit.cells.values == 0] == 1
    dense = f"sample covariance{' of smoothed curves' * fit.options['smooth']}"
    method = f"PACE in {pace.sum():,} cell(s), elsewhere {dense}" if pace.any() else dense
    facts = {"method": "PACE (conditional expectation)" if pace.size and pace.all() else method}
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
