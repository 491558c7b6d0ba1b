"""Importing, the accessors, and the examples."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest
import xarray as xr

import xfda
from tests.factories import additive, concurrent, curves

ROOT = Path(__file__).parents[1]
matplotlib.use("agg")


def test_importing_is_light_and_changes_no_setting():
    code = """
import sys, warnings, numpy, scipy.linalg, threadpoolctl, xarray
def settings():
    threads = threadpoolctl.threadpool_info()
    return dict(xarray.get_options()), numpy.geterr(), warnings.filters[:], threads
before = settings()
import xfda
assert settings() == before
assert not {"matplotlib", "distributed", "dask.array", "tqdm", "scipy.stats"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_function_is_on_an_accessor():
    functions = {name for name in xfda.__all__ if callable(getattr(xfda, name))}
    others = {"set_options", "from_skfda", "to_skfda", "Conley"}
    assert functions - set(dir(xr.Dataset.fda)) == others


def test_reprs_say_what_the_object_is_and_name_real_methods():
    data = curves(cells=2)
    expected = [
        (data, "x (lat: 2, sample: 60, t: 21)"),
        (data.x, "'x' (lat: 2, sample: 60, t: 21)"),
        (additive(data), "a plafm fit"),
        (concurrent(data), "over the cells (lat: 2)"),
        (data.x.fda.fpca("t", sample_dims="sample"), "inverse_transform"),
    ]
    for thing, words in expected:
        text = repr(thing.fda)
        assert words in text
        methods = ", ".join(re.findall(r"^\w+: +(.*)$", text, re.MULTILINE)).split(", ")
        assert all(callable(getattr(thing.fda, method)) for method in methods)
    assert "lacks its variable 'coef'" in repr(additive(data).drop_vars("coef").fda)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: None)
    yield
    plt.close("all")


def test_the_tour_runs(scratch):
    namespace = {}
    for cell in json.loads((ROOT / "examples" / "tour.ipynb").read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)


def test_the_quickstart_runs(scratch, capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    assert "Error of the reopened fit" in capsys.readouterr().out


@pytest.mark.slow
def test_the_cluster_example_runs():
    command = [sys.executable, ROOT / "examples" / "larger_than_memory.py", "--curves", "40000"]
    printed = subprocess.check_output(
        command, env=os.environ | {"PYTHONUTF8": "1"}, encoding="utf-8"
    )
    assert float(printed.split()[-1]) < 0.05
