"""Regression models: labelled data in, a plain Dataset out."""
