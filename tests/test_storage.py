"""Every storage against NumPy on the same values, and extras that follow a block's rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

from fastreg.data import as_source
from fastreg.data.block import UNWEIGHTED, concatenate, frozen
from fastreg.data.inputs.replay import Replay
from fastreg.data.storage import Coefficients, stack_rows, storage_of
from fastreg.data.storage.base import Curves, Run
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.data.storage.plain import plain
from fastreg.data.storage.spline import Spline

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
    "slopes": lambda A: _with_slopes(A),
}


def _in_two_pieces(A):
    return ColumnMajor.of_chunks([np.split(column.copy(), [11]) for column in A.T], N, A.dtype)


def _with_labels(A):
    return pd.DataFrame(A[:, :2]).assign(a=A[:, 2:6].argmax(axis=1), b=A[:, 6:].argmax(axis=1))


def _with_slopes(A):
    """The last category as a slope for each level, on a number that is 1."""
    run = Run(A[:, 6:].argmax(axis=1).astype(np.uint32), None, np.ones(N), None, np.c_[6:9])
    coded = as_source(_with_labels(A)).categorised([2, 3]).read(slice(None)).storage
    return Curves(coded.moved(np.r_[:6, 9, 9, 9], 9), (run,))


@pytest.fixture
def A(rng):
    """Two full columns, then one-hot columns of 4 and of 3 levels. float32 holds it exactly."""
    numbers = rng.integers(1, 99, (N, 2)) / 8
    return np.hstack([numbers, np.eye(4)[np.arange(N) % 4], np.eye(3)[rng.integers(0, 3, N)]])


@pytest.fixture(params=HOLDERS)
def storage(request, A):
    X = HOLDERS[request.param](A)
    is_stored = request.param.startswith(("plain", "columns", "slopes"))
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


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_a_clamped_spline_is_scipys_without_its_first_function(degree):
    breaks, x = [-1, 0.1, 0.2, 3], np.r_[np.linspace(-2, 4, 61), 0.1, 3]
    knots = np.r_[[-1] * degree, breaks, [3] * degree]
    expected = BSpline.design_matrix(x, knots, degree, extrapolate=True).toarray()[:, 1:]
    assert_allclose(Spline.clamped(breaks, degree).basis(x), expected, atol=1e-11)


def test_an_even_spline_goes_on_as_a_line_or_repeats():
    x, line, cycle = np.linspace(2, 5, 31), Spline.even(2, 5, 6), Spline.even(2, 5, 6, cyclic=True)
    each = BSpline(np.arange(-1.0, 9), np.eye(6), 3)
    assert_allclose(line.basis(x), each(x), atol=1e-14)
    assert_allclose(line.basis([0, 9]), each([2, 5]) + [[-2], [4]] * each([2, 5], nu=1), atol=1e-14)
    periodic = BSpline(np.arange(0.5, 7, 0.5), np.eye(6)[np.arange(9) % 6], 3, "periodic")
    assert_allclose(cycle.basis(x * 5 - 20), periodic(x * 5 - 20), atol=1e-13)


@pytest.fixture
def curves(A, rng):
    """Every kind of run, with held features and rows beyond the knots, and its dense matrix."""
    A, runs = A[np.arange(n := 600) % N], []
    columns, level = [A], rng.integers(0, 3, n).astype(np.uint32)
    for spline, by, scale in [
        (Spline.even(0, 1, 7), None, None),
        (Spline.even(0, 1, 4, cyclic=True), level, None),
        (Spline.clamped([0, 0.05, 0.1, 0.9, 1], 2), level, rng.normal(size=n)),
        (Spline.clamped([0, 0.5, 1], 1), None, None),
        (None, level, rng.normal(size=n)),
    ]:
        x = spline and np.r_[rng.uniform(-0.1, 1.1, n - 3), 0, 0.5, 1]
        values = spline.basis(x) if spline else np.ones((n, 1))
        values = values if scale is None else values * scale[:, None]
        indicators = np.ones((n, 1)) if by is None else np.eye(3)[by]
        product = indicators[:, :, None] * values[:, None]
        features = sum(part.shape[1] for part in columns) + np.arange(product[0].size)
        columns.append(product.reshape(n, -1))
        runs.append(Run(by, x, scale, spline, features.reshape(product.shape[1:])))
    B = np.hstack(columns)
    coded = as_source(_with_labels(A)).categorised([2, 3]).read(slice(None)).storage
    whole = storage_of(Curves(coded.moved(np.arange(9), B.shape[1]), tuple(runs)))
    kept = np.delete(np.arange(B.shape[1]), [2, 10, 30, -2])
    return storage_of(whole.columns(kept)), B[:, kept]


@pytest.mark.parametrize("shifted", [[], [0, 3], [0, 3, 11, 12, 20], [-3]])
def test_curves_multiply_as_their_basis_does(curves, rng, weight, shifted):
    (storage, B), (n, p) = curves, curves[1].shape
    weight = frozen(np.resize(weight, n)) if len(weight) else weight
    coef, vectors, shift = rng.normal(size=(2, p)), rng.normal(size=(2, n)), np.zeros(p + 1)
    y, w, shift[shifted] = frozen(vectors[:1].T), weight if len(weight) else np.ones(n), 1.0
    assert_allclose(storage.toarray(), B, atol=1e-11)
    assert_allclose(storage.matvec(Coefficients(coef)), coef @ B.T, atol=1e-9)
    assert_allclose(storage.transpose_matvec(vectors), vectors @ B, atol=1e-9)
    C = np.column_stack([np.hstack([B, y]) - shift, np.ones(n)])
    gram = storage.sandwich(y, weight, shift)[: p + 2, : p + 2]
    assert_allclose(np.tril(gram), np.tril(C.T * w @ C), atol=1e-8)
    sums = storage.deviations(shift[:p], weight)[:2]
    assert_allclose(sums, [w @ C[:, :p], w @ C[:, :p] ** 2], atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_numbers_in_pieces_are_replayed_in_those_pieces(A, dtype):
    block, replay = as_source(_with_labels(A)).categorised([2, 3]).read(slice(None)), Replay()
    block = block._replace(X=block.X._replace(dense=_in_two_pieces(A[:, :2].astype(dtype))))
    for read in (lambda: [lambda: block]), list:
        (again,) = (load() for load in replay.loaders(0, read))
        assert again.X.dense.edges.tolist() == [0, 11, N] and again.X.dense.dtype == dtype
        assert_array_equal(dense(again.X), A)


def test_curves_are_stacked_and_replayed(curves):
    (storage, B), p = curves, curves[1].shape[1]
    places = np.where(np.arange(p) % 5 == 4, p, np.arange(p))
    parts = [storage.rows(np.array([7, 3])), storage.moved(places, p)]
    assert_allclose(dense(stack_rows(parts)), np.vstack([B[[7, 3]], B * (places < p)]), atol=1e-11)
    block, replay = as_source(B).read(slice(None))._replace(X=storage.X), Replay()
    for read in (lambda: [lambda: block]), list:
        (again,) = (load() for load in replay.loaders(0, read))
        assert_array_equal(dense(again.X), storage.toarray())
