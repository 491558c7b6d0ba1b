"""Checks of plain arguments, with errors that list what is allowed."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xfda.inputs.arrays import Named, Sources, as_list, named, with_distinct_names
from xfda.inputs.clusters import COORDINATES, WAYS
from xfda.inputs.conley import Conley

Cluster = Sources | Conley
"""Labels of groups of samples, a list of two such, or places and a cutoff."""


def one_of(value: object, allowed: Collection[str], what: str) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{what} must be one of {list(allowed)}; got {value!r}.")


def share(value: object, what: str, *, closed: bool = False) -> float:
    """A number between 0 and 1, which it may equal if `closed`."""
    if isinstance(value, Real) and (0 <= float(value) <= 1 if closed else 0 < float(value) < 1):
        return float(value)
    raise ValueError(f"{what} must be a number between 0 and 1; got {value!r}.")


def gap_limit(max_missing: object) -> float:
    """The share of its domain that a curve may lack."""
    return share(max_missing, "max_missing", closed=True)


def penalty(lam: object, rules: Collection[str]) -> float | str:
    """One positive number, such as a lone fit's own `lam`, or the name of a rule."""
    if isinstance(lam, str):
        one_of(lam, rules, "lam, unless it is a number,")
        return lam
    number = lam.item() if isinstance(lam, xr.DataArray | np.ndarray) and lam.size == 1 else lam
    if not isinstance(number, Real) or not 0 < float(number) < np.inf:
        raise ValueError(f"lam must be one positive number, or one of {list(rules)}; got {lam!r}.")
    return float(number)


def is_robust(se: str) -> bool:
    one_of(se, ("robust", "model"), "se")
    return se == "robust"


def extra_inputs(sources: Mapping[str, Cluster | None], beside: list[Named]) -> dict[str, Named]:
    """Those of the weights, clusters and so on that were given, by role."""
    found: dict[str, Named] = {}
    for role, source in sources.items():
        if source is not None:
            is_cluster = role == "cluster"
            found |= (
                _cluster_inputs(source, beside) if is_cluster else _named({role: source}, beside)
            )
    return found


def _cluster_inputs(cluster: Cluster, beside: list[Named]) -> dict[str, Named]:
    if isinstance(cluster, Conley):
        values = cluster.lat, cluster.lon, xr.DataArray(float(cluster.cutoff))
        return _named(dict(zip((*COORDINATES, "cutoff"), values, strict=True)), beside)
    ways = as_list(cluster)
    if not 1 <= len(ways) <= len(WAYS) or any(isinstance(way, Conley) for way in ways):
        raise ValueError(
            "cluster= takes one variable, a list of two, or one xfda.Conley; got a list of "
            f"{len(ways)}. To give the labels themselves, wrap them in a DataArray."
        )
    return _named(dict(zip(WAYS, ways, strict=False)), beside)


def _named(sources: Mapping[str, Any], beside: list[Named]) -> dict[str, Named]:
    items = [named([source], role, beside)[0] for role, source in sources.items()]
    return dict(zip(sources, with_distinct_names(items), strict=True))
