"""Cells that share strength: in cell c, y = F θ_c + Φ (γ + δ_c) + ε.

The unpenalised coefficients θ_c are the cell's own. The common effect γ has the terms' prior, and
each departure δ_c one of the same candidates, D. With F projected out and δ_c integrated out, a
cell's samples have the covariance σ_c² V, where V = I + Φ D Φ′ / σ_c². So the fit takes five steps,
none of which holds all cells' features:

1. `measuring` gives the cells one set of features.
2. `variances` estimates D and the noise, from a bounded number of cells.
3. `common` fits γ to all cells' rows times V^(−1/2), as one ordinary regression.
4. `common` also finds what shocks that the cells share add to its errors.
5. `fitting` fits each cell's departure from γ.
"""
