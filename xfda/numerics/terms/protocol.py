"""What a term is: some columns of a regression, with their prior and what they must remember."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from xfda.numerics.blocks import Array
from xfda.numerics.engine.priors import TensorPrior
from xfda.numerics.records import private
from xfda.numerics.roots import factor
from xfda.numerics.screening.extent import Extent
from xfda.numerics.screening.samples import Curves, GapRule
from xfda.numerics.terms.varying import By


@dataclass(frozen=True)
class Stateless:
    """The state of a term that learns nothing."""


@dataclass(frozen=True, kw_only=True)
class Term(ABC):
    """What all cells share of a term. What differs between them is its `State`, a record.

    Attributes
    ----------
    inputs
        The names of the variables that it reads. Its methods get their values in this order.
    by
        A variable that the term's effect varies with. The design adds the columns for that.
    """

    name: str
    inputs: tuple[str, ...]
    by: By | None = None

    State: ClassVar[type] = Stateless

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of its features."""

    @property
    def prior(self) -> tuple[TensorPrior, ...]:
        """Candidate priors for consecutive blocks of its coefficients; none if not penalised."""
        return ()

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of its coefficients in `coef`. A term without any is read by `effect`."""
        return ()

    @property
    def sizes(self) -> dict[str, int]:
        """The sizes of the axes of its `State`."""
        return {}

    def formula(self) -> str:
        """How a summary writes it."""
        return self.name

    def spans(self) -> tuple[Array, Array]:
        """Factors of smooth priors for its linear and its nonlinear effects, for their tests."""
        if not self.prior:
            return np.eye(self.size), np.zeros((self.size, 0))
        blocks = [block.candidates.mean(0) for block in self.prior]
        return factor(scipy.linalg.block_diag(*blocks)), np.zeros((self.size, 0))


@dataclass(frozen=True, kw_only=True)
class ScalarTerm(Term):
    """A function of one or more numbers of each sample. It serves in every regression."""

    def learn(self, values: Sequence[Array]) -> Any:
        """Its `State`, from each input's (cells, samples) training values, NaN if not used."""
        return Stateless()

    @abstractmethod
    def features(self, values: Sequence[Array], state: Any) -> Array:
        """(cells, samples, size), from finite values. `effect` evaluates these too."""

    def support(self, state: Any) -> Array | None:
        """(cells, inputs, 2): the range of the training values, if it is known."""
        return None

    def reaches(self, values: Array, state: Any) -> Array:
        """(cells or 1, values): which of the (inputs, values) lie in that range."""
        support = self.support(state)
        if support is None:
            return np.ones((1, values.shape[-1]), bool)
        return np.all((support[..., :1] <= values) & (values <= support[..., 1:]), axis=1)


@dataclass(frozen=True)
class CurveState:
    """What screening needs."""

    mean_curve: Array = private("mean of the training curves", "point")

    def where_seen(self, values: Array) -> Array:
        """Zero at the points that no training curve has."""
        unseen = np.isnan(self.mean_curve)
        return np.where(unseen[:, None], 0.0, values) if unseen.any() else values


@dataclass(frozen=True, kw_only=True)
class CurveTerm(Term):
    """A function of a whole curve, whose gaps are filled before it sees them."""

    rule: GapRule

    State: ClassVar[type] = CurveState

    @property
    def sizes(self) -> dict[str, int]:
        return {"point": len(self.rule.domain.points)}

    def read(self, values: Sequence[Array]) -> Curves:
        return Curves(values[0])

    def learn(self, extent: Extent) -> Any:
        return CurveState(extent.mean_curve)

    @abstractmethod
    def write_features(
        self, curves: Curves, filled: Array, state: Any, out: Array, weights: Array | None
    ) -> Any:
        """Fill (cells, samples, size), from the curves as `read` and without their gaps.

        Given the samples' weights, it may return a statistic for `described`.
        """

    def described(self, state: Any, statistic: Any) -> Any:
        """The state, with what that statistic adds to it."""
        return state
