"""Maps as predictors: EOFs, known patterns on real fields beside ridge and PCR, and many files.

Of the real fields, only `sst` guided the default's design.
"""

import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import xfda
from tests.benchmarks import scale
from tests.benchmarks.reporting import print_table
from tests.benchmarks.rivals import parser_for
from tests.benchmarks.timing import seconds, shown, times
from tests.real_data import DATA

MAP = ["latitude", "longitude"]
FIELDS = {
    "sst": ("sst_ndjfm_anom.nc", "sst"),
    "ostia": ("ostia_monthly.nc", "surface_temperature"),
    "A1B": ("A1B_north_america.nc", "air_temperature"),
}


def field(name):
    file, variable = FIELDS[name]
    maps = xr.load_dataset(DATA / "wild" / file)[variable].reset_coords(drop=True).astype(float)
    return maps.assign_coords({dim: maps[dim].astype(float) for dim in MAP}).rename("x")


def cosines(maps):
    """Of the latitude at each point, and 0 on land."""
    return (np.cos(np.radians(maps.latitude)) * maps[0].notnull()).values


def eofs(quick):
    """The largest differences from a direct SVD, relative to each result's largest value."""
    maps, count = field("sst"), 3 if quick else 49
    fit, live = xfda.fpca(maps, MAP, n_components=count), cosines(maps) > 0
    root = np.sqrt(cosines(maps)[live])
    _, values, vectors = np.linalg.svd((maps - maps.mean("time")).values[:, live] * root, False)
    modes = fit.eigenfunctions.values[:, live] * root
    modes /= np.vecdot(modes, vectors[:count])[:, None]
    shares = (values**2 / (values**2).sum())[:count]
    pairs = (modes, vectors[:count]), (fit.explained_variance_ratio.values, shares)
    row = [count, *(f"{abs(a - b).max() / abs(b).max():.0e}" for a, b in pairs)]
    return print_table(["Modes", "Patterns", "Shares of the variance"], [row])


def pattern(kind, maps, rng):
    """Two broad centres of opposite sign, or three boxes that each span an eighth of each side."""
    live = cosines(maps) > 0
    places = np.stack(np.meshgrid(*(np.linspace(0, 1, n) for n in live.shape), indexing="ij"), -1)
    apart = places - rng.choice(places[live], 3)[:, None, None]
    if kind == "smooth":
        return np.tensordot([1, -0.7], np.exp(-(apart[:2] ** 2).sum(-1) / (2 * 0.2**2)), 1)
    return np.tensordot([1, -1, 1], (abs(apart) < 1 / 16).all(-1), 1)


def tuned_rivals(rows, y):
    """The coefficients of ridge and of principal component regression, tuned by leave-one-out."""
    u, s, vt = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    u, s, vt, y = u[:, :-1], s[:-1], vt[:-1], y - y.mean()
    ridge = s**2 / (s**2 + s[0] ** 2 * np.logspace(-7, 2, 91)[:, None])
    for kept in (ridge, np.tri(len(s) - 1, len(s))):
        errors = (y - (kept * (y @ u)) @ u.T) / (1 - 1 / len(y) - kept @ (u**2).T)
        yield (kept[(errors**2).sum(1).argmin()] * (y @ u) / s) @ vt


