"""Fat in meat from near-infrared spectra: linear against additive, raw against differentiated."""

import matplotlib.pyplot as plt
import numpy as np

import xfda

meat = xfda.datasets.load_tecator()
meat["curvature"] = meat.absorbance.fda.smooth("wavelength", derivative=2)

# Some spectra occur twice. Each pair stays in one fold, or the errors would flatter.
meat["spectrum"] = "sample", np.unique(meat.absorbance, axis=0, return_inverse=True)[1].ravel()

for curve in ("absorbance", "curvature"):
    for model in (xfda.plfm, xfda.plafm):
        fit = model(meat.fat, meat[curve])
        error = fit.fda.cross_validate(meat, groups="spectrum").rmse
        print(f"{model.__name__:5} on {curve:10}: five-fold error {error:.2f} percent fat")

print(fit.fda.summary())
fit.fda.plot()
fit.fda.plot.diagnostics(meat)
plt.show()
