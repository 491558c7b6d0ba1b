"""Errors of the default fits beside those of R's refund and mgcv, on real and simulated data.

python -m tests.benchmarks.accuracy
"""

import numpy as np
import xarray as xr
from scipy import special, stats

import xfda
from tests.benchmarks import r
from tests.benchmarks.real_tasks import REFUND_TERMS, family_tasks, least_squares_tasks
from tests.benchmarks.reporting import print_table, run
from tests.real_data import DATA

# Above this many curves the same model is fitted by `bam`, mgcv's function for large data.
GAM_LIMIT = 10_000
MGCV = """
    library(mgcv)
    frame <- function(X, z1, z2) list(
      X = X, z1 = z1, z2 = z2,
      T = matrix(grid, nrow(X), ncol(X), byrow = TRUE),
      L = matrix(quadrature, nrow(X), ncol(X), byrow = TRUE)
    )
    fit <- {function}(y ~ te(X, T, by = L) + z1 + z2, data = c(list(y = y), frame(x, z1, z2)))
    list(found = as.vector(predict(fit, frame(new_x, new_z1, new_z2))))
"""
REFUND_THETA = """
    estimates <- summary(fit(TRUE))$p.table[-1, , drop = FALSE]
    list(coef = estimates[, 1, drop = FALSE], se = estimates[, 2, drop = FALSE])
"""
PFFR = """
    library(refund)
    samples <- data.frame(row = seq_len(nrow(Y)))
    samples$Y <- Y
    samples$X <- X
    basis <- list(bs = "ps", k = 20, m = c(2, 1))
    fit <- pffr(Y ~ X, yind = grid, data = samples, bs.yindex = basis, bs.int = basis)
    slope <- coef(fit, n1 = length(grid))$smterms[[2]]$coef
    stopifnot(isTRUE(all.equal(slope[[1]], grid)))
    list(coef = as.vector(slope$value), se = as.vector(slope$se))
"""


def real_errors(tasks, terms):
    """Five-fold errors over refund's best: as recorded, and beside it as measured now."""
    ratios = []

    def row(task):
        error = task.rmse(task.held_out())
        ratios.append(error / task.refund_best)
        rerun = {name: task.rmse(task.held_out_in_refund(term)) for name, term in terms.items()}
        best = min(rerun, key=rerun.get, default=None)
        return [
            task.name,
            task.data.y.size,
            f"{error:.4g}",
            f"{task.refund_best:.4g}",
            f"{ratios[-1]:.3f}",
            f"{rerun[best]:.4g} ({best})" if rerun else "skipped",
        ]

    def rows():
        yield from map(row, tasks)
        yield ["Geometric mean", "", "", "", f"{stats.gmean(ratios):.3f}", ""]

    print_table(["Task", "n", "xfda", "refund's best", "Ratio", "refund's best, rerun"], rows())


def case_4_errors(n, seed):
    """Of xfda and of mgcv: the root mean squared error of E[y | X, Z], on new samples."""
    rng = np.random.default_rng([n, seed])
    data, new = (
        xfda.datasets.simulate_additive(size, case=4, n_points=100, rng=rng) for size in (n, 5000)
    )
    ours = data.fda.plafm("y", "x", covariates=["z1", "z2"]).fda.predict(new).values
    theirs = r.run_r(
        MGCV.format(function=mgcv_function(n)),
        grid=data.t,
        quadrature=np.trapezoid(np.eye(data.t.size), data.t.values),
        **{name: data[name] for name in ("y", "x", "z1", "z2")},
        **{f"new_{name}": new[name] for name in ("x", "z1", "z2")},
    )["found"]
    return [np.sqrt(np.mean((found - new.mean_response.values) ** 2)) for found in (ours, theirs)]


def mgcv_function(n):
    return "gam" if n <= GAM_LIMIT else "bam"


def simulated_errors(seeds_by_size):
    def row(n, seeds):
        ours, theirs = np.transpose([case_4_errors(n, seed) for seed in range(seeds)])
        return [
            f"{n:,}",
            seeds,
            f"{ours.mean():.4f}",
            f"{theirs.mean():.4f} (`{mgcv_function(n)}`)",
            f"{ours.mean() / theirs.mean():.3f}",
            f"{(ours - theirs).mean():+.4f} ± {stats.sem(ours - theirs):.4f}",
        ]

    print_table(
        ["Case 4: n", "Seeds", "xfda", "mgcv", "Ratio", "Difference ± its standard error"],
        (row(*setting) for setting in seeds_by_size.items()),
    )


