"""The inputs of one computation, and how a piece of them becomes blocks."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xfda.chunked.lagging import Windows, windowed
from xfda.numerics.blocks import Array, Block, Statistic, merged

Sizes = Mapping[Hashable, int]
Region = Mapping[Hashable, slice]

BLOCK_VALUES = 2**19
"""Input values in a block: small enough for the cache, large enough to hide Python's overhead."""

TASK_VALUES = 2**22
"""Input values that a task reads at once, unless the user's own chunks are larger."""


@dataclass(frozen=True)
class Field:
    """One input.

    Attributes
    ----------
    role
        "predictor", or the key under which a `Block` holds it.
    core_dims
        The dims that a block always holds whole, in order.
    prepare
        Turns raw (cells, samples, *core) values into what the numerics expect.
    is_state
        Whether it belongs to a cell and not to a sample.
    windows
        If the variable is a series. Its first core dim is then that of the lags, which it lacks.
    """

    role: str
    variable: xr.Variable
    core_dims: tuple[Hashable, ...] = ()
    prepare: Callable[[Array], Array] = np.asarray
    is_state: bool = False
    windows: Windows | None = None

    @property
    def sizes(self) -> dict[Hashable, int]:
        """Of the values that are read."""
        lags = {self.core_dims[0]: len(self.windows.lags)} if self.windows else {}
        return {**self.variable.sizes, **lags}

    @property
    def in_memory(self) -> bool:
        return _held(self.variable) is not None

    def read(self, region: Region) -> Array:
        if self.windows is None:
            return _values(self.variable, region)
        dim = self.windows.dim
        reach, starts = self.windows.reach(region.get(dim, slice(None)))
        values = _values(self.variable, {**region, dim: reach})  # type: ignore[dict-item]
        return windowed(values, starts, self.variable.dims.index(dim), len(self.windows.lags))


@dataclass(frozen=True)
class Table:
    """Fields over cell dims and sample dims. A field is broadcast along those that it lacks.

    `derived` is the number of values that the numerics add to each sample, which a block must
    leave room for. `summed` is the number in a pass's sums, where that grows with the data.
    """

    fields: tuple[Field, ...]
    cells: Sizes
    samples: Sizes
    derived: int = 0
    summed: int = 0

    @property
    def sizes(self) -> dict[Hashable, int]:
        return {**self.cells, **self.samples}

    @property
    def n_cells(self) -> int:
        return math.prod(self.cells.values())

    @property
    def n_samples(self) -> int:
        return math.prod(self.samples.values())

    @cached_property
    def is_lazy(self) -> bool:
        return any(is_chunked(field.variable) for field in self.fields)

    @cached_property
    def width(self) -> int:
        """The number of values that one sample has in one cell."""
        return sum(
            math.prod(field.sizes[dim] for dim in field.core_dims)
            for field in self.fields
            if not field.is_state
        )

    @cached_property
    def layout(self) -> "Layout":
        readers = tuple(
            _Reader(f.role, tuple(f.sizes), f.core_dims, f.prepare, f.is_state) for f in self.fields
        )
        return Layout(readers, tuple(self.cells), tuple(self.samples), self.derived)

    def with_fields(self, *fields: Field) -> "Table":
        return replace(self, fields=self.fields + fields)

    def isel(self, region: Region) -> "Table":
        """Some cells of the table, still unread."""

        def narrowed(sizes: Sizes) -> Sizes:
            return {d: len(range(n)[region.get(d, slice(None))]) for d, n in sizes.items()}

        fields = tuple(replace(f, variable=_cut(f.variable, region)) for f in self.fields)
        return replace(
            self, fields=fields, cells=narrowed(self.cells), samples=narrowed(self.samples)
        )

    def read(self, region: Region) -> "Piece":
        """Read a region. Slicing comes first, so that a file is never read whole."""
        return self.layout.piece([field.read(region) for field in self.fields])


def _cut(variable: xr.Variable, region: Region) -> xr.Variable:
    return variable[tuple(region.get(dim, slice(None)) for dim in variable.dims)]


def _held(variable: xr.Variable) -> Array | None:
    """The array, if it is in memory. The public `data` would read a file whole."""
    data = getattr(variable, "_data", None)
    return data if type(data) is np.ndarray else None


def is_chunked(variable: xr.Variable) -> bool:
    """xarray's own `chunks` takes a hundred times as long to say that an array in memory is not."""
    return _held(variable) is None and variable.chunks is not None


def _values(variable: xr.Variable, region: Region) -> Array:
    """NumPy slices an array in memory a hundred times sooner than xarray does."""
    if (data := _held(variable)) is None:
        return _cut(variable, region).values
    place: Any = (*(region.get(dim, slice(None)) for dim in variable.dims), ...)
    return data[place]


@dataclass(frozen=True)
class _Reader:
    role: str
    dims: tuple[Hashable, ...]
    core_dims: tuple[Hashable, ...]
    prepare: Callable[[Array], Array]
    is_state: bool


@dataclass(frozen=True)
class Layout:
    """A table without its data: small enough to send to workers."""

    readers: tuple[_Reader, ...]
    cell_dims: tuple[Hashable, ...]
    sample_dims: tuple[Hashable, ...]
    derived: int

    def piece(self, raw: Sequence[Array]) -> "Piece":
        """Arrange one raw array for each field as (cells or 1, samples or 1, *core)."""
        sizes = {
            dim: size
            for reader, values in zip(self.readers, raw, strict=True)
            for dim, size in zip(reader.dims, np.shape(values), strict=True)
        }
        groups = [{dim: sizes[dim] for dim in dims} for dims in (self.cell_dims, self.sample_dims)]
        flat = tuple(
            _flatten(np.asarray(values), reader, groups)
            for reader, values in zip(self.readers, raw, strict=True)
        )
        return Piece(self, flat, tuple(groups[0].values()), tuple(groups[1].values()))


