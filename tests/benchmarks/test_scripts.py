"""The benchmarks run, at tiny sizes, so that they cannot rot."""

import numpy as np
import pytest

from tests.benchmarks import (
    against_refund,
    calibration,
    dependence,
    factors,
    features,
    function_on_function,
    groups,
    lags,
    maps,
    peers,
    pooling,
    r,
    scale,
    size,
    smooth_terms,
    sparse,
    spatial,
    spectra,
    timing,
    wild_values,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("section", [peers, scale, features], ids=lambda module: module.__name__)
def test_a_timing_table_is_whole(section, monkeypatch):
    monkeypatch.setattr(timing.seconds, "__defaults__", (1e-9, 1))
    rows = section.table(quick=True)
    assert len(rows) > 5
    assert len({len(row) for row in rows}) == 1


def test_the_calibration_tables_are_whole(capsys):
    calibration.main(quick=True)
    printed = capsys.readouterr().out
    assert printed.count("| --- |\n") == 4
    assert "nan" not in printed


def test_the_curve_on_curve_tables_are_whole(capsys):
    function_on_function.main(quick=True)
    assert "stationary" in capsys.readouterr().out


@pytest.mark.parametrize("design", [design.__name__ for design in dependence.DESIGNS])
def test_a_hard_design_runs(design, capsys):
    dependence.main(quick=True, names=[design])
    assert f"| {design} |" in capsys.readouterr().out


def test_the_simulations_of_sparse_curves_run(capsys, monkeypatch):
    monkeypatch.setitem(sparse.xfda.fpca.__kwdefaults__, "n_knots", 5)
    sparse.main(quick=True)
    assert "nan" not in capsys.readouterr().out


def test_the_table_of_factor_tests_is_whole(capsys):
    factors.main(quick=True, names=["plfm"])
    assert capsys.readouterr().out.count("% |\n") == len(factors.LAYOUTS)


def test_the_table_of_spatial_errors_is_whole(capsys):
    spatial.main(quick=True)
    assert "| 8 × 8 | two-way |" in capsys.readouterr().out


@pytest.mark.parametrize("table", groups.TABLES)
def test_the_tables_of_group_effects_run_without_r(table, capsys, monkeypatch):
    monkeypatch.setattr(r, "available", lambda *packages: False)
    groups.main(quick=True, names=[table])
    assert capsys.readouterr().out.startswith(("|", "Skipping"))


def test_the_spectra_table_is_whole(capsys, monkeypatch):
    monkeypatch.setattr(spectra, "MOST_COMPONENTS", 2)
    spectra.main(quick=True, half="simulated")
    assert "| faint_signal | 32 × 200 |" in capsys.readouterr().out


def test_the_table_of_smooth_terms_is_whole_without_r(capsys, monkeypatch):
    monkeypatch.setattr(r, "available", lambda *packages: False)
    smooth_terms.main(quick=True)
    assert "| sine | 100 | 1 | 0." in capsys.readouterr().out


def test_the_pooling_tables_are_whole(capsys):
    pooling.main(quick=True)
    assert "| similar, spread 0 | plafm | " in capsys.readouterr().out


def test_the_tables_of_lags_are_whole_without_r(capsys, monkeypatch):
    monkeypatch.setattr(r, "available", lambda *packages: False)
    lags.main(quick=True, names=["surfaces", "warming", "london", "small_areas"])
    assert "| plane | 0." in capsys.readouterr().out


def test_the_table_of_sizes_is_whole(capsys):
    size.main(quick=True)
    assert capsys.readouterr().out.count("% |\n") == 4


def test_the_tables_of_maps_are_whole(shared_data, capsys, tmp_path):
    maps.main(quick=True, names=["eofs", "patterns"])
    assert "| sst | patchy | 0.9 | 0." in capsys.readouterr().out
    maps.write_files(tmp_path, 30, (6, 12), each=20)
    assert maps.fit_files(tmp_path, "fpca")[0] == 2


def test_absent_spectra_are_skipped(monkeypatch, tmp_path):
    monkeypatch.setattr(spectra, "DATA", tmp_path)
    assert not list(spectra.tasks("held-out"))


def test_repeated_spectra_share_a_fold():
    pairs = spectra.splits(spectra.load("tecator"), "fat")
    assert sum(test.y.size for _, test in pairs) == 215
    for train, test in pairs:
        assert not np.all(train.x.values[:, None] == test.x.values, axis=-1).any()


def test_the_comparisons_with_refund_run_without_r(capsys, monkeypatch):
    monkeypatch.setattr(r, "available", lambda: False)
    against_refund.main(quick=True)
    assert "Skipping `pffr`" in capsys.readouterr().out


def test_the_guard_against_wild_values_is_counted():
    assert wild_values.false_alarms(2, [(50, 3)])["Gaussian"] == [0]
    assert wild_values.misses(1, [(50, 3)])["kelvin"] == [0]
