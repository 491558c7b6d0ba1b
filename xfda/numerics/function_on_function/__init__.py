"""Curves regressed on curves: Y(t) = Z′θ(t) + Σ ∫ β(s, t) X(s) ds + ε(t)."""
