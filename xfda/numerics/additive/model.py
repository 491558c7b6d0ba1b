"""The model's shape, and the rows [covariates, features, response] that it makes of a block."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xfda.numerics.additive.basis import CurveBasis
from xfda.numerics.blocks import Array, Block
from xfda.numerics.engine.priors import Prior, slices
from xfda.numerics.families import Family
from xfda.numerics.screening.samples import GapRule, Screened, screen


@dataclass(frozen=True)
class AdditiveModel:
    """What all cells share. Coefficients are laid out [constant, covariates, features]."""

    bases: tuple[CurveBasis, ...]
    rules: tuple[GapRule, ...]
    n_covariates: int
    intercept: bool
    family: Family

    @cached_property
    def prior(self) -> Prior:
        return Prior(tuple(part.prior for basis in self.bases for part in basis.parts))

    @property
    def columns(self) -> list[slice]:
        """Each curve's place among the features."""
        return slices([basis.size for basis in self.bases])

    @property
    def n_fixed(self) -> int:
        return self.intercept + self.n_covariates

    @property
    def n_coefficients(self) -> int:
        return 1 + self.n_covariates + self.prior.size

    def screen(self, block: Block, state: Mapping[str, Array], *, training: bool) -> Screened:
        curves = range(len(self.bases))
        means = [state[f"xfda_mean_curve_{i}"] for i in curves]
        fences = [state[f"fences_{i}"] for i in curves] if training else None
        return screen(block.curves, self.rules, means, fences)

    def rows(
        self,
        block: Block,
        screened: Screened,
        state: Mapping[str, Array],
        weights: Array | None = None,
    ) -> tuple[Array, list[Array]]:
        """(cells, samples, columns) rows, with a last column left for the response.

        Also, given the samples' weights, each curve's sums from `CurveBasis.features`.
        """
        rows = np.empty((*block.shape, self.n_coefficients))
        for column, values in enumerate(block.covariates):
            rows[..., column] = np.nan_to_num(values)
        features = rows[..., self.n_covariates : -1]
        sums = [
            basis.features(
                screened.curves[i],
                state[f"xfda_scaling_{i}"],
                ~np.isnan(state[f"xfda_mean_curve_{i}"]),
                features[..., columns],
                weights,
            )
            for i, (basis, columns) in enumerate(zip(self.bases, self.columns, strict=True))
        ]
        return rows, sums


def linear_predictor(rows: Array, coefficients: Array) -> Array:
    return coefficients[:, :1] + np.matvec(rows[..., :-1], coefficients[:, 1:])
