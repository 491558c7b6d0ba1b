"""How the fit of a cell ended."""

from collections.abc import Iterable, Mapping
from enum import IntEnum

import numpy as np

from xfda.numerics.blocks import Array, Arrays


class Status(IntEnum):
    OK = 0
    TOO_FEW_SAMPLES = 1
    COLLINEAR = 2
    NOT_CONVERGED = 3
    SEPARATED = 4
    TOO_SPARSE = 5


def unfitted(shapes: Mapping[str, tuple[int, ...]], counts: Iterable[str]) -> Arrays:
    """The results of a cell without data: NaN in these shapes, and zero for these counts."""
    blank = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    blank |= {name: np.array(0) for name in counts}
    return blank | {"status": np.array(Status.TOO_FEW_SAMPLES, np.int8), "culprit": np.array(-1)}


def repeated(blank: Arrays, n_cells: int) -> Arrays:
    """A blank result for each cell."""
    return {name: np.repeat(values[None], n_cells, axis=0) for name, values in blank.items()}


def fill_in(results: Arrays, cells: Array, found: Arrays, status: Array) -> None:
    """Record the `status` of `cells`, and what was found for those among them that are OK."""
    ok = status == Status.OK
    for name, values in found.items():
        if ok.sum() == len(results["status"]):
            results[name] = np.asarray(values, results[name].dtype)
        else:
            results[name][cells[ok]] = values[ok]
    results["status"][cells] = status
