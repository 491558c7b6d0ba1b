"""How a user declares a term: on arrays or their names, which the fit replaces by its own names."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

from xfda.inputs.arguments import is_robust
from xfda.inputs.arrays import Named, Source, Sources, as_list, distinct, named
from xfda.inputs.dims import Dims
from xfda.inputs.frame import Frame, Input, build_frame
from xfda.inputs.maps import grid_of
from xfda.inputs.variables import Variable
from xfda.numerics.saved import saved
from xfda.numerics.terms.linear import LinearTerm
from xfda.numerics.terms.protocol import Term
from xfda.numerics.terms.varying import By


@dataclass(frozen=True)
class Context:
    """What a term may need to know of its model.

    Attributes
    ----------
    name
        The term's own.
    n_samples
        In each cell, usable or not.
    most_features
        How many the model can afford for the term, which `by` then multiplies.
    earlier
        The terms that were declared before it.
    n_curves
        In the whole model.
    """

    name: str
    intercept: bool
    n_samples: int
    most_features: int
    response: Variable
    earlier: tuple[Term, ...]
    n_curves: int = 1


@dataclass(frozen=True, eq=False)
class Declaration(ABC):
    """A term of `x`, one variable or a list of them, whose effect may vary `by` another."""

    x: Sources
    by: Source | None = field(default=None, kw_only=True)

    SOURCES: ClassVar[tuple[str, ...]] = ("x", "by")
    """The fields that hold variables."""

    def __post_init__(self) -> None:
        if isinstance(self.by, list | tuple):
            raise ValueError("by= takes one variable. Combine several categories into one first.")

    @abstractmethod
    def term(self, variables: Sequence[Variable], context: Context) -> Term:
        """The term, given what the fit found out about its `inputs`."""

    @property
    def inputs(self) -> list[Source]:
        return as_list(self.x)

    def input(self, role: str, item: Named, response: Input) -> Input:
        """How to read the variable in the field `role`."""
        return Input(item)

    def mapped(self, function: Callable[[str, Any], Any]) -> Self:
        """With each variable replaced by the function of its field's name and of itself."""

        def each(role: str, value: Any) -> Any:
            if isinstance(value, list | tuple):
                return tuple(function(role, source) for source in value)
            return None if value is None else function(role, value)

        return replace(self, **{role: each(role, getattr(self, role)) for role in self.SOURCES})


Covariates = Source | Declaration | Sequence[Source | Declaration]


@saved("plain")
@dataclass(frozen=True, eq=False)
class Plain(Declaration):
    """A number or a category, with coefficients."""

    def term(self, variables: Sequence[Variable], context: Context) -> Term:
        (variable,) = variables
        if variable.clock is not None:
            raise ValueError(
                f"{variable.name!r} must hold real numbers, not times. Use a number derived from "
                "it, such as .dt.year or a difference in days, or make it an xfda.terms.Smooth."
            )
        # Without an intercept, the first category keeps all its levels.
        baseline = context.intercept or any(getattr(t, "levels", None) for t in context.earlier)
        name = variable.name
        return LinearTerm(name=name, inputs=(name,), levels=variable.levels, baseline=int(baseline))


@saved("curve")
@dataclass(frozen=True, eq=False)
class Curve(Plain):
    """A variable along the grid `dim`. On the response's dim, it takes the response's grid."""

    dim: Hashable
    period: float | None

    def input(self, role: str, item: Named, response: Input) -> Input:
        if role != "x":
            return Input(item)
        if response.grid is None or response.grid.dim != self.dim:
            return Input(item, grid_of(item, self.dim, self.period))
        if not response.grid.has_points_of(response.grid.seen_in(item)):
            raise ValueError(
                f"{item.name!r} and {response.item.name!r} have different grids along "
                f"{self.dim!r}. Put them on one, for instance with interp_like. For "
                "function_on_function, rename that dim in one of them, so that each keeps its own."
            )
        return Input(item, replace(response.grid, period=self.period))


def declared(covariates: Covariates | None, beside: Sequence[Named]) -> list[Declaration]:
    """Each as a declaration on arrays. A name is that of a coordinate of the arrays `beside`."""
    given: list[Any] = as_list(covariates)  # type: ignore[arg-type]
    arrays = [each for each in given if not isinstance(each, Declaration | str)]
    beside = [*named(arrays, "covariate"), *beside]
    return [
        (each if isinstance(each, Declaration) else Plain(each)).mapped(
            lambda _, source: named([source], "covariate", beside)[0]
        )
        for each in given
    ]


@dataclass(frozen=True)
class Request:
    """A regression as it was asked for. The declarations hold `Named` arrays.

    The fit saves the `options`, but not what else the model was `given`.
    """

    response: Input
    declarations: Sequence[Declaration]
    sample_dims: Dims | None
    intercept: bool
    extras: Mapping[str, Named]
    options: Mapping[str, Any]
    given: Any = None

    def resolved(self, most_features: int) -> tuple[Frame, list[Declaration], tuple[Term, ...]]:
        """The data, the declarations on its names, and their terms."""
        inputs: list[Input] = []

        def register(declaration: Declaration, role: str, item: Named) -> str:
            new = declaration.input(role, item, self.response)
            for known in inputs:
                if new.is_same_as(known):
                    return known.item.name
            name = distinct(new.item.name, [each.item.name for each in inputs])
            inputs.append(replace(new, item=replace(new.item, name=name)))
            return name

        declarations = [each.mapped(partial(register, each)) for each in self.declarations]
        plain = [each.x for each in declarations if type(each) is Plain]
        # An effect that varies with a variable needs that variable's own effect beside it.
        varied = dict.fromkeys(each.by for each in declarations if each.by and self.intercept)
        declarations += [Plain(name) for name in varied if name not in plain]
        frame = build_frame(
            self.response,
            inputs,
            sample_dims=self.sample_dims,
            intercept=self.intercept,
            extras=self.extras,
            robust=is_robust(self.options["se"]),
        )
        return frame, declarations, _terms(frame, declarations, most_features)


def _terms(frame: Frame, declarations: Sequence[Declaration], most: int) -> tuple[Term, ...]:
    formula = frame.formula
    terms: tuple[Term, ...] = ()
    assert formula.response is not None
    for each in declarations:
        name = ":".join(map(str, as_list(each.x)))
        name = distinct(name, [term.name for term in terms if term.size and not term.labels])
        by = None if each.by is None else By(str(each.by), formula.variable(str(each.by)).levels)
        # With many levels each gets fewer, but no less than a third.
        copies = 1 + len(by.levels or ()) if by else 1
        afforded = max(min(most, 3 * most // copies), most // 3)
        settings = formula.intercept, frame.table.n_samples, afforded, formula.response, terms
        variables = [formula.variable(str(source)) for source in each.inputs]
        context = Context(name, *settings, len(formula.curves))
        terms += (replace(each.term(variables, context), by=by),)
    return terms
