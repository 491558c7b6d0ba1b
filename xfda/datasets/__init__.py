"""Real curves that ship with the package, and simulators whose truth is known."""

from xfda.datasets.additive import simulate_additive
from xfda.datasets.concurrent import simulate_concurrent
from xfda.datasets.embedded import load_bike_sharing, load_soybean_trials, load_tecator

__all__ = [
    "load_bike_sharing",
    "load_soybean_trials",
    "load_tecator",
    "simulate_additive",
    "simulate_concurrent",
]
