"""The cross-products that a fit needs, in space linear in the length of the response."""

from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.blocks import Array, Arrays, Block, Sums, Together
from xfda.numerics.function_on_function.model import CurveModel
from xfda.numerics.moments import Moments

N_NEIGHBOURS = 2


def near_products(curves: Array) -> Array:
    """Σ over (..., n, times) curves of y(t) y(t − k), for k = 0, 1, 2: (..., times, 3)."""
    times = curves.shape[-1]
    products = np.zeros((*curves.shape[:-2], times, 1 + N_NEIGHBOURS))
    for k in range(1 + N_NEIGHBOURS):
        products[..., k:, k] = np.einsum(
            "...nt,...nt->...t", curves[..., k:], curves[..., : times - k]
        )
    return products


@dataclass(frozen=True)
class Products:
    """The moments of [covariates, scores, response], short of the response's with itself.

    The root of the moments is cut to the rows that span the predictors and the response's
    projections on `smooth`, so every product with those stays exact. Of the rows cut off, only
    the response's `near_products` are kept, in `rest`. Without `smooth`, nothing is cut.
    """

    moments: Moments
    rest: Array
    smooth: Array | None

    def merge(self, other: "Products") -> "Products":
        return Products(
            self.moments.merge(other.moments), self.rest + other.rest, self.smooth
        ).cut()

    def cut(self) -> "Products":
        if self.smooth is None:
            return self
        times, rank = self.smooth.shape
        if rank >= times:
            return self
        rows = self.moments.root()
        predictors, response = rows[..., :-times], rows[..., -times:]
        span, _ = np.linalg.qr(np.concatenate([predictors, response @ self.smooth], axis=2))
        kept = span.mT @ rows
        rest = self.rest + near_products(response - span @ kept[..., -times:])
        return Products(replace(self.moments, scatter=kept), rest, self.smooth)

    def total_squares(self) -> Array:
        """The response's (cells, times) centred sums of squares."""
        response = self.moments.root()[..., -self.rest.shape[1] :]
        return (response**2).sum(1) + self.rest[..., 0]


def gather(model: CurveModel, state: Arrays, block: Block) -> Together:
    """A block's `Products` and its counts.

    Integrals over windows are not smooth in t, so a model with lags keeps all the products.
    """
    rows, weights, counts = model.rows(block, state)
    smooth = None if model.lagged else model.domain.weights[:, None] * model.basis.functions
    rest = np.zeros((len(rows), model.n_times, 1 + N_NEIGHBOURS))
    return Together((Products(Moments.of_rows(rows, weights), rest, smooth).cut(), Sums((counts,))))
