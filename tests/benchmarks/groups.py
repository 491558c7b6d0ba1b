"""Fixed and random effects: beside fixest, lme4 and refund, in simulation, and at scale.

python -m tests.benchmarks.groups [--quick] [NAME ...]

The comparisons need `Rscript` on PATH, with fixest, lme4 and mgcv; each is skipped without them.
`files` writes 4 GB to the temporary folder.
"""

import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
from scipy import special

import xfda
from tests.benchmarks import designs, r, scale
from tests.benchmarks.dependence import as_cells, covers, generators, rms
from tests.benchmarks.designs import independent_samples, normal
from tests.benchmarks.reporting import print_table
from tests.benchmarks.rivals import parser_for
from tests.benchmarks.timing import seconds, shown
from tests.real_data import DATA
from xfda.terms import Fixed, Random

NO_CURVE = {"kernel": xfda.kernels.Linear(1), "lam": 1e12}
"""Leaves a model of its covariates alone, which peers can fit too."""


def codes(labels):
    return np.unique(labels, return_inverse=True)[1]


def soybeans():
    trials = xfda.datasets.load_soybean_trials().astype(float)
    rain = trials.rain.sum("day") / 1000
    return trials.assign(
        y=np.log(trials.seed_yield),
        heat=(trials.tmax - 30).clip(0).sum("day"),
        wet=rain,
        wet2=rain**2,
        early=trials.tmax.isel(day=slice(5)).rename(day="first_days"),
    )


def soybean_fit(trials, **options):
    covariates = ["heat", "wet", "wet2", Fixed("site"), Fixed("year")]
    return trials.fda.plfm("y", "early", covariates=covariates, **NO_CURVE, **options)


def fixest(quick):
    """Log yield on degree-days above 30, rain and its square, with site and year absorbed."""
    if not r.available("fixest"):
        return print("Skipping fixest.")
    trials = soybeans()
    theirs = r.run_r(
        """m <- fixest::feols(y ~ heat + wet + wet2 | site + year, data.frame(y, heat, wet, wet2,
            site, year), notes = FALSE, fixef.tol = 1e-10)
        errors <- sapply(list("iid", "hetero", ~site, ~year, ~site + year),
            function(v) fixest::se(m, vcov = v)[1])
        list(coef = coef(m)[1], errors = errors, n = nobs(m))""",
        **{name: trials[name] for name in ("y", "heat", "wet", "wet2", "year")},
        site=codes(trials.site),
    )
    options = [{"se": "model"}, {}, *({"cluster": c} for c in ("site", "year", ["site", "year"]))]
    rows = []
    for name, option, error in zip(
        ["independent", "unequal variances", "by site", "by year", "by both"],
        options,
        theirs["errors"],
        strict=True,
    ):
        # Without its coordinate of years, the default takes the trials as independent.
        data = trials.reset_coords("year")
        fit = soybean_fit(data, **option).sel(term="heat")
        ours = fit.coef.item(), theirs["coef"], fit.coef_se.item(), error
        count = f"{fit.n_obs.item()}, {theirs['n']:.0f}"
        rows.append([name, count, *(f"{1e6 * v:.2f}" for v in ours), f"{ours[2] / error:.2f}"])
    header = "Errors", "Trials: xfda, fixest", "Coefficient (× 10⁻⁶)", "fixest's", "Error"
    return print_table([*header, "fixest's", "Ratio"], rows)


def clinics(rng, subjects=80, visits=6):
    """Subjects within clinics, seen by raters. z belongs to the subject, and v to the visit."""
    subject = xr.DataArray(np.arange(subjects).repeat(visits), dims="sample")
    data = independent_samples(rng, sample=subject.size).isel(t=slice(None, None, 4))
    data = data.assign(
        subject=subject,
        clinic=subject % 10,
        rater=subject.copy(data=rng.integers(15, size=subject.size)),
        z=normal(rng, level=subjects).isel(level=subject),
        v=normal(rng, sample=subject.size) + 1,
        noise=normal(rng, sample=subject.size),
    )
    level, slope, clinic, rater = rng.normal(size=(4, max(subjects, 15)))
    data["mean_response"] = data.z + data.v
    data["by_subject"] = "sample", level[subject]
    data["by_slope"] = data.v * 0.5 * (0.6 * level + 0.8 * slope)[subject]
    data["by_clinic"] = "sample", 0.8 * clinic[data.clinic]
    data["by_rater"] = "sample", 0.6 * rater[data.rater]
    return data


