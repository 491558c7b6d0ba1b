"""Ridge regression for the functional concurrent model."""
