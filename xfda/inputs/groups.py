"""Declaring effects for the levels of a group, and what the labels say of the design."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import compress
from typing import ClassVar

import numpy as np
import xarray as xr

from xfda.inputs.arrays import Named, Source, Sources, as_list
from xfda.inputs.declarations import Context, Declaration, Request
from xfda.inputs.frame import Frame, Input
from xfda.inputs.variables import LEVELS, Variable
from xfda.numerics.blocks import Array
from xfda.numerics.groups.elimination import MAX_OTHERS
from xfda.numerics.groups.layout import Groups
from xfda.numerics.terms.grouped import GroupTerm
from xfda.numerics.terms.protocol import Term

LEAK = 0.2
"""Where effects that span the folds take more than this share of the samples' degrees of freedom,
they carry a held-out fold's noise into the others, and its error says little."""


@dataclass(frozen=True, eq=False)
class Grouping(Declaration):
    x: Sources = field(init=False, repr=False)
    by: None = field(init=False, repr=False, default=None)
    group: Sources
    _: KW_ONLY
    slope: Sources | None = None

    SOURCES = ("group", "slope")
    RANDOM: ClassVar[bool]

    def __post_init__(self) -> None:
        if not as_list(self.group):
            raise ValueError(f"{type(self).__name__} needs a variable that labels the groups.")
        object.__setattr__(self, "x", self.group)

    @property
    def inputs(self) -> list[Source]:
        return as_list(self.group) + as_list(self.slope)

    def input(self, role: str, item: Named, response: Input) -> Input:
        if role == "slope":
            return Input(item)
        return Input(Named(LEVELS + item.name, item.array.compute(), None), labels=True)

    def term(self, variables: Sequence[Variable], context: Context) -> Term:
        count = len(as_list(self.group))
        for variable in variables[count:]:
            if variable.levels is not None:
                raise ValueError(
                    f"slope= needs numbers or dates, but {variable.name!r} is categorical. For an "
                    "effect of each combination, give both as the group, in a list."
                )
        return GroupTerm(
            name=":".join(variable.source for variable in variables[:count]),
            inputs=tuple(variable.name for variable in variables),
            random=self.RANDOM,
            digest=np.array([zlib.crc32(repr([v.levels for v in variables]).encode()) >> 1]),
            counts=tuple(len(variable.levels or ()) for variable in variables[:count]),
        )


def resolved_with_levels(
    request: Request, most_features: int
) -> tuple[Frame, list[Declaration], tuple[Term, ...]]:
    """As `Request.resolved`, with the combinations that occur, and how levels meet the clusters."""
    groupings = [each for each in request.declarations if isinstance(each, Grouping)]
    if not groupings:
        return request.resolved(most_features)
    if request.options["lam"] == "loo":
        raise ValueError('lam="loo" cannot leave a sample out of its level\'s effect. Use "gcv".')
    # Fixed effects hold a constant, wanted or not.
    intercept = request.intercept or not all(each.RANDOM for each in groupings)
    frame, declarations, terms = replace(request, intercept=intercept).resolved(most_features)
    terms = tuple(_combined(frame, t) if isinstance(t, GroupTerm) else t for t in terms)
    groups = Groups(tuple(term for term in terms if isinstance(term, GroupTerm)))
    _check(groups)
    clusters = {each.role: each.variable for each in frame.table.fields}
    levels = [_of_codes(frame, term, term.levels) for term in groups.terms]
    _check_variances(groups, levels, frame.table.n_samples, request.options.get("family"))
    crossed: list[tuple[bool, ...]] = []
    while (role := f"cluster_{len(crossed)}") in clusters:
        crossed.append(tuple(spans(own, clusters[role]) for own in levels))
    sizes = [place.stop - place.start for place in groups.places]
    leaky = tuple(bool(np.dot(own, sizes) > LEAK * frame.table.n_samples) for own in crossed)
    dependence = replace(frame.dependence, crossed=tuple(crossed), leaky=leaky)
    # The covariate that comes with `by` is not needed where fixed effects hold it.
    kept = [
        number < len(request.declarations)
        or all(spans(levels[i], _codes(frame, term.inputs)[0]) for i in groups.fixed)
        for number, term in enumerate(terms)
    ]
    frame = replace(frame, dependence=dependence)
    return frame, list(compress(declarations, kept)), tuple(compress(terms, kept))


def _codes(frame: Frame, inputs: Sequence[str]) -> list[xr.Variable]:
    names = [variable.name for variable in frame.formula.predictors]
    return [frame.table.fields[names.index(name)].variable for name in inputs]


def _of_codes(frame: Frame, term: GroupTerm, function: Callable[..., Array]) -> xr.Variable:
    codes = _codes(frame, term.inputs[: len(term.counts)])
    return xr.apply_ufunc(lambda *each: function(np.broadcast_arrays(*each)), *codes)


def _combined(frame: Frame, term: GroupTerm) -> GroupTerm:
    if len(term.counts) == 1:
        return term
    if math.prod(term.counts) > 2**53:
        raise ValueError(f"{term.formula()} has too many combinations. Make them one label first.")
    keys = np.unique(_of_codes(frame, term, term.keys))
    return replace(term, combinations=keys[keys >= 0])


def spans(levels: xr.Variable, clusters: xr.Variable) -> bool:
    """Whether any level has samples in several clusters."""
    sizes = {**levels.sizes, **clusters.sizes}
    own, cluster = (each.set_dims(sizes).values.ravel() for each in (levels, clusters))
    last: Array = np.zeros(own.max() + 3, cluster.dtype)
    last[own] = cluster
    return bool(((last[own] != cluster) & (own >= 0)).any())


def _check(groups: Groups) -> None:
    names = [term.name for term in groups.terms]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"{repeated[0]!r} is the group of two terms. Keep one; slope= takes a list, and comes "
            "with an intercept for each level."
        )
    if len(groups.others) > MAX_OTHERS:
        raise ValueError(
            f"The effects of {names}, less those of {names[groups.largest]!r}, number "
            f"{len(groups.others):,}, and the limit is {MAX_OTHERS:,}. The largest term may have "
            "any number. Leave out a factor that another one contains, or merge levels."
        )


def _check_variances(
    groups: Groups, levels: Sequence[xr.Variable], n_samples: int, family: str | None
) -> None:
    """Refuse a random term whose variance no data could tell."""
    for number in groups.random:
        term, cause = groups.terms[number], None
        holding = [i for i in groups.fixed if not spans(levels[i], levels[number])]
        if term.n_levels < 2:
            cause = "it has one level"
        elif holding and not term.slopes:
            cause = f"{groups.terms[holding[0]].formula()} absorbs it"
        elif (
            family == "gaussian"
            and np.unique(levels[number]).size == levels[number].size == n_samples
        ):
            cause = "each level has one sample, which makes it the noise"
        if cause:
            raise ValueError(
                f"{term.formula()} has no variance to estimate: {cause}. Leave it out."
            )
