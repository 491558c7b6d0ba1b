"""A scalar response on curves that are too sparse to fill: each is replaced by its expectation."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np

from xfda.numerics.additive.fitting import AdditiveFit, AdditiveModel
from xfda.numerics.arrays import ratio
from xfda.numerics.bases.maps import MapDomain
from xfda.numerics.bases.quadrature import Domain
from xfda.numerics.blocks import Array, Arrays, Block, Each, Mapped, Samples, SomeCells
from xfda.numerics.engine.design import Design
from xfda.numerics.fpca.calibration import Calibration
from xfda.numerics.fpca.conditional import NoisyProcess, residuals_of
from xfda.numerics.fpca.positions import Positions
from xfda.numerics.fpca.sparse import N_KNOTS, estimate_sparse, largest_rank
from xfda.numerics.interpolation import Interpolation
from xfda.numerics.records import Schema, part, private
from xfda.numerics.screening.gaps import fill_gaps, fillable, missing_share
from xfda.numerics.screening.samples import has_scalars
from xfda.numerics.status import repeated
from xfda.numerics.terms.functional import Functional
from xfda.numerics.terms.linear import LinearTerm
from xfda.numerics.terms.protocol import ScalarTerm, Stateless

_WHOLE = "completed"
"""Names a block whose sparse curves have already been replaced."""

FEW_LEVELS = 50
"""The levels of a group with no more than these may each have a mean curve of their own."""


def integrated_terms(design: Design) -> list[Functional]:
    """Those whose curves are functions on their whole domain, wherever they were observed."""
    terms = [t for t in design.terms if isinstance(t, Functional) and t.weighting == "trapezoid"]
    return [term for term in terms if not isinstance(term.rule.domain, MapDomain)]


def _curves_alone(design: Design, block: Block) -> list[Array]:
    """The curves of those terms, NaN in the samples that the fit leaves out anyway."""
    used = has_scalars(block)[..., None]
    return [np.where(used, design.inputs(t, block)[0], np.nan) for t in integrated_terms(design)]


@dataclass(frozen=True)
class Census:
    """Each curve's (cells, points) means, and (cells, curves) flags for those that are sparse."""

    means: Sequence[Array]
    sparse: Array

    @classmethod
    def of(cls, samples: Samples, design: Design) -> "Census":
        """A curve is sparse where its gaps would cost over half the samples that have it."""
        sums = samples.reduce(partial(_point_sums, design)).parts
        means = [ratio(total, count, np.nan) for total, count in sums]
        counts = samples.reduce(partial(_count_usable, design, means)).parts
        return cls(means, np.stack([2 * usable < present for usable, present in counts], axis=-1))


def _point_sums(design: Design, block: Block) -> Each:
    return Each(tuple(np.sum(residuals_of(c, 0.0), axis=2) for c in _curves_alone(design, block)))


def _count_usable(design: Design, means: Sequence[Array], block: Block) -> Each:
    counts = []
    for term, curves, mean in zip(
        integrated_terms(design), _curves_alone(design, block), means, strict=True
    ):
        missing, rule = np.isnan(curves), term.rule
        share = missing_share(missing, rule.domain.weights * ~np.isnan(mean))
        counts.append(np.sum([fillable(share, rule.max_missing), ~missing.all(-1)], axis=-1))
    return Each(tuple(counts))


@dataclass(frozen=True)
class Watched:
    """A model's procedure, which also flags the "sparse" curves if it loses half its samples."""

    model: AdditiveModel

    def blank(self) -> Arrays:
        count = len(integrated_terms(self.model.design))
        return self.model.blank() | {"sparse": np.zeros(count, bool)}

    def __call__(self, samples: Samples) -> Arrays:
        found, design = self.model(samples), self.model.design
        flags = np.zeros((samples.n_cells, len(integrated_terms(design))), bool)
        if flags.size and (2 * found["n_obs"] < self.model.n_samples).any():
            flags = Census.of(samples, design).sparse
        return found | {"sparse": flags}


