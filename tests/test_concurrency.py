"""Fits are good guests: on threads, after fork and under joblib, they disturb nothing."""

import multiprocessing
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from subjects import each
from threadpoolctl import threadpool_info, threadpool_limits

import fastreg as fr
from fastreg.data.threads import count_threads, map_in_order, serial_blas


def global_state():
    random_state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    blas = {library["filepath"]: library["num_threads"] for library in threadpool_info()}
    ours = [thread for thread in threading.enumerate() if thread.name.startswith("fastreg")]
    return random_state, blas, list(warnings.filters), np.geterr(), ours


@each()
def test_fits_on_several_threads_agree_and_leave_no_trace(subject, rng, small_blocks):
    X, y = subject.data(rng, n=1000)
    expected = subject().fit(X, y).coef_
    before = global_state()
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(lambda _: subject().fit(X, y), range(6)):
            np.testing.assert_array_equal(model.coef_, expected)
    if "random_state" not in subject.params:  # where it matters, None draws from NumPy's state
        getattr(fr, subject.name)().fit(X, y)
    X[500, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        subject().fit(X, y)
    assert global_state() == before


@each()
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_fit(subject, rng, small_blocks):
    X, y = subject.data(rng, n=1000)
    parent = subject().fit(X, y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        child = pool.apply_async(subject().fit, (X, y)).get(timeout=120)
    np.testing.assert_array_equal(child.coef_, parent.coef_)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_workers_share_the_cores(backend):
    workers = max(2, joblib.cpu_count())
    jobs = (joblib.delayed(count_threads)(None) for _ in range(workers))
    assert set(joblib.Parallel(workers, backend=backend)(jobs)) == {1}


def test_work_inside_a_worker_starts_no_further_threads():
    assert set(map_in_order(count_threads, [4] * 8, 2)) == {1}


def test_passes_share_their_threads_until_the_fit_ends():
    def workers():
        return {*map_in_order(lambda _: threading.current_thread(), range(50), 2)}

    with serial_blas:
        threads = workers() | workers() | workers()
        with pytest.raises(ZeroDivisionError):
            list(map_in_order(lambda x: 1 / x, [1, 0, 2], 2))
        assert len(threads) <= 2 and list(map_in_order(abs, [-1, -2], 2)) == [1, 2]
        threads |= workers()
    assert not any(thread.is_alive() for thread in threads | workers())


def test_any_thread_holds_blas_to_one_thread_and_lets_it_go():
    def counts():
        return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = counts()
        assert pool.submit(serial_blas(counts)).result() == {1}
        assert counts() == before