def _flatten(values: Array, reader: _Reader, groups: Sequence[Sizes]) -> Array:
    outer = [dim for group in groups for dim in group]
    order = [reader.dims.index(dim) for dim in (*outer, *reader.core_dims) if dim in reader.dims]
    absent = [axis for axis, dim in enumerate(outer) if dim not in reader.dims]
    values = np.expand_dims(values.transpose(order), absent)
    core = values.shape[len(outer) :]
    shapes = [
        tuple(group.values()) if group.keys() & set(reader.dims) else (1,) * len(group)
        for group in groups
    ]
    values = np.broadcast_to(values, (*shapes[0], *shapes[1], *core))
    return values.reshape(math.prod(shapes[0]), math.prod(shapes[1]), *core)


@dataclass(frozen=True)
class Piece:
    """A region of a table, in memory."""

    layout: Layout
    values: tuple[Array, ...]
    cell_shape: tuple[int, ...]
    sample_shape: tuple[int, ...]

    @property
    def n_cells(self) -> int:
        return math.prod(self.cell_shape)

    @property
    def n_samples(self) -> int:
        return math.prod(self.sample_shape)

    def values_each(self, *, state: bool) -> int:
        """The number of values in one cell's state, or in one sample."""
        return (0 if state else self.layout.derived) + sum(
            math.prod(values.shape[2:])
            for reader, values in zip(self.layout.readers, self.values, strict=True)
            if reader.is_state == state
        )

    def masked(self) -> Array:
        """The cells in which some input of the samples is NaN throughout."""
        masked = np.zeros(self.n_cells, bool)
        for reader, values in zip(self.layout.readers, self.values, strict=True):
            if values.dtype.kind == "f" and values.size and len(values) > 1 and not reader.is_state:
                empty = np.isnan(np.moveaxis(values, 0, -1)[(0,) * (values.ndim - 1)])
                for cell in np.flatnonzero(empty & ~masked):
                    empty[cell] = np.isnan(values[cell]).all()
                masked |= empty
        return masked

    def count(self, cells: slice | Array) -> int:
        return len(range(self.n_cells)[cells] if isinstance(cells, slice) else cells)

    def block(self, cells: slice | Array = slice(None), samples: slice = slice(None)) -> Block:
        shape = self.count(cells), len(range(self.n_samples)[samples])
        predictors, named, state = [], {}, {}
        for reader, values in zip(self.layout.readers, self.values, strict=True):
            values = values if values.shape[1] == 1 else values[:, samples]
            values = reader.prepare(values if values.shape[0] == 1 else values[cells])
            if reader.is_state:
                state[reader.role] = np.broadcast_to(values[:, 0], (shape[0], *values.shape[2:]))
                continue
            if values.shape[:2] != shape:
                values = np.broadcast_to(values, shape + values.shape[2:])
            if reader.role == "predictor":
                predictors.append(values)
            else:
                named[reader.role] = values
        return Block(tuple(predictors), named, state)

    def sample_runs(self, n_cells: int, min_samples: int = 1) -> list[slice]:
        """Even runs of samples, each of which makes a block of `n_cells` cells."""
        most = max(BLOCK_VALUES // max(self.values_each(state=False) * n_cells, 1), min_samples)
        return runs(self.n_samples, most)

    def reduce(
        self, statistic: Callable[[Block], Statistic], cells: slice | Array = slice(None)
    ) -> Statistic:
        return merged(map(statistic, self.blocks(cells)))

    def blocks(self, cells: slice | Array = slice(None)) -> Iterator[Block]:
        # A statistic may be as large as dozens of samples, and each block pays to merge one.
        for samples in self.sample_runs(self.count(cells), min_samples=64):
            yield self.block(cells, samples)


def runs(size: int, most: int) -> list[slice]:
    """Cut range(size) into the fewest even runs of at most `most`; one empty run if size is 0."""
    count = max(-(-size // most), 1)
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


def tile_shape(sizes: Sizes, most: int) -> dict[Hashable, int]:
    """A tile of at most `most` elements (or of one), whole along the last dims first."""
    shape = {}
    for dim in reversed(list(sizes)):
        shape[dim] = max(min(sizes[dim], most), 1)
        most //= shape[dim]
    return {dim: shape[dim] for dim in sizes}


def tiles(sizes: Sizes, most: int) -> list[Region]:
    """Regions of at most `most` elements that cover `sizes`."""
    return _regions({dim: runs(sizes[dim], step) for dim, step in tile_shape(sizes, most).items()})


def chunk_regions(chunks: Mapping[Hashable, tuple[int, ...]]) -> list[Region]:
    """The region of each chunk, in C order."""
    edges = {dim: itertools.accumulate(sizes, initial=0) for dim, sizes in chunks.items()}
    return _regions({dim: [slice(*e) for e in itertools.pairwise(edges[dim])] for dim in chunks})


def _regions(cuts: Mapping[Hashable, Sequence[slice]]) -> list[Region]:
    return [dict(zip(cuts, slices, strict=True)) for slices in itertools.product(*cuts.values())]
