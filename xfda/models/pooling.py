"""`pool=`: the passes over each pool of cells, and their results put together."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xfda.chunked import Field, Table, reduce_cells, refuse_expressions, solve_cells
from xfda.inputs.clusters import cluster_fields
from xfda.inputs.dims import Dims, as_dims
from xfda.inputs.frame import Frame
from xfda.inputs.watching import guarded
from xfda.numerics.blocks import Array, Arrays
from xfda.numerics.padding import widened
from xfda.numerics.pooling.fitting import COMMON_COVARIANCE, CellFits, PooledModel
from xfda.numerics.pooling.measuring import MeasuredPool, Measuring
from xfda.numerics.pooling.variances import pilot_cells
from xfda.numerics.screening.seen import SEEN
from xfda.numerics.status import Status

MOST_SHOCKS = 50
"""Independent samples are dealt into at most this many clusters, each of which costs a matrix in
every task. With 49 degrees of freedom, a 95% interval is within 3% of its narrowest."""


def pool_option(pool: Dims | None, family: str) -> dict[str, Any]:
    """What a fit saves of `pool=`."""
    dims = as_dims(pool)
    if dims and family != "gaussian":
        argument = "quantile=" if family == "quantile" else f"family={family!r}"
        raise ValueError(
            f"pool= is for least-squares fits, and cannot be combined with {argument}. Leave it "
            "out for a separate fit in each cell, or for a few cells use by= with a label of each."
        )
    if not all(isinstance(dim, str) for dim in dims):
        raise TypeError(f"pool must be the name of a cell dim, or a list of them; got {pool!r}.")
    return {"pool": tuple(dict.fromkeys(dims))} if dims else {}


def prepared(frame: Frame, model: PooledModel, *, ranges: bool) -> tuple[Frame, Any]:
    """With clusters that span the cells and, if it needs `ranges`, a basis that covers them all."""
    table, shocks = frame.table, model.dependence
    if unknown := [dim for dim in model.pool if dim not in table.cells]:
        raise ValueError(
            f"pool has {unknown}, but only cell dims can be pooled: those that are neither a grid "
            f"nor in sample_dims. Here they are {list(table.cells)}."
        )
    if model.design.groups:
        raise ValueError(
            "pool= gives each cell its own intercept, and takes no Fixed or Random term. For "
            "effects that span the cells, make the pooled dims sample_dims, and leave pool= out."
        )
    if frame.dependence.robust and not shocks.n_clusters:
        codes = np.arange(table.n_samples).reshape(*table.samples.values()) % MOST_SHOCKS
        fields = cluster_fields([xr.Variable(list(table.samples), codes)], table.n_samples)
        table = table.with_fields(*fields)
        shocks = replace(shocks, n_clusters=(min(table.n_samples, MOST_SHOCKS),))
    frame, model = replace(frame, table=table), replace(model, shocks=shocks)
    wholes = [_measured(each, model)[0].whole for each in _pools(table, model)] if ranges else []
    spans = [[np.ptp(extent.limits) for extent in whole.extents] for whole in wholes if whole]
    return frame, model.covering(np.array(spans), None) if spans else model


def solve_pools(table: Table, model: PooledModel, lazy: bool) -> dict[str, Any]:
    """As `solve_cells`. What a pool shares is computed at once, even if its cells are `lazy`."""
    found = [_solve_pool(each, model, lazy) for each in _pools(table, model)]
    if not lazy and all((each["status"] == Status.TOO_FEW_SAMPLES).all() for each in found):
        raise ValueError(
            f"Too few samples to fit {model.response_name!r} in any cell. Check sample_dims and "
            "missing values: pool= drops curves that lack more than max_missing of their domain. "
            "If they are sparse, pass the curves that fpca rebuilds."
        )
    refuse_expressions("pool= with compute=False", xr.DataArray(found[0]["status"]))
    apart = _apart(table, model)
    dims = [*apart, *(dim for dim in table.cells if dim in model.pool)]
    arrays = {}
    for name in list(found[0]):
        parts = [each.pop(name) for each in found]
        if len(widths := {part.shape[-1] for part in parts}) > 1:
            parts = [widened(part, max(widths)) for part in parts]
        whole = np.stack(parts) if len(parts) > 1 else parts[0]
        # Each part has the dims that are kept apart, with a length of 1.
        shape = [
            size for d, size in zip(table.cells, parts[0].shape, strict=False) if d not in apart
        ]
        whole = whole.reshape(*apart.values(), *shape, *parts[0].shape[len(dims) :])
        arrays[name] = whole.transpose(*map(dims.index, table.cells), *range(len(dims), whole.ndim))
    common = arrays[COMMON_COVARIANCE]
    arrays[COMMON_COVARIANCE] = np.broadcast_to(common, (*table.cells.values(), *common.shape[-2:]))
    return arrays


def stored_once(fit: xr.Dataset, pool: tuple[str, ...]) -> xr.Dataset:
    """The common effect's covariance in every cell would outweigh the rest of the fit."""
    once = fit[COMMON_COVARIANCE].variable.isel(dict.fromkeys(pool, 0))
    return fit.assign({COMMON_COVARIANCE: once.copy()})


def _apart(table: Table, model: PooledModel) -> dict[Hashable, int]:
    return {dim: size for dim, size in table.cells.items() if dim not in model.pool}


def _pools(table: Table, model: PooledModel) -> list[Table]:
    apart = _apart(table, model)
    return [
        table.isel({dim: slice(i, i + 1) for dim, i in zip(apart, index, strict=True)})
        for index in np.ndindex(*apart.values())
    ]


def _measured(table: Table, model: PooledModel) -> tuple[MeasuredPool, Arrays]:
    """With the arrays that say what was wild in each cell."""
    found = solve_cells(table, guarded(table, Measuring(model.design), model.design.is_exact))
    return MeasuredPool.of(model.design, found.pop("measured").ravel().tolist()), found


def _with_state(table: Table, arrays: Mapping[str, Array]) -> Table:
    fields = []
    for name, values in arrays.items():
        core = tuple(f"xfda_{name}_{axis}" for axis in range(1, values.ndim))
        shaped = values.reshape(*table.cells.values(), *values.shape[1:])
        fields.append(Field(name, xr.Variable((*table.cells, *core), shaped), core, is_state=True))
    return table.with_fields(*fields)


def _solve_pool(table: Table, model: PooledModel, lazy: bool) -> Arrays:
    measured, wild = _measured(table, model)
    seen = wild[SEEN].reshape(table.n_cells, *wild[SEEN].shape[-2:])
    table = _with_state(table, {**measured.own, "usable": measured.usable, SEEN: seen})
    training = model.training(model.design.learn(measured.whole)[1] if measured.whole else ())
    fits = CellFits(model, training, None)

    def fitted(candidates: Array) -> CellFits:
        if not candidates.any():
            return fits
        pilot = pilot_cells(candidates, model.design.prior, table.n_samples)
        pool = partial(reduce_cells, _with_state(table, {"pilot": pilot}))
        return replace(fits, shared=model.shared(pool, training, int(measured.usable.sum())))

    fits = fitted(measured.usable)
    if fits.shared is None and measured.whole:
        # The covariates were collinear in every cell that was tried.
        fits = fitted(solve_cells(table, fits)["status"].ravel() == Status.OK)
    common = fits.shared.common.total if fits.shared else model.blank()[COMMON_COVARIANCE]
    arrays = solve_cells(table, fits, lazy=lazy) | wild
    return arrays | {COMMON_COVARIANCE: np.expand_dims(common, tuple(range(len(table.cells))))}
