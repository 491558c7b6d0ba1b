"""Opening a fit whose cells xarray may have selected, masked, combined or computed with."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xfda.chunked import is_chunked
from xfda.numerics.blocks import Array
from xfda.numerics.records import PRIVATE
from xfda.numerics.status import Status
from xfda.results import seal
from xfda.results.seal import Spec

_REMEDY = "Use the fit as it was returned or saved; only cells may be selected."
_CHANGED = (
    "The numbers of this fit have been changed, as by arithmetic or by a reduction over its cells, "
    "so they describe no model. Compute with its variables or results instead, as in "
    "fit.coef.mean(), or fit again. Cells may be selected, masked with where, and concatenated."
)
_DIFFERENT = (
    "The fits combined here differ in their model: in family, inputs, units, grids, categories, "
    "terms, options or format. Use each on its own, or combine their results."
)


@dataclass(frozen=True)
class Opened:
    """A fit as one call would have returned it.

    If it `is_mixed`, the terms of its cells learnt different bases or levels. The spec and the
    shared arrays are then those of its first cell.
    """

    dataset: xr.Dataset
    spec: Spec
    is_mixed: bool = False


def opened(dataset: xr.Dataset, spec: Spec) -> Opened:
    """`spec` is that of the attrs, and so of the first fit that went into the Dataset."""
    _check_own_dims(dataset, spec)
    if dataset.attrs["xfda_format"] == 1:
        return _unsealed(dataset, spec)
    _check_present(dataset, [*seal.PER_CELL, seal.PACKED_SPEC])
    small = [n for n in ("status", *seal.PER_CELL, *seal.checked_names(spec)) if n in dataset]
    if lazy := [name for name in small if is_chunked(dataset.variables[name])]:
        dataset = dataset.assign(dataset[lazy].compute().data_vars.variables)
    # Unless told otherwise, concat may keep once what all the fits agree on.
    cells = _cell_sizes(dataset, spec, small)
    status, design, layout, checksum = (
        dataset.variables[name].set_dims(cells) for name in ("status", *seal.PER_CELL)
    )
    # A masked cell that was opened before has no seal, and the status of a cell without data.
    blank = np.isnan(design.values) & (status.values == Status.TOO_FEW_SAMPLES)
    kept = _kept(np.where(blank, np.nan, status.values))
    if np.isnan(design.values[kept]).any():
        raise ValueError(_DIFFERENT)
    layouts, firsts = np.unique(layout.values[kept], return_index=True)
    places = [dict(zip(cells, place, strict=True)) for place in np.argwhere(kept)[firsts]]
    specs = [_own_spec(dataset, place) for place in places]
    if any(own["design"] != spec["design"] for own in specs):
        raise ValueError(_DIFFERENT)
    if any((own["labels"], own["dims"]) != (specs[0]["labels"], specs[0]["dims"]) for own in specs):
        raise ValueError(
            "The fits combined here hold different variables or numbers of components. Select one "
            "cell, or give them all the same n_components and method."
        )

    spec = specs[0]
    if status.dims != dataset.variables["status"].dims:
        dataset = dataset.assign(status=status)
    dataset = _with_shared_of(_whole(dataset, spec), spec, places[0])
    tolerance = (
        1e-5 if any(dataset.variables[name].dtype == np.float32 for name in small) else 1e-11
    )
    found = seal.checksum_of(dataset.variables, spec)
    if not np.allclose(found[kept], checksum.values[kept], rtol=tolerance, atol=0):
        raise ValueError(_CHANGED)
    # A concatenation may have kept only the first fit's packed spec and shared arrays.
    if (
        design.values[kept]
        != seal.design_digest(dataset.attrs["xfda_model"], dataset.variables, spec)
    ).any():
        raise ValueError(_DIFFERENT)
    if seal.layout_digest(dataset.variables, spec) != layouts[0]:
        raise ValueError(
            "The fits combined here lost the bases or levels in which they differ. Combine them "
            'with xr.concat(fits, dim, data_vars="all", join="outer").'
        )
    return Opened(_with_blanks(dataset, spec), spec, len(layouts) > 1)


def _unsealed(dataset: xr.Dataset, spec: Spec) -> Opened:
    """Without a seal, only the arrays that its cells share can show that they differ."""
    if seal.DESIGN in dataset:
        raise ValueError(_DIFFERENT)
    dataset = _whole(dataset, spec)
    cells, kept = _cell_sizes(dataset, spec, ["status"]), _kept(dataset.variables["status"].values)
    first = _with_shared_of(dataset, spec, dict(zip(cells, np.argwhere(kept)[0], strict=True)))
    for name, dims in spec["shared"].items():
        apart = abs(dataset.variables[name] - first.variables[name])
        if (apart > 1e-12 + 1e-9 * abs(first.variables[name])).any():
            raise ValueError(_DIFFERENT)
        if "_grid_" in name and np.unique(first[name]).size < first.sizes[dims[0]]:
            raise ValueError(_CHANGED)
    counts = [name for name in spec["dims"] if name.startswith("n_")]
    if any((dataset.variables[name] % 1 > 0).any() for name in ("status", "n_obs")):
        raise ValueError(_CHANGED)
    return Opened(_with_blanks(first, {**spec, "integers": counts}), spec)


def _check_own_dims(dataset: xr.Dataset, spec: Spec) -> None:
    """Before anything is read: combining by coordinates may have made a fit of any size."""
    _check_present(dataset, ["status"])
    spoilt = [dim for dim in dataset.variables["status"].dims if dim in spec["sizes"]]
    if spoilt:
        raise ValueError(
            f"This fit was masked or combined along {spoilt[0]!r}, which is not a dim of its "
            "cells. Mask whole cells or one variable. Combine no fits that differ in their "
            'model, and give open_mfdataset combine="nested" and a concat_dim.'
        )


def _cell_sizes(dataset: xr.Dataset, spec: Spec, names: list[str]) -> dict[Hashable, int]:
    sizes = {dim: n for name in names for dim, n in dataset.variables[name].sizes.items()}
    return {dim: size for dim, size in sizes.items() if dim not in spec["sizes"]}


def _kept(status: Array) -> Array:
    """The cells that neither `where` nor an outer join has masked."""
    kept = ~np.isnan(status)
    if not kept.any():
        raise ValueError("Every cell of this fit is masked or gone. Select one that was kept.")
    return kept


def _own_spec(dataset: xr.Dataset, place: Mapping[Hashable, int]) -> Spec:
    words = dataset.variables[seal.PACKED_SPEC].isel(place, missing_dims="ignore").values
    if (spec := seal.unpacked(words)) is None:
        raise ValueError(_CHANGED)
    return spec


def _with_shared_of(dataset: xr.Dataset, spec: Spec, place: Mapping[Hashable, int]) -> xr.Dataset:
    """Concatenating and masking repeat what the cells share."""
    shared = {name: dataset.variables[name] for name in spec["shared"]}
    once = {
        name: variable.isel(place, missing_dims="ignore").compute()
        for name, variable in shared.items()
        if place.keys() & variable.dims or is_chunked(variable)
    }
    return dataset.assign(once) if once else dataset


def _with_blanks(dataset: xr.Dataset, spec: Spec) -> xr.Dataset:
    """Masked cells as cells without data, and integers as integers again."""
    blank = dict.fromkeys(spec["integers"], 0) | {"status": Status.TOO_FEW_SAMPLES.value}
    filled = {
        name: variable.fillna(value).astype(int)
        for name, value in blank.items()
        if (variable := dataset.variables[name]).dtype.kind == "f"
    }
    return dataset.assign(filled) if filled else dataset


def _whole(dataset: xr.Dataset, spec: Spec) -> xr.Dataset:
    """With the empty variables that files cannot hold, and without an outer join's padding."""
    sizes, labels, dims = spec["sizes"], spec["labels"], spec["dims"] | spec["shared"]
    cells = dataset.variables["status"].sizes if "status" in dataset else {}
    for name, own in dims.items():
        if name not in dataset and not all(sizes[dim] for dim in own):
            shape = {**(cells if name in spec["dims"] else {}), **{dim: sizes[dim] for dim in own}}
            dataset = dataset.assign({name: (list(shape), np.empty(list(shape.values())))})
    if empty := {dim: np.array([], object) for dim in labels if not labels[dim]}:
        dataset = dataset.assign_coords(empty)
    _check_present(dataset, list(dims))
    paddable, found = [d for d in sizes if d.startswith(PRIVATE) or d in labels], dataset.sizes
    if padded := {dim: slice(sizes[dim]) for dim in paddable if found.get(dim, 0) > sizes[dim]}:
        dataset = dataset.isel(padded)
    for name, own in dims.items():
        for dim in own:
            if dataset.variables[name].sizes.get(dim) != sizes[dim]:
                raise ValueError(
                    f"{name!r} should have {sizes[dim]} entries along {dim!r}. {_REMEDY}"
                )
    for dim, expected in labels.items():
        if dim not in dataset.coords or dataset.variables[dim].values.tolist() != expected:
            raise ValueError(f"The labels along {dim!r} should be {expected}. {_REMEDY}")
    return dataset


def _check_present(dataset: xr.Dataset, names: list[str]) -> None:
    for name in names:
        if name not in dataset.variables:
            raise ValueError(f"This fit lacks its variable {name!r}. {_REMEDY}")
