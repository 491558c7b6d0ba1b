"""A model's terms side by side: their columns, their prior, their state and their rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from xfda.numerics.arrays import slices
from xfda.numerics.blocks import Array, Block, Mapped, Samples, SomeCells
from xfda.numerics.engine.priors import Prior, TensorPrior
from xfda.numerics.engine.solver import MIN_DF, Problem
from xfda.numerics.groups.layout import Groups
from xfda.numerics.groups.screening import Informative
from xfda.numerics.inference.surfaces import Points
from xfda.numerics.records import Schema, select
from xfda.numerics.screening.samples import (
    Curves,
    GapRule,
    Measured,
    Screened,
    measure_curves,
    screen,
)
from xfda.numerics.terms.protocol import CurveState, CurveTerm, ScalarTerm, Stateless, Term
from xfda.numerics.terms.varying import Origins

States = tuple[Any, ...]
"""The state of each term."""

INTERCEPT = "intercept"


@dataclass(frozen=True)
class Rows:
    """A block's (cells, samples, columns) features, all finite, and what that took.

    `descriptions` are the terms' own statistics, if the samples' weights were given.
    """

    values: Array
    descriptions: tuple[Any, ...]


@dataclass(frozen=True)
class Collected:
    """A statistic that keeps every (cells, samples, ...) value."""

    parts: tuple[Array, ...]

    def merge(self, other: "Collected") -> "Collected":
        return Collected(self.parts + other.parts)

    @property
    def whole(self) -> Array:
        return np.concatenate(self.parts, axis=1)


def prior_of(term: Term) -> tuple[TensorPrior, ...]:
    """A term's prior, with that of its departures."""
    return term.by.prior(term.prior) if term.by else term.prior


def width(term: Term) -> int:
    """The number of a term's columns, with those of its departures."""
    return term.size * (1 + (term.by.multipliers(bool(term.prior)).shape[1] if term.by else 0))


