"""How often the guard against wild values is wrong: python -m tests.benchmarks.wild_values"""

import itertools

import numpy as np
import xarray as xr

from tests.real_data import DATA
from xfda.chunked import Field, Table, solve_cells
from xfda.inputs.values import Numbers
from xfda.inputs.watching import guarded

HONEST = {
    "Gaussian": lambda rng, shape: rng.normal(size=shape),
    "Cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 2, shape),
    "Pareto": lambda rng, shape: rng.pareto(1, shape),
    "rain": lambda rng, shape: rng.gamma(0.5, 9, shape).round(1) * (rng.random(shape) < 0.1),
    "zeros and large": lambda rng, shape: rng.normal(1e3, 5, shape) * (rng.random(shape) < 0.8),
    "counts": lambda rng, shape: rng.negative_binomial(0.2, 0.01, shape),
    "rare dummy": lambda rng, shape: 1000.0 * (rng.random(shape) < 0.01),
    "top-coded": lambda rng, shape: rng.lognormal(5.5, 1, shape).round().clip(max=999),
    "bimodal": lambda rng, shape: rng.normal(size=shape) + 1e3 * (rng.random(shape) < 0.2),
    "hectopascals": lambda rng, shape: rng.normal(1013, 5, shape).round(),
    "capped": lambda rng, shape: rng.lognormal(6, 1, shape).clip(max=999),
    "rounded anomalies": lambda rng, shape: rng.normal(0, 100, shape).round(),
}
SPOILT = {
    "tiny": lambda rng, shape: rng.normal(0, 1e-6, shape),
    "Celsius": lambda rng, shape: rng.normal(10, 10, shape),
    "kelvin": lambda rng, shape: rng.normal(288, 10, shape),
    "pascals": lambda rng, shape: rng.normal(101_325, 1000, shape),
    "anomalies in pascals": lambda rng, shape: rng.normal(0, 1000, shape),
    "rain": HONEST["rain"],
    "dummy": lambda rng, shape: 1.0 * (rng.random(shape) < 0.3),
}
CODES = [[-999], [-9999], [-99.9], [999], [9999], [1e20], [-999, 9999], [-999, -9999]]


class Nothing:
    def blank(self):
        return {}

    def __call__(self, samples):
        return {}


def found(values, encoding=None):
    """For (cells, samples, points) values, each cell's number of samples or values left out."""
    variable = xr.Variable(["cell", "sample", "point"], values, encoding=encoding)
    field = Field("predictor", variable, ("point",), Numbers("x"))
    table = Table((field,), {"cell": len(values)}, {"sample": values.shape[1]})
    arrays = solve_cells(table, guarded(table, Nothing()))
    return arrays["n_wild"] + arrays["n_wild_values"]


def false_alarms(cells, shapes=((30, 1), (1000, 1), (100, 20))):
    """For each distribution and (samples, points), the cells in which anything is left out."""
    rng = np.random.default_rng(0)
    return {
        name: [int((found(draw(rng, (cells, *shape))) > 0).sum()) for shape in shapes]
        for name, draw in HONEST.items()
    }


def misses(cells, shapes=((30, 1), (1000, 1), (100, 20))):
    """Likewise, the cells in which not exactly the codes are, over all codes and three shares."""
    rng, counts = np.random.default_rng(0), {name: [0] * len(shapes) for name in SPOILT}
    for name, (i, shape), codes, share in itertools.product(
        SPOILT, enumerate(shapes), CODES, (0.002, 0.03, 0.2)
    ):
        size = (cells, *shape)
        wild = rng.random(size) < share
        values = np.where(wild, rng.choice(codes, size), SPOILT[name](rng, size))
        counts[name][i] += int((found(values.astype(np.float32)) != wild.sum((1, 2))).sum())
    return counts


def real_files():
    """The number of ways to read a variable as cells, samples and points, and those with alarms."""
    tried, alarms = 0, {}
    for path in sorted(DATA.rglob("*.nc")):
        data = xr.load_dataset(path, decode_times=False, decode_timedelta=False)
        for name, variable in data.variables.items():
            if variable.dtype.kind not in "iuf" or variable.size < 2 or abs(variable).max() > 1e29:
                continue
            for dims in itertools.permutations(variable.dims):
                values = variable.transpose(*dims).values
                shapes = [(-1, values.shape[-1], 1), (1, -1, values.shape[-1])]
                for shape in shapes + [(-1, *values.shape[-2:])] * (values.ndim > 2):
                    cells = values.reshape(shape)
                    if cells.shape[1] < 10:
                        continue
                    tried, cells = tried + 1, cells[:: 1 + len(cells) // 300]
                    if count := found(cells, variable.encoding).sum():
                        alarms[path.name, name, dims, shape] = int(count)
    return tried, alarms


if __name__ == "__main__":
    print("false alarms in 5,000 cells:", *false_alarms(5000).items(), sep="\n")
    print("misses in 480 cells:", *misses(20).items(), sep="\n")
    tried, alarms = real_files()
    print(f"alarms in {tried} readings of real variables:", *alarms.items(), sep="\n")
