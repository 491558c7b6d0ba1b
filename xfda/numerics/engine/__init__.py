"""From terms to coefficients: the design, priors, the solver, tuning and Newton's method."""
