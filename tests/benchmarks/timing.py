"""Clocks and meters for the speed benchmarks."""

import statistics
import time
import tracemalloc


def seconds(call, budget=1.5, fewest=1):
    """The median of as many runs as fit the budget: at least `fewest`, and at most twenty."""
    times = []
    while len(times) < fewest or (sum(times) < budget and len(times) < 20):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_megabytes(call):
    """The most that Python and NumPy hold during the call, beyond its inputs."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def shown(duration):
    return f"{duration:.3g} s" if duration >= 0.9995 else f"{1e3 * duration:.3g} ms"


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"
