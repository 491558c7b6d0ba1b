"""How the fit of a cell ended."""

from enum import IntEnum

import numpy as np

from xfda.numerics.blocks import Array, Arrays


class Status(IntEnum):
    OK = 0
    TOO_FEW_SAMPLES = 1
    COLLINEAR = 2
    NOT_CONVERGED = 3
    SEPARATED = 4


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
