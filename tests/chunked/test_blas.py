"""Every thread's BLAS setting is left as it was, and is 1 wherever xfda works."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from tests.factories import concurrent, curves
from xfda.chunked import blas, single_threaded_blas
from xfda.chunked.progress import Progress
from xfda.chunked.threads import run_threaded


def counts(*_):
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2, "blas"):
        yield


def test_fits_and_lazy_results_in_a_pool_leave_each_thread_as_it_was():
    data = curves(300)

    def work(number):
        before = counts() if not blas._libraries(per_thread=False) else {2}
        concurrent(data).fda.predict(data.chunk(sample=50)).compute(scheduler="synchronous")
        with pytest.raises(ValueError, match="infinite"):
            concurrent(data.assign(x=data.x + np.inf))
        meeting.wait()
        after = counts()
        meeting.wait()
        return before == after

    meeting = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(work, range(3)))
    fresh = dask.compute(*map(dask.delayed(counts), range(8)))
    concurrent(data).fda.predict(data.chunk(sample=20)).compute()
    assert dask.compute(*map(dask.delayed(counts), range(8))) == fresh
    assert counts() == {2}


def test_the_limit_reaches_the_threads_that_xfda_starts():
    assert list(run_threaded(counts, range(4), Progress())) == [{1}] * 4


def test_the_first_thread_to_enter_need_not_be_the_last_to_leave():
    first, second = single_threaded_blas(), single_threaded_blas()
    with ThreadPoolExecutor(1) as other:
        before = other.submit(counts).result()
        with first:
            other.submit(second.__enter__).result()
        assert other.submit(counts).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert other.submit(counts).result() == before
    assert counts() == {2}


def test_a_limit_that_the_user_lifts_meanwhile_stays_lifted():
    own = threadpool_limits(1, "blas")
    with single_threaded_blas():
        own.restore_original_limits()
    assert counts() == {2}