# Each with its terms, the parts of `clinics` that it has, and its formula in lme4.
MIXED = {
    "intercepts": ([Random("subject")], ["by_subject"], "(1 | subject)"),
    "slopes": ([Random("subject", slope="v")], ["by_subject", "by_slope"], "(v | subject)"),
    "nested": (
        [Random("subject"), Random("clinic")],
        ["by_subject", "by_clinic"],
        "(1 | subject) + (1 | clinic)",
    ),
    "crossed": (
        [Random("subject"), Random("rater")],
        ["by_subject", "by_rater"],
        "(1 | subject) + (1 | rater)",
    ),
    "with fixed": (
        [Random("subject"), Fixed("rater")],
        ["by_subject", "by_rater"],
        "factor(rater) + (1 | subject)",
    ),
}


def mixed_fit(data, name, curve=False, family="gaussian", **options):
    terms, parts, _ = MIXED[name]
    eta = data.mean_response + sum(data[part] for part in parts) + curve * data.expected
    y = {
        "gaussian": lambda: eta + data.noise,
        "binomial": lambda: special.ndtr(data.noise) < special.expit(eta),
        "poisson": lambda: eta.copy(data=np.random.default_rng(0).poisson(np.exp(eta / 2))),
    }[family]()
    options |= {"family": family, "sample_dims": "sample"} | ({} if curve else NO_CURVE)
    return data.assign(y=y).fda.plfm("y", "x", covariates=["z", "v", *terms], **options), y


def lme4(quick):
    if not r.available("lme4"):
        return print("Skipping lme4.")
    data, rows = clinics(np.random.default_rng(0)), []
    for name, (_, _, formula) in MIXED.items():
        fit, y = mixed_fit(data, name, se="model")
        theirs = r.run_r(
            f"""m <- lme4::lmer(y ~ z + v + {formula}, control = lme4::lmerControl("bobyqa"))
            v <- as.data.frame(lme4::VarCorr(m))
            list(sd = v$sdcor[is.na(v$var2)], se = sqrt(diag(as.matrix(vcov(m))))[2:3])""",
            y=y,
            **{key: data[key] for key in ("z", "v", "subject", "clinic", "rater")},
        )
        ours = np.r_[fit.random_sd, fit.sigma], fit.coef_se.sel(term=["z", "v"]).values
        pairs = [
            each for pair in zip(ours, (theirs["sd"], theirs["se"]), strict=True) for each in pair
        ]
        rows.append([name, *(", ".join(f"{v:.5f}" for v in each) for each in pairs)])
    return print_table(["Design", "Standard deviations", "lme4's", "Errors of θ", "lme4's"], rows)


def dti(quick):
    """refund's `pfr(pasat ~ lf(cca) + years + re(subject))` gives the second row."""
    if not DATA.is_dir():
        return print("Skipping DTI.")
    scans = xr.load_dataset(DATA / "dti.nc")[["pasat", "cca", "visit_time"]].dropna("scan")
    scans["years"] = scans.visit_time / 365.25
    fit = scans.fda.plfm("pasat", "cca", covariates=["years", Random("subject")], se="model")
    ours = fit.coef.sel(term="years"), fit.coef_se.sel(term="years"), fit.random_sd, fit.sigma
    rows = [["xfda", *(f"{v.item():.2f}" for v in ours)], ["refund", 1.49, 0.32, 10.68, 5.09]]
    return print_table(["", "PASAT a year", "Its error", "Subject sd", "Noise sd"], rows)


def coverage(quick):
    """With a curve's effect and the default errors. The rival has `cluster="subject"` alone."""
    data, rows = as_cells(clinics, 2 if quick else 400), []
    data = data.assign({key: data[key].isel(replicate=0) for key in ("subject", "clinic")})
    settings = [(name, "gaussian") for name in MIXED]
    for name, family in [*settings, ("intercepts", "poisson"), ("intercepts", "binomial")]:
        fit, y = mixed_fit(data, name, curve=True, family=family)
        size = 0.5 if family == "poisson" else 1
        covered = covers(fit.fda.confint().sel(term=["z", "v"]), size).mean("replicate")
        options = {"covariates": ["z", "v"], "sample_dims": "sample", "family": family}
        rival = data.assign(y=y).fda.plfm("y", "x", cluster="subject", **options)
        errors = (rms(each.fda.slope().slope - size * designs.SLOPE) for each in (fit, rival))
        deviation = fit.random_sd.isel(random_term=0).mean() / size
        rows.append([name, family, *(f"{100 * c:.1f}" for c in covered.values)])
        rows[-1] += [f"{v.item():.3f}" for v in (deviation, *errors)]
    header = "Design", "Family", "z covered %", "v covered %", "Subject sd over the truth"
    return print_table([*header, "Slope's error", "With `cluster=` alone"], rows)


