"""The objects behind `fit.fda.plot` and `da.fda.plot`."""

import xarray as xr


class FitPlots:
    """The plots of a fit."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._object = dataset


class CurvePlots:
    """The plots of curves."""

    def __init__(self, dataarray: xr.DataArray) -> None:
        self._object = dataarray
