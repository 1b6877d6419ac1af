"""Moments against NumPy in exact arithmetic, over every storage and way of merging."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import fastreg as fr

pytestmark = pytest.mark.kernels


def naive(X, y, weight=None):
    table = np.column_stack([X, y]).astype(np.float64)
    weight = np.ones(len(table)) if weight is None else weight
    table = table - (first := table[np.argmax(weight)])
    mean = np.array([math.fsum(weight * column) for column in table.T]) / weight.sum()
    return weight.sum(), first + mean, (table - mean).T * weight @ (table - mean)


def assert_matches(moments, weight, mean, cross):
    size = np.sqrt(cross.diagonal())
    assert moments.weight == pytest.approx(weight, rel=1e-13)
    assert (np.abs(moments.mean - mean) <= 1e-13 * (np.abs(mean) + size / weight**0.5)).all()
    assert (np.abs(moments.cross - cross) <= 1e-12 * np.outer(size, size)).all()


@pytest.mark.parametrize("p", [1, 2, 3, 4, 6, 7, 8, 11, 15, 22, 23, 30, 49, 130])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_width_meets_numpy(p, store, dtype, rng):
    n = 70_001 // p**2 + 303
    X = (rng.normal(3, 2, (n, p)) * (rng.random((n, p)) < rng.random(p))).astype(dtype)
    y, weight = rng.normal(size=(n, 1 + p % 3)), rng.uniform(0, 2, n) * (rng.random(n) < 0.9)
    assert_matches(fr.Moments.from_data(store(X), y), *naive(X, y))
    assert_matches(fr.Moments.from_data(store(X), y, weight), *naive(X, y, weight))


@given(
    seed=st.integers(0, 999), n=st.integers(1, 900), p=st.integers(1, 20), cuts=st.integers(0, 6)
)
def test_merged_equals_sequential_equals_chunked(seed, n, p, cuts):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * 10 ** rng.uniform(-4, 4, p) + 10 ** rng.uniform(-2, 5, p)
    y, weight = rng.normal(size=n), rng.integers(1, 4, n)
    pieces = np.split(np.arange(n), np.sort(rng.integers(0, n, cuts)))
    parts = [(X[rows], y[rows], weight[rows]) for rows in pieces]
    expected = naive(X.repeat(weight, axis=0), y.repeat(weight))
    assert_matches(sum(fr.Moments.from_data(*part) for part in parts if len(part[1])), *expected)
    assert_matches(fr.Moments.from_data(fr.chunks(lambda: parts)), *expected)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array, sp.csc_array])
def test_a_large_mean_costs_no_digits(store, rng):
    X = rng.normal(size=(20_000, 6)) * (rng.random((20_000, 6)) < 0.05)
    X[:, 2] = 1.7e12 + rng.normal(size=20_000)
    y = 1e9 + rng.normal(size=20_000)
    assert_matches(fr.Moments.from_data(store(X), y), *naive(X, y))


def test_a_misleading_sample_of_rows_costs_no_digits(rng):
    X, y = rng.normal(size=(30_000, 3)), rng.normal(size=30_000)
    weight = np.full(30_000, 1e-30)
    X[:500] += 1e8
    weight[:500] = 1
    assert_matches(fr.Moments.from_data(X, y, weight), *naive(X, y, weight))


def test_small_data_is_summed_to_thirty_digits(rng):
    X, weight = rng.normal(50, 1, (40, 2)), rng.uniform(0, 1, 40)
    moments = sum(fr.Moments.from_data(X[i::3], None, weight[i::3]) for i in range(3))
    exactly = np.vectorize(Fraction)
    table, w = exactly(X), exactly(weight)
    centred = table - w @ table / w.sum()
    error = exactly(moments.twofold_cross).sum(axis=0) - centred.T * w @ centred
    assert np.abs(error).max() < 1e-28


def test_adding_changes_neither_side(rng):
    a, b = (fr.Moments.from_data(rng.normal(size=(9, 2)), rng.normal(size=9)) for _ in range(2))
    before = a.cross.copy(), b.cross.copy()
    assert (a + b).n_rows == 18
    np.testing.assert_array_equal([a.cross, b.cross], before)


def test_rows_without_weight_merge_as_nothing(rng):
    X, y = rng.normal(size=(20, 2)), rng.normal(size=20)
    nothing = fr.Moments.from_data(X + 5, y, np.zeros(20))
    assert_matches(nothing + fr.Moments.from_data(X, y) + nothing, *naive(X, y))


def test_moments_of_other_columns_do_not_merge(rng):
    frame = pd.DataFrame(rng.normal(size=(9, 2)), columns=["a", "b"])
    moments = fr.Moments.from_data(frame)
    with pytest.raises(ValueError, match="'b' in place of 'a'"):
        moments + fr.Moments.from_data(frame[["b", "a"]])
    with pytest.raises(ValueError, match="cannot merge"):
        moments + fr.Moments.from_data(np.ones((3, 5)))


def test_moments_that_cannot_fit_are_refused_with_their_size():
    with pytest.raises(MemoryError, match=r"10,000,000 features would need about [\d,.]+ GiB"):
        fr.Moments.from_data(sp.csr_array((3, 10**7)), np.ones(3))


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_many_targets_keep_their_products_only_on_request(store, rng, tmp_path):
    X, Y, weight = rng.normal(5, 1, (900, 20)), rng.normal(3, 2, (900, 200)), rng.random(900)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]  # for a second pass
    total, mean, cross = naive(X, Y, weight)
    assert_matches(fr.Moments.from_data(store(X), Y, weight), total, mean, cross)
    first, second = (
        fr.Moments.from_data(store(X[rows]), Y[rows], weight[rows], between_targets=keep)
        for rows, keep in [(slice(400), False), (slice(400, None), True)]
    )
    fr.save(first + second, tmp_path / "moments.npz")
    merged = fr.load(tmp_path / "moments.npz")
    np.testing.assert_allclose(merged.mean, mean, rtol=1e-13)
    np.testing.assert_allclose(merged.squares, cross.diagonal(), rtol=1e-12)
    np.testing.assert_allclose(merged.products(True).xy[0], cross[20:, :20], atol=1e-10)
    kept = [*range(20), 20 + 150]
    assert_matches(merged.of_targets(np.array([150])), total, mean[kept], cross[np.ix_(kept, kept)])
    with pytest.raises(ValueError, match="between_targets=True"):
        merged.cross  # noqa: B018


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("weighted", [False, True])
def test_many_targets_keep_their_digits_far_from_zero(store, weighted, rng):
    X = rng.integers(-9, 9, (600, 20)) * (rng.random((600, 20)) < 0.3) / 8
    Y = np.round(rng.normal(size=(600, 300)) * 64) / 64
    X[:, 1] = Y[:, 1] = 0.0
    weight = rng.integers(0, 3, 600) if weighted else None
    far_X, far_Y = X + 2.0**40 * (np.arange(20) < 2), Y + 2.0**40 * (np.arange(300) < 280)
    found = fr.Moments.from_data(store(far_X), far_Y, weight, between_targets=False)
    expected = np.cov(np.hstack([X, Y]).T, fweights=weight, ddof=0) * found.weight
    np.testing.assert_allclose(found.twofold_cross[0, :20], expected[:20], atol=1e-11)
    np.testing.assert_allclose(found.squares, expected.diagonal(), rtol=1e-13)
