"""Functional principal components: a root of the covariance, its eigenfunctions, and scores."""