def warming(quick):
    """The change in log yield under two more degrees, in the crop panel."""

    def figures(rng):
        data = designs.crop_panel(rng, 12 if quick else 190)
        found = [data.warming.item()]
        for covariates in ([Fixed("county"), Fixed("year")], []):
            options = {"covariates": covariates, "sample_dims": ["county", "year"]}
            fit = data.fda.plafm("y_heat", "temperature", **options)
            warmer = fit.fda.predict(data.assign(temperature=data.temperature + 2))
            found.append((warmer - fit.fda.predict(data)).mean().item())
        return found

    found = np.array([figures(rng) for rng in generators(2 if quick else 30)])
    errors = found.std(0, ddof=1) / np.sqrt(len(found))
    row = [f"{mean:.4f} ± {error:.4f}" for mean, error in zip(found.mean(0), errors, strict=True)]
    return print_table(["Truth", "County and year effects", "No effects"], [row])


def speed(quick):
    rng, (counties, years) = np.random.default_rng(0), (20, 10) if quick else (3000, 60)
    x = normal(rng, county=counties, year=years, day=183).cumsum("day").rename("x")
    x = x.assign_coords(
        day=np.arange(183), year=1960 + np.arange(years), county=np.arange(counties)
    )
    y = (np.tanh(x / 10).mean("day") + normal(rng, county=counties, year=years)).rename("y")
    plain, absorbed = (
        seconds(lambda terms=terms: xfda.plafm(y, x, covariates=terms, sample_dims=y.dims), 8)
        for terms in ([], [Fixed("county"), Fixed("year")])
    )
    label = f"{counties:,} counties × {years} years × 183 days, two factors absorbed"
    rows = [
        [label, shown(absorbed), "the fit without them", shown(plain), f"{plain / absorbed:.2f}×"]
    ]

    data = xfda.datasets.simulate_additive(100 if quick else 5000, n_points=100, rng=0)
    data["id"] = "sample", np.arange(data.y.size) // 5
    data["y"] = data.y + normal(rng, level=1000).isel(level=data.id)
    ours = seconds(lambda: data.fda.plafm("y", "x", covariates=["z1", "z2", Random("id")]))
    if r.available("mgcv"):
        theirs = r.run_r(
            """library(mgcv); id <- factor(id)
            T <- X * 0 + rep(t, each = nrow(X)); L <- T * 0 + .01
            f <- y ~ te(X, T, by = L) + z1 + z2 + s(id, bs = "re")
            list(seconds = system.time(bam(f))[[3]])""",
            X=data.x,
            **{name: data[name] for name in ("y", "t", "z1", "z2", "id")},
        )["seconds"]
        label = f"{data.y.size // 5:,} subjects × 5 visits"
        rows.append([label, shown(ours), "mgcv `bam`", shown(theirs), f"{theirs / ours:.0f}×"])
    return print_table(["Work", "xfda", "Beside", "Its time", "Ratio"], rows)


def _fit_files(paths, term, n_groups):
    data = xr.open_mfdataset(
        paths, combine="nested", concat_dim="sample", chunks={"sample": 25_000}
    )
    start = time.perf_counter()
    data.fda.plafm("y", "x", covariates=term((data.number % n_groups).rename("group")))
    return time.perf_counter() - start, scale._peak_resident_bytes()


def files(quick):
    """Each in a fresh process. A group's samples are scattered through all the files."""
    rng, n, rows = np.random.default_rng(0), 200 if quick else 250_000, []
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{number}.nc" for number in range(20)]
        for path in paths:
            data = xfda.datasets.simulate_additive(n, n_points=100, rng=rng)[["x", "y"]]
            data["number"] = "sample", rng.integers(100_000, size=n)
            data.assign(y=data.y + np.sin(data.number % 10_000)).to_netcdf(path)
        settings = [(Fixed, 2, 10_000), (Fixed, 20, 10_000), (Fixed, 20, 100_000)]
        for term, count, n_groups in (
            [(Random, 2, 20)] if quick else [*settings, (Random, 20, 100_000)]
        ):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                time_taken, peak = pool.apply(_fit_files, (paths[:count], term, n_groups))
            sizes = f"{count * n:,}", f"{n_groups:,}"
            rows.append([f"`{term.__name__}`", *sizes, shown(time_taken), f"{peak / 1e9:.2f} GB"])
    return print_table(["Term", "Samples", "Groups", "Time", "Process peak"], rows)


TABLES = {table.__name__: table for table in (fixest, lme4, dti, coverage, warming, speed, files)}


def main(quick, names=()):
    for name in names or TABLES:
        TABLES[name](quick)


if __name__ == "__main__":
    main(**vars(parser_for(__doc__, TABLES, cache=None).parse_args()))
