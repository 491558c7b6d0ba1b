"""Run R, for comparisons with refund and mgcv. `Rscript` is looked for on PATH."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

MISSING = "needs Rscript on PATH, with the R packages refund and mgcv"

# An array's file holds doubles: its number of dims, its shape, then its values column by column.
_DRIVER = """
local(for (path in list.files("in", full.names = TRUE)) {
  stored <- readBin(path, "double", file.size(path) / 8)
  header <- seq_len(1 + stored[1])
  values <- stored[-header]
  if (stored[1] > 1) dim(values) <- stored[header][-1]
  assign(basename(path), values, globalenv())
})
results <- source("script.R")$value
if (!is.list(results) || is.null(names(results))) stop("the script must end with a named list")
for (name in names(results)) {
  values <- results[[name]]
  shape <- if (!is.null(dim(values))) dim(values) else if (length(values) != 1) length(values)
  writeBin(as.double(c(length(shape), shape, values)), file.path("out", name))
}
"""


@functools.cache
def available(*packages: str) -> bool:
    """Whether there is an R that has these packages: by default, refund and mgcv."""
    names = ", ".join(f'"{name}"' for name in packages or ("refund", "mgcv"))
    check = f'quit(status = any(sapply(c({names}), function(p) system.file(package = p)) == ""))'
    return bool(shutil.which("Rscript")) and not _rscript("-e", check).returncode


def run_r(script: str, **arrays) -> dict[str, np.ndarray]:
    """Run a script that ends with a named list of numeric results, and return that list.

    Each keyword becomes an R variable of doubles with the same shape. A result of length one
    comes back with no dims.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("in", "out"):
            (folder / part).mkdir()
        for key, array in arrays.items():
            _write(folder / "in" / key, np.asarray(array, float))
        (folder / "script.R").write_text(script, encoding="utf-8")
        (folder / "driver.R").write_text(_DRIVER, encoding="utf-8")
        process = _rscript("driver.R", folder=folder)
        if process.returncode:
            raise RuntimeError(f"R stopped with status {process.returncode}:\n{process.stderr}")
        return {path.name: _read(path) for path in sorted((folder / "out").iterdir())}


def _rscript(*arguments, folder=None):
    return subprocess.run(["Rscript", *arguments], cwd=folder, capture_output=True, text=True)


def _write(path, array):
    np.concatenate([[array.ndim], array.shape, array.ravel("F")]).tofile(path)


def _read(path):
    stored = np.fromfile(path)
    start = 1 + int(stored[0])
    return stored[start:].reshape(stored[1:start].astype(int), order="F")
