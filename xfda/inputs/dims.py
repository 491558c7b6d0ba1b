"""The role of each dim: a curve's grid, the samples, or cells."""

from collections.abc import Hashable, Sequence

from xfda.inputs.arrays import Named

Dims = Hashable | Sequence[Hashable]
Sizes = dict[Hashable, int]


def as_dims(dims: Dims | None) -> list[Hashable]:
    if dims is None:
        return []
    return list(dims) if isinstance(dims, list | tuple) else [dims]


def one_dim(dim: Dims | None, argument: str = "dim") -> Hashable:
    """For the operations that take no maps."""
    if not isinstance(dim, list | tuple):
        return dim
    if len(dim) != 1:
        raise ValueError(
            f"This takes curves along one dim, but got {argument}={list(dim)}. Maps are for plafm, "
            "plfm, concurrent_ridge, fpca, norm, inner and distance. Name one dim, to treat each "
            "line of the map as a curve."
        )
    return dim[0]


def grid_dim(
    curve: Named,
    dim: Hashable | None,
    others: Sequence[Hashable],
    argument: str = "dim",
    *,
    maps: bool = False,
) -> Hashable:
    """`dim` if given, or else the curve's one dim that is not among `others`."""
    dim = one_dim(dim, argument)
    if dim is not None:
        if dim not in curve.dims:
            raise ValueError(
                f"{curve.name!r} has no dim {dim!r}. Set {argument}= to one of {list(curve.dims)}."
            )
        return dim
    candidates = [candidate for candidate in curve.dims if candidate not in others]
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise ValueError(
            f"{curve.name!r} has no dim left to be its grid: its dims {list(curve.dims)} all index "
            "samples or cells. Check sample_dims. In a regression, scalars go in covariates=, and "
            "a response that is a curve needs concurrent_ridge or function_on_function."
        )
    raise ValueError(
        f"Cannot tell which dim of {curve.name!r} is its grid. Set {argument}= to one of "
        f"{candidates}" + ", or to a list of two for a map" * maps + "."
    )


def grid_or_map(curve: Named, dim: Dims | None, others: Sequence[Hashable]) -> Hashable:
    """As `grid_dim`, or the pair of a map's dims."""
    dims = as_dims(dim)
    if len(dims) == 2 and dims[0] != dims[1]:
        return tuple(grid_dim(curve, each, others) for each in dims)
    if isinstance(dim, list | tuple) and len(dims) != 1:
        raise ValueError(
            f"A grid has one dim, or two different ones for a map; got dim={dims}. Pass each level "
            f"of {curve.name!r} as a map of its own, or reduce it over one dim."
        )
    return grid_dim(curve, dim, others, maps=True)


def outer_sizes(inputs: Sequence[Named], grid_dims: Sequence[Hashable]) -> Sizes:
    """The sizes of all dims but the grids, in order of first appearance."""
    return {
        dim: size
        for item in inputs
        for dim, size in item.array.sizes.items()
        if dim not in grid_dims
    }


def cells_and_samples(
    inputs: Sequence[Named], grid_dims: Sequence[Hashable], sample_dims: Dims | None
) -> tuple[Sizes, Sizes]:
    """Split the dims that are not grids. The first input has to have every sample dim."""
    sizes = outer_sizes(inputs, grid_dims)
    lead = inputs[0]
    candidates = [dim for dim in lead.dims if dim in sizes]
    chosen = as_dims(sample_dims)
    if not candidates:
        raise ValueError(
            f"{lead.name!r} has no dim for samples: its dims are {list(lead.dims)}. Pass several "
            "samples along one dim."
        )
    if not chosen and len(candidates) > 1:
        raise ValueError(
            f"Cannot tell which dims of {lead.name!r} index the samples. Set sample_dims= to one "
            f"or more of {candidates}; each remaining dim gets a separate fit."
        )
    if unknown := [dim for dim in chosen if dim not in candidates]:
        raise ValueError(
            f"sample_dims has {unknown}, but the samples of {lead.name!r} can only lie along "
            f"{candidates}."
        )
    samples = {dim: sizes[dim] for dim in candidates if dim in (chosen or candidates)}
    return {dim: size for dim, size in sizes.items() if dim not in samples}, samples
