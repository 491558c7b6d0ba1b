"""What each cell carries to show which fit it came from, and that it is unchanged.

xarray keeps the attrs of only the first of the fits that it combines, and keeps them through
arithmetic, so attrs can show neither.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xfda.chunked import Field, Output, Table, map_samples
from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.records import PRIVATE

Spec = dict[str, Any]
Variables = Mapping[Any, xr.Variable]

DESIGN = "xfda_design"
LAYOUT = "xfda_layout"
CHECKSUM = "xfda_checksum"
PACKED_SPEC = "xfda_packed_spec"
PER_CELL = (DESIGN, LAYOUT, CHECKSUM)

_PAGE = 2048
"""A packed spec is padded to a multiple of these bytes, so that most fits agree in its length."""


def seal_of(variables: Variables, spec: Spec) -> dict[str, xr.Variable]:
    cells, packed = variables["status"].sizes, zlib.compress(json.dumps(spec).encode())
    words = np.frombuffer(packed + bytes(-len(packed) % _PAGE), "<i2").astype(np.int16)

    def each(digest: int) -> Array:
        return np.full(tuple(cells.values()), digest, np.int32)

    seal = {
        DESIGN: (cells, each(spec["design"]), "digest of the model as it was asked for"),
        LAYOUT: (
            cells,
            each(layout_digest(variables, spec)),
            "digest of the spec and the shared arrays",
        ),
        CHECKSUM: (cells, checksum_of(variables, spec), "checksum of the estimates"),
        PACKED_SPEC: (["xfda_word"], words, "the spec, compressed"),
    }
    return {k: xr.Variable(list(dims), v, {"long_name": n}) for k, (dims, v, n) in seal.items()}


def unpacked(words: Array) -> Spec | None:
    """None if the words have been changed."""
    words = words[~np.isnan(words)]
    try:
        return json.loads(zlib.decompress(words.round().astype("<i2").tobytes()))
    except zlib.error:
        return None


def design_digest(model: str, variables: Variables, spec: Spec) -> int:
    """A digest of what the user chose. It leaves out what the terms learnt from the data."""
    formula = spec["formula"]
    inputs = [formula["response"], *formula["predictors"], *formula["extras"].values()]
    chosen = [
        model,
        [(v["name"], v["units"], v["grid"]) for v in inputs if v],
        [v["levels"] for v in formula["predictors"] if not v["labels"]],
        [formula[key] for key in ("sample_dims", "intercept", "serial", "cutoff")],
        {name: option for name, option in spec["options"].items() if name != "terms"},
    ]
    grids = [np.sort(variables[name].values) for name in spec["shared"] if "_grid_" in name]
    return _digest(chosen, grids)


def layout_digest(variables: Variables, spec: Spec) -> int:
    """A digest of all that the cells of one call share."""
    arrays = {name: dims for name, dims in spec["shared"].items() if "_grid_" not in name}
    return _digest(spec, [variables[n].transpose(*dims).values for n, dims in arrays.items()])


def _digest(described: Any, arrays: list[Array]) -> int:
    """Of 24 bits, and of single precision, so that it survives in a file of float32."""
    digest = zlib.crc32(json.dumps(described).encode())
    for values in arrays:
        digest = zlib.crc32(values.astype("<f4").tobytes(), digest)
    return digest % 2**24


def checked_names(spec: Spec) -> list[str]:
    """The small public variables: reading every cell's covariance would slow each use."""
    return [
        name
        for name, dims in spec["dims"].items()
        if not name.startswith(PRIVATE) and (len(dims) < 2 or name == "coef")
    ]


def checksum_of(variables: Variables, spec: Spec) -> Any:
    """1 + Σ over variables of log(1 + Σ|values|), for each cell; lazy if the fit is.

    It is not linear, so no sum, mean or multiple of cells has the right one. It is continuous, so
    fits that agree to rounding agree in it too, and it ignores the order of a grid.
    """
    dims: Mapping[str, list[str]] = spec["dims"]
    fields = [Field(name, variables[name], tuple(dims[name])) for name in checked_names(spec)]
    table = Table(tuple(f for f in fields if f.variable.size), {}, variables["status"].sizes)
    return map_samples(table, _checksum, {CHECKSUM: Output()})[CHECKSUM]


def _checksum(block: Block) -> Arrays:
    total = np.ones(block.shape)
    for values in block.named.values():
        sizes = np.abs(values, dtype=float).reshape(*block.shape, -1)
        total += np.log1p(sizes.sum(-1, where=np.isfinite(sizes)))
    return {CHECKSUM: total}