def trial(maps, kind, r2, runs, model=xfda.plfm, seed=0):
    """Each run has its own pattern and noise, and holds out its own fifth of the maps.

    The errors are those of the held-out signal and of the pattern, over their own sizes.
    """
    rng, live, n = np.random.default_rng(seed), cosines(maps) > 0, len(maps)
    root = np.sqrt(cosines(maps)[live])
    rows = (maps - maps.mean("time")).values[:, live] * root
    truth = np.array([pattern(kind, maps, rng)[live] * root for _ in range(runs)])
    truth /= (truth @ rows.T).std(1, keepdims=True)
    signal = truth @ rows.T
    y = signal + rng.normal(size=signal.shape) * np.sqrt(1 / r2 - 1)
    used = np.array([rng.permutation(n) >= n // 5 for _ in range(runs)])
    data = xr.Dataset({"y": (("run", "time"), np.where(used, y, np.nan)), "x": maps})
    fit = model(data.y, data.x, dim=MAP, sample_dims="time")
    # From a slope per km² to one on `rows`.
    area = float(xfda.norm(maps[0] * 0 + 1, MAP)) ** 2 / (root @ root)
    slope = fit.fda.slope().slope.values[:, live] * root * area
    limits = fit.fda.confint("slope")
    lower, upper = (limits[side].values[:, live] * root * area for side in ("lower", "upper"))
    found = fit.fda.predict_interval(data, kind="mean").transpose("run", ...)
    rivals = np.array([list(tuned_rivals(rows[own], y[i, own])) for i, own in enumerate(used)])
    centres = used @ rows / used.sum(1, keepdims=True)
    levels = y.mean(1, where=used) - np.vecdot(rivals.swapaxes(0, 1), centres)
    predictions = [found.prediction.values, *(rivals.swapaxes(0, 1) @ rows.T + levels[..., None])]
    slopes = [slope, *rivals.swapaxes(0, 1)]
    return (
        [np.sqrt(((each - signal)[~used] ** 2).mean()) for each in predictions],
        [np.sqrt((((each - truth) ** 2).sum(1) / (truth**2).sum(1)).mean()) for each in slopes],
        [
            ((lower <= truth) & (truth <= upper)).mean(),
            ((found.lower.values <= signal) & (signal <= found.upper.values))[~used].mean(),
        ],
    )


def patterns(quick, fields=("sst",), runs=100, model=xfda.plfm):
    def rows():
        for name in fields:
            maps = field(name)
            for kind in ("smooth", "patchy"):
                for r2 in (0.5, 0.9)[quick:]:
                    *errors, covered = trial(maps, kind, r2, 2 if quick else runs, model)
                    texts = [" / ".join(f"{e:.3f}" for e in each) for each in errors]
                    yield [name, kind, r2, *texts, *(f"{share:.0%}" for share in covered)]

    errors = [
        f"Error of the {what}: {model.__name__} / ridge / PCR" for what in ("signal", "slope")
    ]
    return print_table(["Field", "Pattern", "R²", *errors, "Slope covered", "Mean covered"], rows())


def additive(quick):
    """The same with `plafm`, which is not told that the truth is linear."""
    return patterns(quick, model=xfda.plafm)


def held_out(quick):
    return patterns(quick, ("ostia", "A1B"), 20)


def write_files(folder, count, shape, compressed=False, each=250):
    """Smooth global fields in kelvin, a third of them land, as float32 netCDF."""
    rng = np.random.default_rng(0)
    lat, lon = (np.arange(0.5, n) * span / n for n, span in zip(shape, (180, 360), strict=True))
    widths = np.geomspace(1, shape[0] / 6, 120)
    modes = np.array([gaussian_filter(rng.normal(size=shape), w, mode="wrap") for w in widths])
    modes /= modes.std((1, 2), keepdims=True) * np.sqrt(len(modes))
    land = modes[-20] > np.quantile(modes[-20], 2 / 3)
    weights = np.sin(np.radians(lat))[:, None] * np.sin(np.radians(2 * lon)) * ~land
    packed = {"zlib": True, "complevel": 1, "chunksizes": (1, *shape)}
    for number, start in enumerate(range(0, count, each)):
        size = min(each, count - start)
        x = np.tensordot(rng.normal(size=(size, len(modes))), modes, 1)
        x += 0.3 * rng.standard_normal(x.shape, np.float32)
        y = 30 * (x * weights).mean((1, 2)) + 0.3 * rng.normal(size=size)
        data = {"x": (("sample", *MAP), np.where(land, np.nan, 288 + x).astype("f4"))}
        coords = {"sample": start + np.arange(size), "latitude": lat - 90, "longitude": lon}
        xr.Dataset(data | {"y": ("sample", y)}, coords).to_netcdf(
            Path(folder) / f"{number:03}.nc", encoding={"x": packed} if compressed else None
        )


def fit_files(folder, model):
    """The seconds of the fit, of bare reads and of xarray's means; and the process's peak."""
    with xr.open_mfdataset(sorted(Path(folder).glob("*.nc"))) as data:
        calls = {
            "plfm": lambda: xfda.plfm(data.y, data.x, dim=MAP),
            "plafm": lambda: xfda.plafm(data.y, data.x, dim=MAP),
            "fpca": lambda: xfda.fpca(data.x, MAP, n_components=5),
        }
        reads = []
        x = data.x.data.map_blocks(lambda x: reads.append(len(x)) or x, meta=data.x.data._meta)
        plain, data["x"] = data.x, data.x.copy(data=x)
        taken, peak = seconds(calls[model], 1e-9), scale._peak_resident_bytes()
        passes = sum(reads) / len(x)
        read, mean = (
            seconds(each.compute, taken) for each in (plain.data.max(), plain.mean("sample"))
        )
        return passes, taken, passes * read, passes * mean, peak


def files(quick):
    """Each fit in a fresh process, beside reading the files, or taking their mean, as often."""
    count, shape = (40, (6, 12)) if quick else (5000, (180, 360))

    def rows():
        for compressed in (False, True)[quick:]:
            with tempfile.TemporaryDirectory() as folder:
                write_files(folder, count, shape, compressed)
                for model in ("plfm", "plafm", "fpca")[: 1 if quick else 3]:
                    with multiprocessing.get_context("spawn").Pool(1) as pool:
                        passes, taken, *others, peak = pool.apply(fit_files, (folder, model))
                    ratios = [f"{shown(each)} ({times(taken / each)})" for each in others]
                    kind = "zlib" if compressed else "plain"
                    yield [
                        kind,
                        model,
                        f"{passes:g}",
                        shown(taken),
                        *ratios,
                        f"{peak / 1e9:.2f} GB",
                    ]

    header = ["Files", "Model", "Passes", "Fit", "As many reads", "As many means", "Process peak"]
    return print_table(header, rows())


TABLES = {table.__name__: table for table in (eofs, patterns, additive, held_out, files)}


def main(quick, names=()):
    for name in names or TABLES:
        TABLES[name](quick)


if __name__ == "__main__":
    main(**vars(parser_for(__doc__, TABLES, cache=None).parse_args()))
