"""RidgeCV against refits without each row, and against scikit-learn."""

from unittest import mock

import numpy as np
import pytest
import reference
import scipy.sparse as sp
from sklearn import linear_model as sk
from sklearn import model_selection as ms
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import make_scorer, max_error

import fastreg as fr
from fastreg.solvers import choose
from fastreg.solvers.least_squares import bands, leave_one_out, tridiagonal

ALPHAS = np.array([10.0, 1e-3, 0.1, 1.0, 1e3])
SCORINGS = [None, "r2", "neg_root_mean_squared_error", "neg_mean_absolute_error"]


def problem(rng, n, p, targets=()):
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.6)
    return X, X @ rng.normal(size=(p, *targets)) + 2 * rng.normal(size=(n, *targets)) + 3


def stream(X, y, rows=17):
    return fr.chunks(lambda: ((X[i : i + rows], y[i : i + rows]) for i in range(0, len(y), rows)))


def refitted_errors(X, y, alphas, weight=None, **params):
    """Each row's weighted squared error under a Ridge that never saw it."""
    weight = np.ones(len(y)) if weight is None else weight
    out = np.empty((len(y), len(alphas)))
    for i, a in np.ndindex(out.shape):
        model = fr.Ridge(alphas[a], **params).fit(X, y, weight * (np.arange(len(y)) != i))
        out[i, a] = weight[i] * (y[i] - model.predict(X[i : i + 1])[0]) ** 2
    return out


def assert_like(found, expected, rtol=1e-8):
    for name in "alpha_", "best_score_", "coef_", "intercept_", "cv_results_":
        if hasattr(expected, name):
            ours, theirs = getattr(found, name), getattr(expected, name)
            assert np.shape(ours) == np.shape(theirs), name
            np.testing.assert_allclose(ours, theirs, rtol, rtol * np.abs(theirs).max(), name)


@pytest.mark.parametrize("shape", [(60, 5), (20, 80)])
@pytest.mark.parametrize("scoring", SCORINGS)
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("twist", ["plain", "weighted", "no_intercept", "per_target"])
def test_leave_one_out_is_scikit_learns(shape, scoring, targets, twist, rng):
    X, y = problem(rng, *shape, targets)
    weight = rng.uniform(0.2, 3, len(y)) if twist == "weighted" else None
    params = {"scoring": scoring, "fit_intercept": twist != "no_intercept"}
    params |= {"alpha_per_target": twist == "per_target" and targets == (3,)}
    expected = sk.RidgeCV(ALPHAS, store_cv_results=True, **params).fit(X, y, weight)
    for store in np.asarray, sp.csr_array:
        found = fr.RidgeCV(ALPHAS, store_cv_results=True, **params).fit(store(X), y, weight)
        assert_like(found, expected)


@pytest.fixture
def fused(monkeypatch):
    """Gives small fits the leave-one-out kernel, and checks that they call it."""
    kernel = mock.Mock(wraps=leave_one_out.residuals_and_leverages)
    monkeypatch.setattr(choose, "LEAST_FUSED_ROWS", 0)
    monkeypatch.setattr(leave_one_out, "residuals_and_leverages", kernel)
    yield
    assert kernel.called