@dataclass(frozen=True)
class CurveProcess:
    """One curve's part of each cell's `Calibration`. NaN where there were too few values."""

    mean: Array = private("mean of the curves where the covariates are zero", "point")
    effects: Array = private("effects of the covariates on the curves", "covariate", "point")
    root: Array = private("root of the curves' covariance", "factor", "point")
    noise: Array = private("variance of the noise in the curves")
    sparse: Array = private("1 where the curves are replaced by their expectations")


@dataclass(frozen=True)
class CalibratedFit(AdditiveFit):
    processes: tuple[CurveProcess, ...] = part()


@dataclass(frozen=True, kw_only=True)
class CalibratedModel(AdditiveModel):
    """The curves that are `named` give way to their expectations, in cells where they are sparse.

    A new block may hold such a curve on another grid, as (cells, samples, 2, points): its values,
    and their positions on the fit's domain.
    """

    named: tuple[str, ...]

    @cached_property
    def schema(self) -> Schema:
        plain = self._plain.schema
        return replace(
            plain, record=CalibratedFit, parts={**plain.parts, "processes": self._schemas}
        )

    @property
    def curve_state(self) -> list[str]:
        return [*super().curve_state, *(name for each in self._schemas for name in each.slots)]

    def __call__(self, samples: Samples) -> Arrays:
        census, arrays = Census.of(samples, self.design), Arrays()
        for schema in self._schemas:
            arrays |= repeated(schema.blank(), samples.n_cells)
        processes = tuple(schema.read(arrays) for schema in self._schemas)
        for cell in range(samples.n_cells):
            own = Mapped(SomeCells(samples, np.array([cell])), self._for_calibration)
            found = self._calibrated(own, [mean[cell] for mean in census.means])
            for i, (term, kept) in enumerate(
                zip(self._terms, processes, strict=True) if found else ()
            ):
                assert found is not None
                root = found.process.roots[i]
                kept.mean[cell], kept.noise[cell] = found.process.means[i], found.process.noise[i]
                kept.root[cell] = np.pad(root, ((0, kept.root.shape[1] - len(root)), (0, 0)))
                kept.effects[cell] = found.effects[i]
                kept.sparse[cell] = census.sparse[cell, i] and term.name in self.named
        return self._plain(Mapped(samples, partial(self._completed, processes))) | arrays

    def completed(self, fit: AdditiveFit, block: Block) -> Block:
        assert isinstance(fit, CalibratedFit)
        return block if _WHOLE in block.named else self._completed(fit.processes, block)

    def contrasted(self, fit: AdditiveFit, block: Block, baseline: Block) -> tuple[Block, Block]:
        """A change to the values at a subject's visits is one to its whole curve. Its expectation
        would shrink that change, and would move with any covariate that is changed."""
        whole, base = self.completed(fit, block), self.completed(fit, baseline)
        predictors = list(whole.predictors)
        for term in self._terms if _WHOLE not in block.named else ():
            number = self.design.names.index(term.inputs[0])
            shift = _shift(block.predictors[number], baseline.predictors[number], term.rule.domain)
            shifted = base.predictors[number] + shift
            predictors[number] = np.where(np.isnan(shift), predictors[number], shifted)
        flag = {_WHOLE: np.zeros(block.shape)}
        whole = replace(whole, predictors=tuple(predictors), named={**whole.named, **flag})
        return whole, replace(base, named={**base.named, **flag})

    @cached_property
    def _plain(self) -> AdditiveModel:
        return AdditiveModel(**{f.name: getattr(self, f.name) for f in fields(AdditiveModel)})

    @property
    def _terms(self) -> list[Functional]:
        return integrated_terms(self.design)

    @cached_property
    def _schemas(self) -> tuple[Schema, ...]:
        domains = [term.rule.domain for term in self._terms]
        sizes = {"factor": largest_rank(domains, N_KNOTS), "covariate": self._n_covariates}
        return tuple(
            Schema(CurveProcess, sizes | {"point": len(domain.points)}, scope=f"process_{i}_")
            for i, domain in enumerate(domains)
        )

    @property
    def _scalar_terms(self) -> list[ScalarTerm]:
        return [term for term in self.design.terms if isinstance(term, ScalarTerm)]

    @property
    def _n_covariates(self) -> int:
        terms = self._scalar_terms
        levels = sum(count - 1 for count in self._few_levels.values())
        return levels + sum(t.size if isinstance(t, LinearTerm) else len(t.inputs) for t in terms)

    @property
    def _few_levels(self) -> dict[int, int]:
        counts = enumerate(term.n_levels for term in self.design.groups.terms)
        return {number: count for number, count in counts if count <= FEW_LEVELS}

    def _covariates(self, block: Block) -> Array:
        """(cells, samples, covariates): plain terms' columns, and the variables of the others."""
        columns = [np.empty((*block.shape, 0))]
        for term in self._scalar_terms:
            values = [np.nan_to_num(each) for each in self.design.inputs(term, block)]
            is_plain = isinstance(term, LinearTerm)
            columns.append(term.features(values, Stateless()) if is_plain else np.stack(values, -1))
        for number, count in self._few_levels.items():
            columns.append(self.design.groups.levels(number, block)[..., None] == range(1, count))
        return np.concatenate(columns, axis=-1)

    def _for_calibration(self, block: Block) -> Block:
        curves = tuple(_curves_alone(self.design, block))
        return Block(curves, {"covariates": self._covariates(block)})

    def _calibrated(self, samples: Samples, raw_means: Sequence[Array]) -> Calibration | None:
        if any(np.count_nonzero(~np.isnan(mean)) < 2 for mean in raw_means):
            return None
        found = estimate_sparse(samples, [t.rule.domain for t in self._terms], raw_means, N_KNOTS)
        return Calibration.of(samples, found.process, self._n_covariates) if found else None

    def _completed(self, processes: Sequence[CurveProcess], block: Block) -> Block:
        numbers = [self.design.names.index(term.inputs[0]) for term in self._terms]
        predictors, covariates = list(block.predictors), self._covariates(block)
        curves, positions = [], []
        for term, number in zip(self._terms, numbers, strict=True):
            given, domain = predictors[number], term.rule.domain
            if given.ndim == 3:
                curves.append(given)
                positions.append(Positions(domain))
                predictors[number] = given.copy()
            else:
                curves.append(given[:, :, 0])
                positions.append(Positions(domain, given[0, 0, 1]))
                predictors[number] = np.full((*block.shape, len(domain.points)), np.nan)
        for cell in np.flatnonzero(~np.isnan(processes[0].noise)).tolist():
            own = [each[cell] for each in curves]
            expected = _calibration(processes, cell).expected(own, covariates[cell], positions)
            for i, number in enumerate(numbers):
                if processes[i].sparse[cell] or positions[i].points is not None:
                    seen = ~np.isnan(own[i]).all(-1, keepdims=True)
                    predictors[number][cell] = np.where(seen, expected[i], np.nan)
        return replace(block, predictors=tuple(predictors))


def _shift(curves: Array, baseline: Array, domain: Domain) -> Array:
    """Their difference, joined up over the domain; NaN for those seen at different points."""
    if curves.shape != baseline.shape:
        return np.array(np.nan)
    own = domain
    if curves.ndim == 4:
        if (curves[0, 0, 1] != baseline[0, 0, 1]).any():
            return np.array(np.nan)
        own, curves, baseline = Domain(curves[0, 0, 1]), curves[:, :, 0], baseline[:, :, 0]
    shift = fill_gaps(curves - baseline, np.zeros_like(curves[:, 0]), own)
    if own is not domain:
        shift = Interpolation.at(own.points, domain.points.clip(*own.points[[0, -1]]))(shift)
    return np.where((np.isnan(curves) == np.isnan(baseline)).all(-1, keepdims=True), shift, np.nan)


def _calibration(processes: Sequence[CurveProcess], cell: int) -> Calibration:
    means, effects, roots, noise = (
        [getattr(each, name)[cell] for each in processes]
        for name in ("mean", "effects", "root", "noise")
    )
    return Calibration(NoisyProcess(means, roots, np.array(noise)), effects)
