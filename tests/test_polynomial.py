"""PolynomialFeatures equals scikit-learn's, and its lazy view equals the matrix."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from subjects import each

import fastreg as fr
from fastreg.data import as_source
from fastreg.solvers import choose
from fastreg.solvers.statistics.polynomial_gram import PolynomialGram


def dense(X):
    return X.toarray() if sp.issparse(X) else np.asarray(X)


def holey(rng, n=40, p=4):
    return rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.6)


def lazily(X, degree=2, **options):
    return fr.PolynomialFeatures(degree, lazy=True, **options).fit_transform(X)


def expected(X, degree=2, **options):
    return preprocessing.PolynomialFeatures(degree, **options).fit_transform(X)


@pytest.mark.kernels
@given(st.integers(1, 6), st.integers(0, 5), st.integers(0, 3), st.booleans(), st.booleans())
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array, sp.csc_matrix])
def test_values_powers_and_names_equal_scikit_learns(storage, p, most, span, distinct, bias):
    X = holey(np.random.default_rng(p), p=p)
    degree = max(0, min(most - span, p)), most
    options = {"interaction_only": distinct, "include_bias": bias or most == 0}
    ours = fr.PolynomialFeatures(degree, **options).fit(storage(X))
    theirs = preprocessing.PolynomialFeatures(degree, **options).fit(X)
    found, wanted = ours.transform(storage(X)), theirs.transform(X)
    assert type(found) is type(storage(X))
    assert_array_equal(dense(found), wanted)
    assert_array_equal(ours.powers_, theirs.powers_)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    assert ours.n_output_features_ == theirs.n_output_features_
    view = lazily(storage(X), degree, **options)
    assert_array_equal(np.asarray(view), wanted)
    assert_array_equal(view.columns(slice(None, None, 2)), wanted[:, ::2])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.filterwarnings("ignore")
def test_check_estimator(lazy):
    model = fr.PolynomialFeatures(lazy=lazy)
    results = estimator_checks.check_estimator(model, on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


@pytest.mark.parametrize(
    "check",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_dataframe_column_names_consistency",
        "check_set_output_transform_pandas",
    ],
)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_feature_names_and_output_containers(check):
    getattr(estimator_checks, check)("PolynomialFeatures", fr.PolynomialFeatures())


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, ">f8"])
def test_many_blocks_in_any_type_and_order(rng, dtype, order):
    X = np.asfortranarray(10 * rng.normal(size=(20_000, 4))).astype(dtype)
    found = fr.PolynomialFeatures(3, order=order).fit_transform(X)
    exact = expected(X.astype(float), 3)
    assert found.flags[order] and found.dtype == (dtype if dtype is np.float32 else np.float64)
    assert_array_equal(found, exact.astype(found.dtype))
    assert_array_equal(lazily(X, 3), exact)


def test_sparse_rows_may_be_unsorted_duplicated_or_empty():
    X = sp.csr_array(([1.0, 2, 3, 4, 5], [2, 0, 2, 1, 0], [0, 3, 3, 5]), (3, 3))
    unsorted = sp.csr_array(([1.0, 2, 3], [2, 0, 1], [0, 3]), (1, 3))
    for matrix in X, unsorted:
        before = matrix.indices.copy()
        assert_array_equal(
            dense(fr.PolynomialFeatures(3).fit_transform(matrix)), expected(dense(matrix), 3)
        )
        assert_array_equal(matrix.indices, before)


def test_many_sparse_blocks_and_more_than_2_to_the_32_columns(rng):
    X = sp.random_array((30_000, 100_000), density=5e-5, format="csr", rng=rng)
    found, wanted = fr.PolynomialFeatures().fit_transform(X), expected(X)
    assert found.shape == wanted.shape and found.shape[1] > 2**32
    for part in "data", "indices", "indptr":
        assert_array_equal(getattr(found, part), getattr(wanted, part))


@each()
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_every_estimator_takes_a_view(subject, storage, rng, small_blocks):
    X, y = subject.data(rng, p=3)
    view, matrix = lazily(storage(X)), storage(expected(X))
    model = subject().fit(view, y)
    subject.assert_same(model, subject().fit(matrix, y))
    assert_allclose(model.predict(view), model.predict(matrix), atol=1e-12)
    assert model.score(view, y) == pytest.approx(model.score(matrix, y))
    if hasattr(model, "partial_fit"):
        found, wanted = subject(), subject()
        for rows in slice(0, 1), slice(1, 290), slice(290, 300), slice(0, 0):
            subject.feed(found, view[rows], y[rows])
            subject.feed(wanted, matrix[rows], y[rows])
        subject.assert_same(found, wanted)


@each(lambda subject: subject.exact)
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_every_estimator_takes_a_wide_view(subject, storage, rng):
    X, y = subject.data(rng, n=60, p=8)
    found, wanted = (
        subject().fit(lazily(storage(X), 3), y),
        subject().fit(storage(expected(X, 3)), y),
    )
    subject.assert_same(found, wanted, 1e-6)


@each()
def test_every_estimator_takes_a_view_of_a_stream(subject, rng, small_blocks):
    X, y = subject.data(rng, p=3)

    def stream(X):
        return fr.chunks(lambda: zip(np.array_split(X, 4), np.array_split(y, 4), strict=True))

    pipeline = make_pipeline(fr.PolynomialFeatures(lazy=True), subject()).fit(stream(X))
    subject.assert_same(pipeline[-1], subject().fit(stream(expected(X))))
    assert_allclose(pipeline.predict(stream(X)), pipeline.predict(X))


def test_a_source_gives_a_source_with_its_y_and_names(rng):
    frame, y = pd.DataFrame(holey(rng, p=2), columns=["a", "b"]), rng.normal(size=40)
    for source in as_source(frame, y), fr.chunks(lambda: [(frame, y)]):
        view = fr.PolynomialFeatures().fit_transform(source)
        assert_array_equal(np.asarray(view), expected(frame))
        model = fr.LinearRegression().fit(view)
        assert list(model.feature_names_in_) == ["1", "a", "b", "a^2", "a b", "b^2"]
        assert_allclose(model.coef_, fr.LinearRegression().fit(expected(frame), y).coef_)
        assert model.coef_[0] == 0


def test_a_view_indexes_like_the_matrix(rng):
    X = holey(rng)
    view, matrix = pickle.loads(pickle.dumps(lazily(X))), expected(X)
    mask = X[:, 0] > 0
    keys = 3, -1, mask, [5, -2, 5], (2, 7), ([1, 2], [3, 4]), (mask, ...), (..., 1)
    for key in *keys, *np.s_[5:20, ::-3, 9:3], np.s_[:, 2:5], np.s_[[1, 2], 3:], np.s_[:, [1, 4]]:
        assert_array_equal(view[key], matrix[key])
    assert_array_equal(view[5:][[0, 3]], matrix[[5, 8]])
    assert_array_equal(list(view), matrix)
    assert (len(view), view.shape) == (40, matrix.shape)
    with pytest.raises(IndexError):
        view[[40]]


def test_views_pass_through_scikit_learns_tools(rng):
    X = rng.uniform(-1, 1, (200, 2))
    y = X[:, 0] ** 3 - X[:, 0] * X[:, 1] + 0.01 * rng.normal(size=200)
    pipeline = make_pipeline(fr.PolynomialFeatures(lazy=True), fr.Ridge(1e-3, standardize=True))
    search = GridSearchCV(pipeline, {"polynomialfeatures__degree": [1, 2, 3]}).fit(X, y)
    assert search.best_estimator_[0].degree == 3
    scores = [cross_val_score(fr.Ridge(), data, y) for data in (lazily(X), expected(X))]
    assert_allclose(*scores)
    assert type(train_test_split(lazily(X))[0]) is type(lazily(X))
    scale = preprocessing.StandardScaler().fit_transform
    assert_allclose(scale(lazily(X)), scale(expected(X)))
    frame = fr.PolynomialFeatures(lazy=True).set_output(transform="pandas").fit_transform(X)
    assert_array_equal(frame, expected(X))


def test_a_fit_on_a_memory_map_never_holds_the_expansion(rng, tmp_path):
    np.save(tmp_path / "X.npy", rng.uniform(-1, 1, (200_000, 6)))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    y, view = X[:, 0] * X[:, 1] * X[:, 2], lazily(X, 3)
    fr.LinearRegression().fit(view[:20_000], y[:20_000])
    tracemalloc.start()
    model = fr.LinearRegression(n_jobs=2).fit(view, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(view.shape) / 4
    assert_allclose(model.predict(view), y, atol=1e-12)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "NaN at row 30, column 2"), (-1e80, "degree 4 overflow.* row 30, column 2")],
)
def test_bad_values_are_named_by_their_place_in_x(rng, storage, lazy, value, message):
    X = holey(rng)
    features = fr.PolynomialFeatures(4, lazy=lazy).fit(X)
    X[30, 2] = value
    with pytest.raises(ValueError, match=message):
        fr.Ridge().fit(features.transform(storage(X)), np.ones(40))


def test_float32_overflows_at_its_own_limit():
    with pytest.raises(ValueError, match="degree 5 overflow"):
        fr.PolynomialFeatures(5).fit_transform(np.full((2, 1), 1e9, np.float32))


def test_what_is_too_large_is_refused_with_its_size():
    X = np.broadcast_to(0.5, (10**7, 100))
    with pytest.raises(MemoryError, match=r"176,851 columns.* 10,000,000 rows.* GiB.*lazy=True"):
        fr.PolynomialFeatures(3).fit_transform(X)
    with pytest.raises(MemoryError, match="176,851 columns"):
        np.asarray(lazily(X, 3))
    with pytest.raises(ValueError, match=r"96,560,646 columns\) is too large to solve"):
        lazily(X, 5)
    with pytest.raises(ValueError, match=r"9\.1e\+58 columns"):
        fr.PolynomialFeatures(100).fit(X)
    with pytest.raises(MemoryError, match="non-zeros"):
        fr.PolynomialFeatures(9).fit_transform(sp.csr_array(X[:10]))
    with pytest.raises(MemoryError, match="powers"):
        _ = fr.PolynomialFeatures(9).fit(X).powers_


@pytest.mark.parametrize("degree", [-1, 1.5, (3, 2), (1, 2, 3), "12", None, 0])
def test_a_bad_degree_is_refused_and_the_fit_kept(rng, degree):
    features = fr.PolynomialFeatures(include_bias=False).fit(holey(rng))
    with pytest.raises(ValueError, match="degree"):
        features.set_params(degree=degree).fit(holey(rng, p=2))
    assert features.transform(holey(rng)).shape == (40, 14)


@pytest.fixture
def shared_sums(monkeypatch, compiled):
    """Lets small fits share their sums, and lists whether each block did."""
    outcomes, original = [], PolynomialGram.shifted_gram

    def watched(self, block):
        outcomes.append((found := original(self, block)) is not None)
        return found

    monkeypatch.setattr(choose, "LEAST_POLYNOMIAL_ROWS", 0)
    monkeypatch.setattr(PolynomialGram, "shifted_gram", watched)
    return outcomes


def assert_moments_of(moments, columns, weight):
    columns = columns.astype(np.longdouble)
    centred = columns - weight @ (columns - columns[0]) / weight.sum() - columns[0]
    cross = (centred.T * weight @ centred).astype(float)
    norms = np.sqrt(cross.diagonal())
    assert (np.abs(moments.cross - cross) <= 3e-14 * np.outer(norms, norms)).all()
    assert_allclose(moments.mean, weight @ columns / weight.sum(), 1e-14, 1e-14 * norms.max())


@pytest.mark.kernels
@pytest.mark.parametrize(("p", "degree"), [(1, 12), (2, 7), (5, 3), (9, 2), (4, (2, 3))])
@pytest.mark.parametrize("bias", [False, True])
def test_shared_sums_give_the_moments_of_the_matrix(p, degree, bias, shared_sums, rng):
    X, y = holey(rng, 2500, p) * 10.0 ** rng.integers(-9, 9, p), rng.normal(1e9, 1, (2500, 2))
    weight = rng.integers(0, 4, 2500) / 3 if bias else np.ones(2500)
    view = lazily(X, degree, include_bias=bias)
    moments = fr.Moments.from_data(view, y, weight if bias else None)
    assert shared_sums and all(shared_sums)
    assert_moments_of(moments, np.hstack([expected(X, degree, include_bias=bias), y]), weight)


@pytest.mark.parametrize("column", ["shifted", "signs", "constant"])
def test_sums_are_not_shared_where_centring_would_cancel(column, shared_sums, rng):
    X, y = rng.normal(size=(2000, 3)), rng.normal(size=(2000, 1))
    X[:, 1] = {"shifted": X[:, 1] + 30, "signs": np.sign(X[:, 1]), "constant": 0.1}[column]
    moments = fr.Moments.from_data(view := lazily(X), y)
    assert shared_sums and not any(shared_sums)
    assert_moments_of(moments, np.hstack([view, y]), np.ones(2000))


@pytest.mark.parametrize("model", [fr.LinearRegression(), fr.RidgeCV(cv=3), fr.LassoCV(cv=3)])
def test_fits_from_shared_sums_equal_those_to_the_matrix(model, shared_sums, rng):
    X = rng.normal(size=(3000, 3))
    X[:, 2] = X[:, 2] > 0  # its powers are dependent
    y, rows = X[:, 0] * X[:, 1] ** 2 + rng.normal(size=3000), rng.permutation(3000)[:2000]
    wanted = model.fit(expected(X, 3)[rows], y[rows]).predict(expected(X, 3))
    source = fr.PolynomialFeatures(3).fit_transform(as_source(X[rows], y[rows]))
    for data in (lazily(X, 3)[rows], y[rows]), (source,):
        assert_allclose(model.fit(*data).predict(expected(X, 3)), wanted, atol=1e-7)
        assert shared_sums.pop() and model.solution_.n_passes >= 1
        shared_sums.clear()


@pytest.mark.parametrize(("value", "complaint"), [(np.nan, "NaN at"), (1e60, "overflow.* at")])
def test_shared_sums_name_a_bad_value(value, complaint, shared_sums, rng):
    X = rng.normal(size=(3000, 3))
    X[2001, 2] = value
    with pytest.raises(ValueError, match=f"{complaint} row 2001, column 2"):
        fr.Ridge().fit(lazily(X, 3)[1000:], np.arange(2000))
    assert False in shared_sums
