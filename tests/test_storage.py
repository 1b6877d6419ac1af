"""Every storage against NumPy on the same values, and extras that follow a block's rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastreg.data import as_source
from fastreg.data.block import UNWEIGHTED, concatenate, frozen
from fastreg.data.storage import Coefficients, stack_rows, storage_of
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.data.storage.plain import plain

pytestmark = pytest.mark.kernels
N = 37
HOLDERS = {
    "dense": np.asarray,
    "float32": lambda A: A.astype(np.float32),
    "sparse": sp.csr_array,
    "sparse float32": lambda A: sp.csr_array(A.astype(np.float32)),
    "plain": plain,
    "plain float32": lambda A: plain(A.astype(np.float32)),
    "columns": lambda A: _in_two_pieces(A),
    "columns float32": lambda A: _in_two_pieces(A.astype(np.float32)),
    "codes": lambda A: as_source(_with_labels(A)).categorised([2, 3]),
}


def _in_two_pieces(A):
    return ColumnMajor.of_chunks([np.split(column.copy(), [11]) for column in A.T], N, A.dtype)


def _with_labels(A):
    return pd.DataFrame(A[:, :2]).assign(a=A[:, 2:6].argmax(axis=1), b=A[:, 6:].argmax(axis=1))


@pytest.fixture
def A(rng):
    """Two full columns, then one-hot columns of 4 and of 3 levels. float32 holds it exactly."""
    numbers = rng.integers(1, 99, (N, 2)) / 8
    return np.hstack([numbers, np.eye(4)[np.arange(N) % 4], np.eye(3)[rng.integers(0, 3, N)]])


@pytest.fixture(params=HOLDERS)
def storage(request, A):
    X = HOLDERS[request.param](A)
    is_stored = request.param.startswith(("plain", "columns"))
    return storage_of(X if is_stored else as_source(X).read(slice(None)).X)


@pytest.fixture(params=["unweighted", "weighted"])
def weight(request, rng):
    return UNWEIGHTED if request.param == "unweighted" else frozen(rng.integers(0, 4, N) / 2)


def dense(X):
    return storage_of(X).toarray()


@pytest.mark.parametrize("reused", [False, True])
@pytest.mark.parametrize("k", [1, 2, 9])
def test_matvec(storage, A, rng, k, reused):
    coef, intercept = rng.normal(size=(k, 9)), rng.normal(size=k)
    model, expected = Coefficients(coef, intercept, reused), coef @ A.T + intercept[:, None]
    assert_allclose(storage.matvec(model), expected, atol=1e-12)
    assert_allclose(storage.matvec(model, np.zeros((k, N + 3)))[:, :N], expected, atol=1e-12)


@pytest.mark.parametrize("k", [1, 2, 9])
def test_transpose_matvec(storage, A, rng, k):
    vectors = rng.normal(size=(k, N + 3))
    assert_allclose(storage.transpose_matvec(vectors), vectors[:, :N] @ A, atol=1e-12)


def test_sandwich(storage, A, rng, weight):
    y, shift, onto = frozen(rng.normal(size=(N, 1))), np.zeros(10), rng.normal(size=(3, 11))
    shift[[0, 3, 9]] = 2.5, 1, -1
    B = np.column_stack([np.hstack([A, y]) - shift, np.ones(N)])
    gram = B.T * (weight if len(weight) else 1) @ B
    assert_allclose(np.tril(storage.sandwich(y, weight, shift)[:11, :11]), np.tril(gram), atol=1e-9)
    projected = storage.sandwich(y, weight, shift, onto)
    assert_allclose(projected[:, :11], onto @ gram, atol=1e-9)
    assert_allclose(np.tril(projected[:, 11:]), np.tril(onto @ gram @ onto.T), atol=1e-9)


@pytest.mark.parametrize("shift", [np.zeros(9), np.arange(9) / 4])
def test_deviations(storage, A, weight, shift):
    sums, squares, full = storage.deviations(shift, weight)
    w = weight if len(weight) else np.ones(N)
    assert_allclose([sums, squares], [w @ (A - shift), w @ (A - shift) ** 2])
    assert full[:2].all() or not shift.any()
    assert not (storage.is_sparse and full[2:].any())


def test_rows_and_columns(storage, A):
    for index in slice(3, 20), np.array([5, 0, 5]), np.array([], int):
        assert_array_equal(dense(storage.rows(index)), A[index])
    for index in np.array([1, 3, 4, 8]), np.array([], int):
        assert_array_equal(dense(storage.columns(index)), A[:, index])


def test_shifted_and_squared(storage, A):
    shift = np.array([0.5, 3, *np.zeros(7)])
    assert_array_equal(dense(storage.shifted(shift)), A - shift)
    assert_array_equal(dense(storage.squared()), A**2)


def test_each_value_can_be_located(storage, A):
    assert_array_equal([A[storage.locate(i)] for i in range(len(storage.values))], storage.values)


def test_stacking_also_mixes_storages(storage, A):
    for other in storage.X, frozen(A):
        assert_array_equal(dense(stack_rows([storage.X, other])), np.vstack([A, A]))


def test_extras_follow_the_rows(A):
    block = as_source(A, np.arange(N)).read(slice(None))._replace(extras={"tag": -np.arange(N)})
    joined = concatenate([block.select(slice(4, 9)), block.select(np.array([30, 2]))])
    again = as_source(joined).read(np.array([6, 0]))
    assert_array_equal(joined.extras["tag"], -joined.y[:, 0])
    assert_array_equal(again.extras["tag"], [-2, -4])


@pytest.mark.parametrize("n_categories", range(1, 8))
def test_codes_with_any_number_of_categories_and_with_gaps(rng, n_categories, weight):
    labels = rng.integers(0, 3, (N, n_categories))
    labels[:3] = np.arange(3)[:, None]
    kept = np.flatnonzero(np.arange(3 * n_categories) % 4)
    whole = as_source(labels).categorised(range(n_categories)).read(slice(None)).storage
    storage, A = storage_of(whole.columns(kept)), np.eye(3)[labels].reshape(N, -1)[:, kept]
    B, coef = np.column_stack([A, np.ones(N)]), rng.normal(size=(1, q := len(kept)))
    gram = storage.sandwich(frozen(np.empty((N, 0))), weight, np.zeros(q))[: q + 1, : q + 1]
    assert_allclose(np.tril(gram), np.tril(B.T * (weight if len(weight) else 1) @ B))
    assert_allclose(storage.matvec(Coefficients(coef)), coef @ A.T)
    assert_array_equal(storage.toarray(), A)


def test_residual_gradient(storage, A, rng, weight):
    y, coef, offset = frozen(rng.normal(size=(N, 2))), frozen(rng.normal(size=(2, 9))), np.ones(2)
    residuals = coef @ A.T + 1 - y.T
    weighted = residuals * (weight if len(weight) else 1)
    expected = np.column_stack([weighted @ A, weighted.sum(1), (weighted * residuals).sum(1)])
    assert_allclose(storage.residual_gradient(y, weight, coef, offset), expected)


def test_scipy_can_compare_a_matrix_whose_columns_were_reordered(storage, A):
    """SciPy sorts a row's entries in place before it compares them."""
    order = np.arange(9)[::-1]
    positive = storage_of(storage.columns(order)).matrix() > 0
    assert_array_equal(positive @ np.eye(9), A[:, order] > 0)
