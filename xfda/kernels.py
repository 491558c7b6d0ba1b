"""Kernels K((t, x), (s, x′)) for the additive model, t on the grid and x the curve's value.

φ is the standard normal density, and the grid is mapped onto [0, 1]. On a cyclic grid,
t − s becomes the chord sin(π(t − s))/π.
"""

import math
from dataclasses import dataclass, fields
from numbers import Real

__all__ = ["Gaussian", "Linear"]


@dataclass(frozen=True)
class _Scaled:
    def __post_init__(self) -> None:
        for field in fields(self):
            scale = getattr(self, field.name)
            if scale is None:
                continue
            flat = field.name == "grid_scale" and scale == math.inf
            if not isinstance(scale, Real) or not (0 < float(scale) < math.inf or flat):
                raise ValueError(
                    f"{field.name} must be a positive number, or None to tune it; got {scale!r}."
                )
            object.__setattr__(self, field.name, float(scale))


@dataclass(frozen=True)
class Gaussian(_Scaled):
    """K = φ(√((t − s)²/a² + (x − x′)²/b²)). The paper's kernel has a = b = 1.

    Parameters
    ----------
    grid_scale
        a, in fractions of the domain. Tuned if left out; ``np.inf`` gives one effect for all t.
    value_scale
        b, in the curve's units. Tuned if left out.
    """

    grid_scale: float | None = None
    value_scale: float | None = None


@dataclass(frozen=True)
class Linear(_Scaled):
    """K = φ((t − s)/a) · x · x′, which makes the model linear in the curve.

    Parameters
    ----------
    grid_scale
        a, in fractions of the domain. Tuned if left out; ``np.inf`` gives one effect for all t.
    """

    grid_scale: float | None = None


Kernel = Gaussian | Linear | None
"""None stands for the default: a tuned sum of both kinds."""