@pytest.mark.kernels
@pytest.mark.parametrize(("p", "k", "n_alphas"), [(1, 1, 1), (7, 3, 5), (8, 1, 8), (41, 2, 27)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_kernel_gives_scikit_learns_errors(p, k, n_alphas, dtype, fused, rng):
    X, y = problem(rng, 2003, p, (k,))
    X, weight = (X + 1000).astype(dtype), rng.uniform(0.2, 3, len(y))
    params = {"alphas": np.geomspace(0.1, 1e4, n_alphas), "store_cv_results": True}
    expected = sk.RidgeCV(**params).fit(X.astype(float) - 1000, y, weight).cv_results_
    found = fr.RidgeCV(**params).fit(X, y, weight).cv_results_
    np.testing.assert_allclose(found.ravel(), expected.ravel(), 1e-8, 1e-10)


@pytest.mark.kernels
@pytest.mark.parametrize("twist", ["plain", "weighted", "no_intercept"])
def test_bands_give_scikit_learns_errors_for_many_targets(twist, rng, monkeypatch):
    monkeypatch.setattr(choose, "LEAST_BANDED_PRODUCTS", 0)
    monkeypatch.setattr(bands, "_BAND", 16)
    monkeypatch.setattr(bands, "_TARGETS", 32)
    monkeypatch.delattr(leave_one_out._Rotation, "apply")
    X, y = problem(rng, 150, 40, (70,))
    weight = rng.uniform(0.2, 3, 150) if twist == "weighted" else None
    params = {"alphas": np.geomspace(1e-2, 1e4, 30), "fit_intercept": twist != "no_intercept"}
    params |= {"alpha_per_target": True, "store_cv_results": True}
    expected = sk.RidgeCV(**params).fit(X, y, weight)
    assert_like(fr.RidgeCV(**params).fit(X, y, weight), expected, rtol=1e-11)


@pytest.mark.kernels
@pytest.mark.parametrize("n_alphas", [1, 4, 25])
def test_bands_keep_their_digits_at_scales_beyond_float32(n_alphas, rng):
    gains = 1 / (np.geomspace(1e6, 1, 250)[:, None] + np.geomspace(1, 1e5, n_alphas))
    coordinates = rng.normal(size=(13, 250)) * 10.0 ** rng.integers(-60, 60, (13, 1))
    slopes = rng.normal(size=(250, 251)) * 10.0 ** rng.integers(-60, 60, 251)
    coordinates[0] = slopes[:, 0] = 0.0
    found = np.hstack([*bands.Bands(gains, slopes).residuals(coordinates, np.zeros((13, 251)))])
    expected = -np.einsum("id,dt,da->ita", coordinates, slopes, gains)
    size = np.abs(coordinates) * gains.max(axis=1) @ np.abs(slopes)
    assert (np.abs(found - expected) <= 1e-13 * size[..., None]).all()


def test_bands_cope_with_constant_columns_alone(rng, monkeypatch):
    monkeypatch.setattr(choose, "LEAST_BANDED_PRODUCTS", 0)
    y = rng.normal(size=(50, 70))
    model = fr.RidgeCV([1.0], store_cv_results=True).fit(np.ones((50, 2)), y)
    np.testing.assert_allclose(model.cv_results_[..., 0], ((y - y.mean(axis=0)) * 50 / 49) ** 2)


def test_the_kernel_copes_with_constant_columns_alone(fused, rng):
    y = rng.normal(size=50)
    model = fr.RidgeCV([1.0], store_cv_results=True).fit(np.ones((50, 2)), y)
    np.testing.assert_allclose(model.cv_results_[:, 0], ((y - y.mean()) * 50 / 49) ** 2)


def dependent(X):
    X[:, 1] = X[:, 0] + 2


def mixed_units(X):
    X *= 10.0 ** np.linspace(-6, 9, X.shape[1])


def rare_columns(X):
    X[:, :3] = 1e4 * np.eye(len(X), 3)


def powers(X):
    X[:] = np.vander(np.linspace(1, 9, len(X)), X.shape[1])


def empty_row_and_column(X):
    X[3] = X[:, 2] = 0


@pytest.mark.parametrize(
    "spoil", [dependent, mixed_units, rare_columns, powers, empty_row_and_column]
)
@pytest.mark.parametrize("shape", [(30, 8), (12, 10), (9, 11)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_leave_one_out_equals_refitting_on_hard_data(spoil, shape, fit_intercept, rng):
    X, y = problem(rng, *shape)
    spoil(X)
    weight, alphas = rng.uniform(0.5, 2, len(y)) * (np.arange(len(y)) != 5), [1e-7, 1e-2, 1e3]
    expected = refitted_errors(X, y, alphas, weight, fit_intercept=fit_intercept)
    model = fr.RidgeCV(alphas, fit_intercept=fit_intercept, store_cv_results=True)
    # The Gram matrix of the rows mixes powers that differ by ten orders of magnitude.
    rtol = 1e-3 if spoil is powers and shape[0] < shape[1] else 1e-5
    for store in np.asarray, sp.csr_array:
        found = model.fit(store(X), y, weight).cv_results_
        np.testing.assert_allclose(np.sqrt(found), np.sqrt(expected), rtol, atol=1e-6)
        assert model.best_score_ == pytest.approx(-found.mean(axis=0).min())


@pytest.mark.parametrize("spoil", [dependent, mixed_units, rare_columns, powers])
def test_the_kernel_equals_refitting_on_hard_data(spoil, fused, rng):
    test_leave_one_out_equals_refitting_on_hard_data(spoil, (40, 8), True, rng)


@pytest.fixture
def reduced(monkeypatch):
    """Gives a few wide rows the tridiagonal form, and checks that they take it."""
    method = tridiagonal.Tridiagonal.inverse_diagonals
    monkeypatch.setattr(choose, "LEAST_TRIDIAGONAL", 2)
    with mock.patch.object(tridiagonal.Tridiagonal, method.__name__, autospec=True) as spy:
        spy.side_effect = method
        yield
    assert spy.called


@pytest.mark.parametrize("shape", [(20, 80), (20, 20), (20, 19)])
@pytest.mark.parametrize("twist", ["plain", "weighted", "no_intercept", "per_target"])
def test_the_tridiagonal_form_gives_scikit_learns_errors(shape, twist, reduced, rng):
    X, y = problem(rng, *shape, (3,))
    y[:, 0] = rng.normal(size=len(y))  # which wants another alpha
    weight = rng.uniform(0.2, 3, len(y)) if twist == "weighted" else None
    params = {"fit_intercept": twist != "no_intercept", "alpha_per_target": twist == "per_target"}
    expected = sk.RidgeCV(ALPHAS, store_cv_results=True, **params).fit(X, y, weight)
    for store in np.asarray, sp.csr_array:
        found = fr.RidgeCV(ALPHAS, store_cv_results=True, **params).fit(store(X), y, weight)
        assert_like(found, expected)


@pytest.mark.parametrize(
    "spoil", [dependent, mixed_units, rare_columns, powers, empty_row_and_column]
)
@pytest.mark.parametrize("least", [1e-7, 1e-2])
def test_the_tridiagonal_form_equals_refitting_or_gives_way(spoil, least, reduced, rng):
    X, y = problem(rng, 12, 30)
    weight, alphas = rng.uniform(0.5, 2, 12) * (np.arange(12) != 5), [least, 1.0, 1e3]
    spoil(spoilt := X[:, :8].copy())
    for rows in X / 100, np.hstack([spoilt, X[:, 8:] * spoilt.any(axis=1)[:, None]]):
        expected = refitted_errors(rows, y, alphas, weight)
        for store in np.asarray, sp.csr_array:
            found = fr.RidgeCV(alphas, store_cv_results=True).fit(store(rows), y, weight)
            np.testing.assert_allclose(np.sqrt(found.cv_results_), np.sqrt(expected), 1e-5, 1e-6)


@pytest.mark.parametrize("spoil", [dependent, mixed_units, rare_columns, powers])
def test_bands_equal_refitting_on_hard_data(spoil, rng, monkeypatch):
    monkeypatch.setattr(choose, "LEAST_BANDED_PRODUCTS", 0)
    monkeypatch.setattr(choose, "FREE_EXACT_SUMS", 0)
    (X, y), alphas = problem(rng, 40, 8, (70,)), [1e-7, 1e-2, 1e3]
    spoil(X)
    found = fr.RidgeCV(alphas, store_cv_results=True).fit(X, y).cv_results_[:, 69]
    expected = refitted_errors(X, y[:, 69], alphas)
    np.testing.assert_allclose(np.sqrt(found), np.sqrt(expected), 1e-5, atol=1e-6)


@pytest.mark.parametrize("shape", [(30, 6), (12, 20)])
def test_leave_one_out_honours_penalty_factors_and_standardize(shape, rng):
    X, y = problem(rng, *shape)
    X[:, 0] = rng.normal(size=len(y))
    factors = np.linspace(0, 3, shape[1])
    model = fr.RidgeCV(ALPHAS, standardize=True, penalty_factor=factors, store_cv_results=True)
    expected = refitted_errors(X, y, ALPHAS, penalty_factor=factors * X.var(axis=0))
    np.testing.assert_allclose(model.fit(X, y).cv_results_, expected, rtol=1e-7)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_a_timestamp_costs_no_digits(store, rng):
    X, y = problem(rng, 200, 3)
    X[:, 0] = np.arange(200)
    for cv in None, 5:
        expected = fr.RidgeCV(ALPHAS, cv=cv).fit(X, y).best_score_
        found = fr.RidgeCV(ALPHAS, cv=cv).fit(store(X + np.array([1e14, 0, 0])), y).best_score_
        assert found == pytest.approx(expected, rel=1e-10)


def test_leave_one_out_among_empty_columns_is_scikit_learns(rng):
    X, y = sp.random_array((30, 5000), density=1e-3, rng=rng, format="csr"), rng.normal(size=30)
    params = {"alphas": ALPHAS, "store_cv_results": True}
    assert_like(fr.RidgeCV(**params).fit(X, y), sk.RidgeCV(**params).fit(X.toarray(), y))


@pytest.mark.parametrize("shape", [(300, 5), (20, 40)])
def test_leave_one_out_on_a_stream(shape, rng, small_blocks):
    X, y = problem(rng, *shape)
    X[:, 0] = 1e3 * (np.arange(len(y)) == 18)
    model = fr.RidgeCV(ALPHAS, store_cv_results=True)
    assert_like(model.fit(stream(X, y)), fr.RidgeCV(**model.get_params()).fit(X, y))


@pytest.mark.parametrize("shape", [(90, 5), (30, 80)])
@pytest.mark.parametrize("scoring", [*SCORINGS, "neg_mean_squared_error"])
@pytest.mark.parametrize("targets", [(), (2,)])
@pytest.mark.parametrize("cv", [3, ms.ShuffleSplit(3, test_size=0.3, random_state=0)], ids=str)
def test_folds_are_scikit_learns(shape, scoring, targets, cv, rng, small_blocks):
    X, y = problem(rng, *shape, targets)
    given = X, y, rng.uniform(0.2, 3, len(y))
    expected = sk.RidgeCV(ALPHAS, cv=cv, scoring=scoring).fit(*given)
    assert_like(fr.RidgeCV(ALPHAS, cv=cv, scoring=scoring).fit(*given), expected)


@pytest.mark.parametrize("shape", [(90, 5), (30, 80)])
@pytest.mark.parametrize("scoring", SCORINGS)
def test_folds_choose_for_each_target_as_for_that_target_alone(shape, scoring, rng):
    X, y = problem(rng, *shape, (3,))
    y[:, 1], weight = rng.normal(size=len(y)), rng.uniform(0.2, 3, len(y))
    found = fr.RidgeCV(ALPHAS, cv=3, scoring=scoring, alpha_per_target=True).fit(X, y, weight)
    alone = [sk.RidgeCV(ALPHAS, cv=3, scoring=scoring).fit(X, own, weight) for own in y.T]
    assert len({*found.alpha_}) > 1
    for name in "alpha_", "best_score_", "coef_", "intercept_":
        np.testing.assert_allclose(getattr(found, name), [getattr(m, name) for m in alone], 1e-7)


@pytest.mark.parametrize("cv", [None, 4])
def test_a_scorer_of_ones_own(cv, rng):
    X, y = problem(rng, 80, 4)
    params = {"cv": cv, "scoring": make_scorer(max_error, greater_is_better=False)}
    assert_like(fr.RidgeCV(ALPHAS, **params).fit(X, y), sk.RidgeCV(ALPHAS, **params).fit(X, y))


def test_folds_standardize_by_their_training_rows_and_allow_an_alpha_of_zero(rng):
    X, y = problem(rng, 90, 12)
    X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    groups, cv = np.arange(90) % 7, ms.GroupKFold(3)
    for alphas in [0.0], [0.0, *ALPHAS]:
        search = ms.GridSearchCV(fr.Ridge(standardize=True), {"alpha": alphas}, cv=cv)
        found = fr.RidgeCV(alphas, cv=cv, standardize=True).fit(X, y, groups=groups)
        assert found.best_score_ == pytest.approx(search.fit(X, y, groups=groups).best_score_, 1e-7)


def test_a_stream_is_counted_and_then_folded_in_one_pass(rng, small_blocks):
    X, y = problem(rng, 300, 5)
    found = fr.RidgeCV(ALPHAS, cv=4).fit(stream(X, y))
    assert_like(found, sk.RidgeCV(ALPHAS, cv=4).fit(X, y))
    assert found.solution_.n_passes == 2


@pytest.mark.parametrize("load", [reference.housing, reference.randhie])
@pytest.mark.parametrize("cv", [None, 5])
def test_real_data(reference_data, load, cv):
    X, y = load(reference_data)
    alphas = np.geomspace(1e-2, 1e5, 15)
    assert_like(fr.RidgeCV(alphas, cv=cv).fit(X, y), sk.RidgeCV(alphas, cv=cv).fit(X, y))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"alphas": [0.0, 1.0]}, "above 0"),
        ({"alphas": [-1.0], "cv": 3}, "alphas"),
        ({"alphas": []}, "alphas"),
        ({"scoring": "best"}, "scoring"),
        ({"scoring": ["r2"]}, "scoring"),
        ({"gcv_mode": "qr"}, "gcv_mode"),
        ({"cv": 3, "store_cv_results": True}, "store_cv_results"),
        ({"cv": 3, "alpha_per_target": "yes"}, "alpha_per_target"),
    ],
)
def test_bad_options_are_named(params, message, rng):
    with pytest.raises(ValueError, match=message):
        fr.RidgeCV(**params).fit(*problem(rng, 30, 3))


@pytest.mark.parametrize("p", [3, 80])
def test_a_fold_without_weight_is_an_error(p, rng):
    with pytest.raises(ValueError, match="Lower `cv`"):
        fr.RidgeCV(cv=3).fit(*problem(rng, 30, p), sample_weight=np.arange(30) >= 10)


def test_leave_one_out_that_cannot_fit_is_refused():
    X = sp.eye_array(400_000, format="csr")
    with pytest.raises(MemoryError, match="cv=5"):
        fr.RidgeCV().fit(X, np.ones(400_000))


def test_folds_too_small_for_r_squared_warn_and_give_the_first_alpha(rng):
    X, y = problem(rng, 6, 3)
    with pytest.warns(UndefinedMetricWarning), pytest.warns(UserWarning, match="takes the first"):
        model = fr.RidgeCV([3.0, 0.1], cv=5).fit(X, y)
    assert model.alpha_ == 3 and np.isnan(model.best_score_)
    np.testing.assert_allclose(model.coef_, sk.Ridge(3.0).fit(X, y).coef_)
