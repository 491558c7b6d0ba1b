"""What every regression does: from a request to a fit, and from a fit to predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xfda.chunked import Procedure, Table, single_threaded_blas, solve_cells
from xfda.inputs.arrays import Named
from xfda.inputs.declarations import Request
from xfda.inputs.frame import Formula, Frame, Input
from xfda.inputs.groups import resolved_with_levels
from xfda.inputs.maps import grid_of
from xfda.inputs.new_data import NewData, find_variables
from xfda.inputs.variables import LEVELS, Variable
from xfda.inputs.watching import guarded, warn_of_wild_values
from xfda.numerics.arrays import ratio
from xfda.numerics.blocks import Array, Arrays, Block
from xfda.numerics.engine.design import Design, width
from xfda.numerics.engine.model import Model
from xfda.numerics.groups.layout import Groups
from xfda.numerics.inference.dependence import Dependence
from xfda.numerics.inference.linear_functions import Linearised
from xfda.numerics.inference.surfaces import Evaluated, Interval
from xfda.numerics.records import Use, select
from xfda.numerics.screening.samples import GapRule
from xfda.numerics.screening.seen import SEEN
from xfda.numerics.status import Status
from xfda.numerics.terms.grouped import GroupTerm
from xfda.numerics.terms.protocol import ScalarTerm
from xfda.results.format import RESERVED_DIMS, Contents, Fit, build_fit, check_names, entries_of
from xfda.results.labels import Along, Entry, along, measure_units
from xfda.results.outcome import report
from xfda.results.samples import apply_fit

_OUTPUTS = {
    "prediction": "predicted {}",
    "residual": "residual of {}",
    "lower": "lower limit of {}",
    "upper": "upper limit of {}",
}
_ESTIMATES = ("effect", "effect_se", "slope", "slope_se", "support", "lower", "upper")


def design_of(
    formula: Formula, options: Mapping[str, Any], response: GapRule | None = None
) -> Design:
    names = tuple(variable.name for variable in formula.predictors)
    groups = tuple(term for term in options["terms"] if isinstance(term, GroupTerm))
    terms = tuple(term for term in options["terms"] if not isinstance(term, GroupTerm))
    return Design(terms, names, formula.intercept, response, Groups(groups, names))


class Regression(ABC):
    """An opened fit. A subclass supplies its numerics, its slope and its facts."""

    name: ClassVar[str] = ""
    most_features: ClassVar[int]
    """What a term may have by default. Costs grow as their cube, and in the curve models also
    with the grid."""
    most_columns: ClassVar[int] = 1000
    """What smooth terms and terms with `by` may have in all. A curve model keeps their square,
    8 MB, at each grid point."""
    centre: ClassVar[str] = "coef"
    """The variable that intervals are centred on."""
    _predict: Callable[..., Any]
    _predict_interval: Callable[..., Any]
    linearised: Callable[..., Linearised]
    evaluate: Callable[..., Evaluated]
    variance_of_rows: Callable[..., Array]

    def __init__(self, fit: Fit) -> None:
        assert fit.formula.response is not None
        self.fit, self.formula, self.response = fit, fit.formula, fit.formula.response
        self.model: Model = self.model_of(fit.formula, fit.options, 0, Dependence())
        self.kept = _kept(fit.formula)

    @classmethod
    @abstractmethod
    def model_of(
        cls, formula: Formula, options: Mapping[str, Any], n_samples: int, dependence: Dependence
    ) -> Model: ...

    @abstractmethod
    def slope(self, curve: str | None, interval: Interval | None) -> xr.Dataset:
        """With `lower` and `upper`, given an interval."""

    @abstractmethod
    def facts(self) -> dict[str, str]:
        """For the summary."""

    @classmethod
    def estimate(cls, request: Request, compute: bool = True, errors: bool = True) -> xr.Dataset:
        """Without `errors`, they are the model's own, which cost no pass."""
        with single_threaded_blas():
            frame, declarations, terms = resolved_with_levels(request, cls.most_features)
            formula, dependence = frame.formula, frame.dependence
            options = {**request.options, **cls.defaults(formula), "terms": terms}
            dependence = replace(dependence, robust=dependence.robust and errors)
            model = cls.model_of(formula, options, frame.table.n_samples, dependence)
            cls.check_terms(frame, model.design)
            frame, model = cls.prepared(frame, model, request.given)
            cls.check_terms(frame, model.design)
        options |= {
            "declarations": declarations,
            "terms": model.design.terms + model.design.groups.terms,
        }
        contents = cls.contents(formula, model, options)
        check_names(frame, contents)
        summed = model.design.groups.size * (model.design.n_columns + frame.table.width)
        table = replace(frame.table, derived=model.design.n_derived, summed=summed)
        arrays = cls.solved(table, model, lazy=not compute)
        if compute:
            warn_of_wild_values(table, arrays)
            design = model.design
            fixed = [design.groups.terms[number].formula() for number in design.groups.fixed]
            report(frame, arrays, design.labels, design.culprits[len(design.labels) :], fixed)
            if set(table.cells) <= {"quantile"}:
                _check_supports(
                    design, {k: v if table.cells else v[None] for k, v in arrays.items()}
                )
        for name, variable in _kept(formula).items():
            field = table.fields[formula.predictors.index(variable)]
            sizes = {**table.cells, **{dim: field.variable.sizes[dim] for dim in field.core_dims}}
            arrays[name] = field.prepare(field.variable.compute().set_dims(sizes).values)
        return build_fit(frame, contents, arrays)

    @classmethod
    def solved(cls, table: Table, model: Any, *, lazy: bool) -> dict[str, Any]:
        """The arrays of all cells."""
        return solve_cells(table, cls.guarded(table, model), lazy=lazy, skip_masked=True)

    @classmethod
    def guarded(cls, table: Table, model: Any) -> Procedure:
        """The model, kept from wild values."""
        return guarded(table, model, model.design.is_exact)

    @classmethod
    def check_terms(cls, frame: Frame, design: Design) -> None:
        """Refuse terms that are too large, or whose results could not be labelled."""
        if design.groups.random and frame.formula.variables[0].grid:
            raise ValueError(
                "Random effects are for plafm and plfm. Where the response is a curve, use Fixed, "
                "or cluster= for errors that allow for the groups."
            )
        functions = [design.terms[number] for number in design.functions]
        counted = [term for term in functions if term.by or isinstance(term, ScalarTerm)]
        if (size := sum(map(width, counted))) > cls.most_columns:
            raise ValueError(
                f"{', '.join(term.formula() for term in counted)} would have {size:,} columns, and "
                f"the limit is {cls.most_columns:,}. Merge some levels of by=, fit each level as a "
                "cell, or choose a smaller basis (n_basis=, df=, or plfm for plafm)."
            )
        taken = {*RESERVED_DIMS, *frame.table.cells, *frame.formula.grid_dims, *_ESTIMATES}
        if clashing := [term.by.name for term in functions if term.by and term.by.name in taken]:
            raise ValueError(f"by={clashing[0]!r} has a name that results use. Rename it.")

    @classmethod
    def defaults(cls, formula: Formula) -> dict[str, Any]:
        """What the model needs beyond its terms. It is saved, as later defaults may differ."""
        return {}

    @classmethod
    def prepared(cls, frame: Frame, model: Any, given: Any) -> tuple[Frame, Any]:
        """The last checks and adjustments before the fit."""
        return frame, model

    @classmethod
    def contents(cls, formula: Formula, model: Any, options: Mapping[str, Any]) -> Contents:
        response, design = formula.variables[0], model.design
        entries = entries_of(model.schema, response.grid, response.units)
        for name, variable in _kept(formula).items():
            assert variable.grid is not None
            entries[name] = Entry((Along(variable.grid),), "weights of the grid points")
        labels = {"term": design.labels}
        if "p_term" in entries:
            labels["model_term"] = [term.name for term in design.terms]
        if design.functions:
            labels["curve_term"] = [design.terms[number].name for number in design.functions]
        if random := [design.groups.terms[number] for number in design.groups.random]:
            names = [
                t.name + suffix for t in random for suffix in ("", *(f": {s}" for s in t.slopes))
            ]
            labels |= {"random_term": names, "random_term_2": names}
        return Contents(cls.name, entries, labels, options)

    def request(self, data: Mapping[str, xr.DataArray], weights: xr.DataArray) -> Request:
        """For the same model on the named variables, tuned afresh."""
        formula, grid = self.formula, self.response.grid
        data = {**data, **{each.name: self.fit.dataset[name] for name, each in self.kept.items()}}

        def found(name: str) -> Named:
            name = name.removeprefix(LEVELS)
            return Named.of(data[name].rename(name), name)

        y = found(self.response.name)
        extras = {
            role: found(v.name)
            for role, v in formula.extras.items()
            if role in ("offset", "trials") and v.name in data
        }
        return Request(
            Input(y, grid and grid_of(y, grid.dim, grid.period)),
            [each.mapped(lambda _, name: found(name)) for each in self.fit.options["declarations"]],
            formula.sample_dims,
            formula.intercept,
            {**extras, "weights": Named("weights", weights, None)},
            self.fit.options,
        )

    def record(self, *uses: Use) -> Any:
        """The fit's arrays for these uses, in all its cells."""
        return self.model.schema.read(self.fit.arrays(*self.model.schema.names(*uses)))

    def fitted_cells(self, record: Any) -> Iterator[tuple[int, Any]]:
        """The position of each cell that has a fit, and its part of a `record`."""
        for cell in np.flatnonzero(self.fit.arrays("status")["status"] == Status.OK).tolist():
            yield cell, select(record, slice(cell, cell + 1))

    def roles(
        self, *, residuals: bool = False, interval: tuple[float, str] | None = None
    ) -> list[tuple[str, Variable]]:
        """What `predict` reads from new data."""
        extras = ["offset"] + ["trials"] * (residuals or (interval or (0, "mean"))[1] != "mean")
        roles = [("response", self.response)] * residuals
        roles += [("predictor", variable) for variable in self.formula.variables[1:]]
        return roles + [(role, v) for role in extras if (v := self.formula.extras.get(role))]

    def without_response(self, data: NewData) -> NewData:
        """From what `residuals` takes to what `predict` takes."""
        if isinstance(data, xr.Dataset):
            return data
        roles, variables = zip(*self.roles(residuals=True), strict=True)
        found = zip(roles, find_variables(variables, data), strict=True)
        needed = {item.name: item for role, item in found if role not in ("response", "trials")}
        return [item.array.rename(name) for name, item in needed.items()]

    def predict(
        self, new: NewData, *, residuals: bool = False, interval: tuple[float, str] | None = None
    ) -> xr.Dataset:
        """Predictions, with an interval of this confidence and kind; or else residuals."""
        outputs = (
            ["residual"] if residuals else ["prediction", *["lower", "upper"] * bool(interval)]
        )
        roles = self.roles(residuals=residuals, interval=interval)
        axes = along(self.response.grid)
        name, units = self.response.title, self.response.units
        entries = {key: Entry(axes, _OUTPUTS[key].format(name), units) for key in outputs}
        state = self.model.schema.names("predict", "interval" if interval else "predict")
        function = partial(_predictions, type(self), self.model, interval)
        return self.apply(new, roles, state, function, entries)

    def compare(self, data: NewData) -> None:
        """Read the data now, only to warn if it is unlike the training data."""
        if SEEN in self.fit:
            roles, entries = self.roles(residuals=True), {"zeros": Entry((), "")}
            self.apply(data, roles, ["status"], _zeros, entries).compute()

    def apply(
        self,
        new: NewData,
        roles: Sequence[tuple[str, Variable]],
        state: Sequence[str],
        function: Callable[[Block], Arrays],
        entries: Mapping[str, Entry],
        compare: bool = True,
    ) -> xr.Dataset:
        kept, derived = list(self.kept), self.model.design.n_derived
        return apply_fit(
            self.fit,
            new,
            roles,
            state,
            function,
            entries,
            kept=kept,
            derived=derived,
            compare=compare,
        )

    def extrapolation(self, new: NewData) -> xr.DataArray:
        raise ValueError(f"A {self.fit.model} fit keeps no support; plafm and plfm fits do.")

    def slope_rows(self) -> list[xr.Dataset]:
        """What the summary shows of each curve beside its test."""
        return []

    @property
    def link(self) -> str:
        return "identity"

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Of one sample's part in the rows that `variance_of_rows` takes."""
        return (self.model.design.n_columns,)

    @property
    def link_units(self) -> str | None:
        """Those of the linear predictor."""
        return self.response.units

    def weight_units(self, number: int) -> str | None:
        """Those of the weights of a curve's grid points."""
        term = self.model.design.terms[number]
        curve, *weights = map(self.formula.variable, term.inputs)
        if getattr(term, "weighting", "") == "observed":
            return "1"
        if weights:
            return weights[0].units
        return measure_units(curve.grid) if curve.grid else None

    @property
    def curves(self) -> dict[str, int]:
        """The terms that have a slope: their names, and their positions among all terms."""
        names, terms = [each.name for each in self.formula.curves], self.model.design.terms
        return {term.name: number for number, term in enumerate(terms) if term.name in names}

    @property
    def functions(self) -> dict[str, int]:
        """The same for those that have an effect. If the response is a curve, no curve has."""
        design, linear = self.model.design, self.curves.values() if self.response.grid else ()
        return {design.terms[i].name: i for i in design.functions if i not in linear}

    @property
    def groups(self) -> dict[str, int]:
        """The same for the terms with an effect for each level, among those."""
        return {term.name: number for number, term in enumerate(self.model.design.groups.terms)}

    def curve_number(self, name: str | None) -> int:
        """The position among the terms of a named curve, or of the only one."""
        if not self.curves:
            raise ValueError("This fit has no curve among its predictors. Use coef or effect().")
        return _chosen(name, self.curves, "curves")

    def function_number(self, name: str | None) -> int:
        """The same for a term that has an effect."""
        if name in self.groups:
            raise ValueError(
                f"{name!r} has levels, not a curve: plot effect({name!r}).effect itself."
            )
        if not self.functions or (self.response.grid and name in self.curves):
            raise ValueError(
                f"A {self.fit.model} fit is linear and has no effect surface. Use slope()."
            )
        if name is None and not self.response.grid:
            return self.curve_number(None)
        return _chosen(name, self.functions, "curves and smooth terms")


