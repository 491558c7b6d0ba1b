"""The benchmarks run, at tiny sizes, so that they cannot rot."""

import pytest

from tests.benchmarks import calibration, features, function_on_function, peers, scale, timing


@pytest.mark.parametrize("section", [peers, scale, features], ids=lambda module: module.__name__)
def test_a_timing_table_is_whole(section, monkeypatch):
    monkeypatch.setattr(timing.seconds, "__defaults__", (1e-9,))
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