@dataclass(frozen=True)
class Design:
    """The columns are those of `coef`, then the others without a penalty, then the penalised.

    Attributes
    ----------
    names
        Of a block's predictors, in order.
    response
        How to screen the response with the curves, if it is one too. Its `CurveState` then comes
        after the terms' states.
    groups
        The terms that have an effect for each level, and no columns.
    """

    terms: tuple[Term, ...]
    names: tuple[str, ...]
    intercept: bool
    response: GapRule | None = None
    groups: Groups = field(default_factory=Groups)

    @cached_property
    def order(self) -> list[int]:
        """The terms, in the order of their columns."""
        rank = [(bool(term.prior), not term.labels) for term in self.terms]
        return sorted(range(len(rank)), key=rank.__getitem__)

    @cached_property
    def columns(self) -> list[slice]:
        """Each term's columns, the constant not being one."""
        found = slices([width(self.terms[i]) for i in self.order])
        return [found[self.order.index(i)] for i in range(len(found))]

    @cached_property
    def prior(self) -> Prior:
        return Prior(tuple(block for i in self.order for block in prior_of(self.terms[i])))

    def candidates(self, chosen: Callable[[Term, int, TensorPrior], Any]) -> Array:
        """Flags the prior's candidates, by each block's term, its place there, and the block."""
        terms = [self.terms[number] for number in self.order]
        blocks = [(term, i, block) for term in terms for i, block in enumerate(prior_of(term))]
        return np.concatenate([np.resize(chosen(*each), each[2].n_candidates) for each in blocks])

    @property
    def scalar_candidates(self) -> Array:
        return self.candidates(lambda term, *_: isinstance(term, ScalarTerm))

    @cached_property
    def n_columns(self) -> int:
        return sum(map(width, self.terms))

    @cached_property
    def n_covariates(self) -> int:
        """The number of columns without a penalty."""
        return sum(width(term) for term in self.terms if not term.prior)

    @property
    def n_derived(self) -> int:
        """How many more columns than inputs the terms have, those of a curve's own effect aside."""
        own = [term.size if isinstance(term, CurveTerm) else 1 for term in self.terms]
        return self.n_columns - sum(own)

    @property
    def n_fixed(self) -> int:
        return self.intercept + self.n_covariates

    @property
    def labels(self) -> list[str]:
        """Of `coef`."""
        return [INTERCEPT] * self.intercept + [label for t in self.terms for label in t.labels]

    @property
    def culprits(self) -> list[str]:
        """What an error calls each column without a penalty, and then each penalised term."""
        hidden = [term for term in self.terms if not term.labels and not term.prior]
        names = self.labels + [term.formula() for term in hidden for _ in range(width(term))]
        return names + [self.terms[number].formula() for number in self._penalised]

    @property
    def functions(self) -> list[int]:
        """The terms that have an effect and tests, in place of coefficients."""
        return [i for i, term in enumerate(self.terms) if not term.labels]

    @property
    def schemas(self) -> tuple[Schema, ...]:
        schemas = tuple(
            Schema(t.State, t.sizes, scope=f"term_{i}_") for i, t in enumerate(self.terms)
        )
        if self._multiplied:
            schemas += (Schema(Origins, {"term": len(self.terms)}, scope="by_"),)
        if self.response is None:
            return schemas
        sizes = {"point": len(self.response.domain.points)}
        return *schemas, Schema(CurveState, sizes, scope="response_")

    def effects(self, number: int, states: States | None = None) -> Array:
        """(effects, size, columns): from a term's coefficients to those of each of its effects.

        Without one cell's `states`, a number's first effect is that at its mean.
        """
        origin = float(self.origin(number, states)[0]) if states else 0.0
        term = self.terms[number]
        return (
            term.by.effects(term.size, term.prior, origin) if term.by else np.eye(term.size)[None]
        )

    def origin(self, number: int, states: States) -> Array:
        """(cells,): what is taken from the number that a term varies by."""
        return (
            states[len(self.terms)].means[:, number] if number in self._multiplied else np.zeros(1)
        )

    def inputs(self, term: Term, block: Block) -> list[Array]:
        return [self._input(name, block) for name in term.inputs]

    def selecting(self, number: int, effect: Array, constant: bool) -> Array:
        """One of a term's `effects`, as a matrix over all columns, after the `constant` if any."""
        matrix = np.zeros((len(effect), constant + self.n_columns))
        matrix[:, constant:][:, self.columns[number]] = effect
        return matrix

    def features_at(self, number: int, states: States, at: Points) -> Array:
        """A scalar term's (values, size) features, for one cell's states."""
        term = self.terms[number]
        assert isinstance(term, ScalarTerm)
        return at.features(lambda values: term.features(list(values[:, None]), states[number])[0])

    def fixed_columns(self, rows: Array) -> Array:
        """The constant, if any, and the other columns without a penalty."""
        constant = np.ones((*rows.shape[:2], int(self.intercept)))
        return np.concatenate([constant, rows[..., : self.n_covariates]], axis=2)

    def spans(self, number: int) -> tuple[Array, Array]:
        """A penalised term's `spans`, with its departures', among all the penalised columns."""
        own, effects = self.columns[number], self.effects(number)
        padding = (own.start - self.n_covariates, self.n_columns - own.stop), (0, 0)
        linear, curved = (np.hstack(list(effects.mT @ span)) for span in self.terms[number].spans())
        return np.pad(linear, padding), np.pad(curved, padding)

    def measure(self, samples: Samples, kept: Callable[[Block], Array] | None = None) -> Measured:
        """The first pass. On request it keeps a number for each sample, such as the response."""
        read = partial(self._curves, training=True)
        return measure_curves(samples, self._rules, read, partial(self._gather, kept))

    def kept(self, measured: Measured) -> Array:
        """Those numbers: (cells, samples), NaN where not used."""
        return measured.others[-1][0].whole

    def informative(
        self, samples: Samples, measured: Measured, cells: Array, bounds: Array | None = None
    ) -> tuple[Samples, Array]:
        """The samples of these cells, less those whose fixed level tells nothing, and how many."""
        samples = SomeCells(samples, cells)
        if not self.groups.fixed:
            return samples, np.zeros(len(cells), int)
        levels = [each.whole[cells] for each in measured.others[-2]]
        bounds = np.zeros(levels[0].shape) if bounds is None else bounds[cells]
        found = Informative.of(self.groups, levels, bounds)
        return Mapped(samples, found.only) if found.n_excluded.any() else samples, found.n_excluded

    def absorbed_term(self, problem: Problem) -> Array:
        """In each cell, the first penalised term of which fixed effects leave nothing, or −1.

        It is counted as in `culprits`.
        """
        found = np.full(len(problem.df), -1)
        for i, number in reversed(list(enumerate(self._penalised if self.groups.fixed else []))):
            own = self.columns[number]
            left = problem.features[
                ..., own.start - self.n_covariates : own.stop - self.n_covariates
            ]
            found[~left.any((1, 2))] = self.n_fixed + i
        return found

    @property
    def _penalised(self) -> list[int]:
        return [number for number, term in enumerate(self.terms) if term.prior]

    def learn(self, measured: Measured) -> tuple[Array, States]:
        """The cells that have enough samples, and the terms' state in those."""
        cells = np.flatnonzero(measured.count >= self.n_fixed + MIN_DF)
        extents, states = iter(measured.extents), []
        for term, gathered in zip(self.terms, measured.others, strict=False) if len(cells) else ():
            if isinstance(term, CurveTerm):
                states.append(term.learn(select(next(extents), cells)))
            elif isinstance(term, ScalarTerm):
                states.append(
                    term.learn([each.whole[cells] for each in gathered[: len(term.inputs)]])
                )
        if self._multiplied and len(cells):
            means = np.zeros((len(cells), len(self.terms)))
            for number in self._multiplied:
                means[:, number] = np.nanmean(measured.others[number][-1].whole[cells], axis=1)
            states.append(Origins(means))
        states += [CurveState(each.mean_curve[cells]) for each in extents]
        return cells, tuple(states)

    def screen(self, block: Block, states: States, *, training: bool = False) -> Screened:
        """In `training`, a response that is a curve comes last."""
        own = [state for state in states if isinstance(state, CurveState)]
        curves = self._curves(block, training=training)
        means = [state.mean_curve for state in own]
        return screen(curves, self._rules[: len(curves)], means[: len(curves)])

    def rows(
        self,
        block: Block,
        screened: Screened,
        states: States,
        weights: Array | None = None,
        spare: int = 0,
    ) -> Rows:
        """With `spare` more columns, left for the caller."""
        rows, descriptions = np.empty((*block.shape, self.n_columns + spare)), []
        curves = iter(screened.curves)
        for number, (term, columns) in enumerate(zip(self.terms, self.columns, strict=True)):
            out, description = rows[..., columns], None
            if isinstance(term, CurveTerm):
                given, own = term.read(self.inputs(term, block)), out[..., : term.size]
                description = term.write_features(given, next(curves), states[number], own, weights)
                if term.by:
                    out[..., term.size :] = self._departures(number, own, block, states)
            else:
                out[...] = self.scalar_features(number, block, states)
            descriptions.append(description)
        return Rows(rows, tuple(descriptions))

    def scalar_features(self, number: int, block: Block, states: States) -> Array:
        """With its departures. Samples that lack an input get some finite value."""
        term = self.terms[number]
        assert isinstance(term, ScalarTerm)
        features = term.features([_finite(v) for v in self.inputs(term, block)], states[number])
        if term.by is None:
            return features
        return np.concatenate([features, self._departures(number, features, block, states)], -1)

    def described(self, states: States, descriptions: Sequence[Any]) -> States:
        described = [
            term.described(state, each) if isinstance(term, CurveTerm) else state
            for term, state, each in zip(self.terms, states, descriptions, strict=False)
        ]
        return *described, *states[len(described) :]

    @property
    def is_exact(self) -> bool:
        """Whether a kernel was given in full, which asks for the paper's formula."""
        return any(rule.trust_all for rule in self._rules)

    @property
    def learns(self) -> bool:
        """Whether it needs a first pass."""
        stateful = any(term.State is not Stateless for term in self.terms)
        return stateful or bool(self._multiplied or self.groups.fixed)

    @cached_property
    def _multiplied(self) -> list[int]:
        """The terms that vary by a number."""
        return [i for i, term in enumerate(self.terms) if term.by and term.by.levels is None]

    def _departures(self, number: int, features: Array, block: Block, states: States) -> Array:
        term = self.terms[number]
        assert term.by is not None
        values = _finite(self._input(term.by.name, block) - self.origin(number, states)[:, None])
        return term.by.products(features, term.by.of_samples(values, bool(term.prior)), term.prior)

    def _input(self, name: str, block: Block) -> Array:
        return block.predictors[self.names.index(name)]

    @property
    def _rules(self) -> list[GapRule]:
        rules = [term.rule for term in self.terms if isinstance(term, CurveTerm)]
        return rules + ([self.response] if self.response else [])

    def _curves(self, block: Block, *, training: bool) -> list[Curves]:
        curves = [t.read(self.inputs(t, block)) for t in self.terms if isinstance(t, CurveTerm)]
        return curves + ([Curves(block.response)] if training and self.response else [])

    def _gather(
        self, kept: Callable[[Block], Array] | None, block: Block, used: Array
    ) -> tuple[tuple[Collected, ...], ...]:
        learning = [isinstance(t, ScalarTerm) and t.State is not Stateless for t in self.terms]
        inputs = [
            self.inputs(t, block) * keep for t, keep in zip(self.terms, learning, strict=True)
        ]
        for number in self._multiplied:
            inputs[number].append(self._input(self.terms[number].by.name, block))  # type: ignore[union-attr]
        *own, numbers = (
            tuple(Collected((np.where(used, values, np.nan),)) for values in each)
            for each in (*inputs, [kept(block)] if kept else [])
        )
        terms = range(len(self.groups.terms) if self.groups.fixed else 0)
        levels = [np.where(used, self.groups.levels(number, block), -1) for number in terms]
        return *own, tuple(Collected((each.astype(np.int32),)) for each in levels), numbers


def _finite(values: Array) -> Array:
    missing = np.isnan(values)
    return np.where(missing, 0.0, values) if missing.any() else values
