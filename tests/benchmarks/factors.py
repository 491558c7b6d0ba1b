"""Size and power of the test of a factor as a whole.

Run as `python -m tests.benchmarks.factors [--quick] [NAME ...]`.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr

import xfda
from tests.benchmarks.reporting import print_table
from tests.benchmarks.rivals import parser_for


@dataclass(frozen=True)
class Layout:
    """`counts` are each level's clusters, of `size` samples. Half of the noise is a cluster's.

    The last level's noise is `spread` times the first's. With `within`, levels vary in clusters.
    """

    counts: tuple[int, ...]
    size: int = 1
    spread: float = 1.0
    within: bool = False


LAYOUTS = {
    "4 levels of 30": Layout((30,) * 4),
    "20 levels of 6": Layout((6,) * 20),
    "a small, noisy level": Layout((50, 40, 20, 10), spread=3),
    "a rare reference": Layout((4, 40, 40, 36)),
    "4 levels of 10 clusters": Layout((10,) * 4, size=4),
    "4 levels of 4 clusters": Layout((4,) * 4, size=8),
    "4 levels within 16 clusters": Layout((4,) * 4, size=8, within=True),
}


def p_values(model, layout, effect, replicates, seed=0):
    """The second level lies `effect` standard deviations above the others."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, 6)
    level = np.repeat(np.arange(len(layout.counts)), np.multiply(layout.counts, layout.size))
    cluster = np.arange(len(level)) // layout.size
    level = np.arange(len(level)) % len(layout.counts) if layout.within else level
    shape = replicates, len(level), len(t)
    x, own, shared = rng.standard_normal((3, *shape)).cumsum(-1) / np.sqrt(np.arange(1, 7))
    scale = layout.spread ** (level / level.max())[:, None]
    u = x + (own + shared[:, cluster]) / np.sqrt(2) * scale + effect * (level == 1)[:, None]
    dims = "replicate", "sample", "t"
    variables = {"x": (dims, x), "u": (dims, u), "cluster": ("sample", cluster)}
    data = xr.Dataset(variables | {"factor": ("sample", [f"{k:02}" for k in level])}, {"t": t})
    data["y"] = data.u.isel(t=-1, drop=True)
    options = {
        "sample_dims": "sample",
        "dim": "t",
        "cluster": data.cluster if layout.size > 1 else None,
    }
    if model == "concurrent_ridge":
        fit = xfda.concurrent_ridge(data.u, [data.x, data.factor], **options)
    else:
        response = "y" if model == "plfm" else "u"
        fit = getattr(xfda, model)(data[response], data.x, covariates=data.factor, **options)
    return fit.p_term.sel(model_term="factor")


REPLICATES = {"plfm": 2000, "concurrent_ridge": 2000, "function_on_function": 250}


def rows(model, replicates):
    for name, layout in LAYOUTS.items():
        found = p_values(model, layout, 0, replicates), p_values(model, layout, 1, replicates // 5)
        yield [name, *(f"{float((p < 0.05).mean()):.1%}" for p in found)]


def main(quick, names=()):
    for model in names or REPLICATES:
        print_table([model, "Size at 5%", "Power"], rows(model, 5 if quick else REPLICATES[model]))


if __name__ == "__main__":
    main(**vars(parser_for(__doc__, REPLICATES, cache=None).parse_args()))
