"""Moving data through plain functions: reduce over samples, solve over cells, map over samples.

NumPy, file-backed and dask input all reach the same functions as a `Block`. dask is imported
only when some input is a dask array, or the result is to be lazy.
"""

from xfda.chunked.applying import apply_to_chunks, refuse_expressions
from xfda.chunked.blas import single_threaded_blas
from xfda.chunked.mapping import Output, map_pairs, map_samples
from xfda.chunked.solving import Procedure, reduce_cells, solve_cells
from xfda.chunked.summing import sum_samples
from xfda.chunked.table import Field, Table, is_chunked

__all__ = [
    "Field",
    "Output",
    "Procedure",
    "Table",
    "apply_to_chunks",
    "is_chunked",
    "map_pairs",
    "map_samples",
    "reduce_cells",
    "refuse_expressions",
    "single_threaded_blas",
    "solve_cells",
    "sum_samples",
]