def scalar_coefficients(tasks):
    def rows(task):
        theirs = task.in_refund(REFUND_THETA, REFUND_TERMS["af 5 × 5"])
        model, robust = (task.fit(se=se) for se in ("model", "robust"))
        for term, coef, se in zip(
            task.covariates, theirs["coef"].ravel(), theirs["se"].ravel(), strict=True
        ):
            ours = model.sel(term=term)
            figures = ours.coef, coef, ours.coef_se, se, robust.coef_se.sel(term=term)
            shown = (f"{float(figure):.4g}" for figure in figures)
            yield [task.name, term, *shown, f"{(ours.coef.item() - coef) / se:+.2f}"]

    header = ["Task", "Variable", "θ", "refund's θ", 'Error, `se="model"`', "refund's error"]
    print_table(
        [*header, "Error, default", "Gap in θ ÷ refund's error"],
        (row for task in tasks if task.covariates for row in rows(task)),
    )


def concurrent_coefficients(folder):
    """Adelaide's demand on its temperature in 2006, shown every three hours."""
    days = xr.load_dataset(folder / "adelaide_electricity.nc").sel(date="2006")
    theirs = r.run_r(PFFR, Y=days.demand, X=days.temperature, grid=days.hour)

    def slope(**options):
        fit = days.fda.concurrent_ridge("demand", "temperature", dim="hour", **options)
        return fit.sel(term="temperature")

    default, smooth = slope(), slope(smooth=True, se="model")
    columns = {
        "Adelaide: hour": days.hour.values,
        "β, default": default.coef.values,
        "β, `smooth=True`": smooth.coef.values,
        "`pffr`'s β": theirs["coef"],
        "Error, default": default.coef_se.values,
        'Error, `se="model"`': slope(se="model").coef_se.values,
        'Error, `smooth=True, se="model"`': smooth.coef_se.values,
        "`pffr`'s error": theirs["se"],
    }
    rows = np.transpose(list(columns.values()))[::6]
    print_table(list(columns), ([f"{figure:.2f}" for figure in row] for row in rows))


def mean_deviance(family, y, mean):
    rest = special.kl_div(1 - y, 1 - mean) if family == "binomial" else 0
    return 2 * np.mean(special.kl_div(y, mean) + rest)


def family_errors(tasks, terms):
    """For counts refund also runs as quasi-Poisson, which like xfda estimates the dispersion."""

    def rows(task):
        family = task.options["family"]

        def scores(found):
            return np.array([mean_deviance(family, task.data.y.values, found), task.rmse(found)])

        ours = scores(task.held_out())
        yield [task.name, f"xfda, {family}", *(f"{score:.4g}" for score in ours), "", ""]
        for their_family in [family, "quasipoisson"] if family == "poisson" else [family]:
            for name, term in terms.items():
                theirs = scores(task.held_out_in_refund(term, their_family))
                yield [
                    task.name,
                    f"refund, {their_family}, {name}",
                    *(f"{score:.4g}" for score in theirs),
                    *(f"{ratio:.3f}" for ratio in ours / theirs),
                ]

    print_table(
        ["Task", "Model", "Mean deviance", "RMSE", "xfda's deviance ÷ this", "xfda's RMSE ÷ this"],
        (row for task in tasks for row in rows(task)),
    )


def main(quick):
    if r.available():
        simulated_errors({200: 2} if quick else {1000: 20, 10_000: 5, 100_000: 2})
    else:
        print(f"Skipping the runs in R: this {r.MISSING}.\n")
    if not DATA.is_dir():
        print("Skipping the real data: this needs XFDA_DATA (docs/data.md).")
        return
    tasks, families, terms = least_squares_tasks(DATA), family_tasks(DATA), REFUND_TERMS
    if quick:
        tasks, families, terms = tasks[3:4], families[:1], {"lf": terms["lf"]}
    real_errors(tasks, terms if r.available() else {})
    if r.available():
        scalar_coefficients(tasks)
        concurrent_coefficients(DATA)
        family_errors(families, terms)


if __name__ == "__main__":
    run(main)