def _check_supports(design: Design, arrays: Arrays) -> None:
    """Of a lone fit. A penalty would hide that a function has nothing to go by."""
    for term, schema in zip(design.terms, design.schemas, strict=False):
        support = term.support(schema.read(arrays)) if isinstance(term, ScalarTerm) else None
        if support is not None and (constant := np.diff(support[0]) == 0).any():
            raise ValueError(
                f"In {term.formula()}, {term.inputs[constant.argmax()]!r} is constant among the "
                "samples used. Remove it."
            )


def _chosen(name: str | None, numbers: Mapping[str, int], what: str) -> int:
    if name is None and len(numbers) == 1:
        return next(iter(numbers.values()))
    if name is None or name not in numbers:
        raise ValueError(f"Set curve= to one of the fit's {what}, {list(numbers)}; got {name!r}.")
    return numbers[name]


def _kept(formula: Formula) -> dict[str, Variable]:
    """The inputs that a fit holds itself, by the names of its variables."""
    kept = [variable for variable in formula.predictors if variable.weighting == "kept"]
    return {f"xfda_weights_{number}": variable for number, variable in enumerate(kept)}


def _zeros(block: Block) -> Arrays:
    return {"zeros": np.zeros(block.shape)}


def _predictions(
    kind: type[Regression], model: Model, interval: tuple[float, str] | None, block: Block
) -> Arrays:
    fit = model.schema.read(block.state)
    if interval is not None:
        found = kind._predict_interval(model, fit, block, *interval)
        return dict(zip(("prediction", "lower", "upper"), found, strict=True))
    prediction = kind._predict(model, fit, block)
    if "response" not in block.named:
        return {"prediction": prediction}
    observed = (
        ratio(block.response, block.named["trials"], np.nan)
        if "trials" in block.named
        else block.response
    )
    return {"residual": observed - prediction}
