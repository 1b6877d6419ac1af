"""LassoCV and ElasticNetCV against scikit-learn, and against a search that refits every fold."""

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse as sp
from sklearn import linear_model as sk
from sklearn import model_selection as ms
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning

import fastreg as fr

TIGHT = {"tol": 1e-12, "max_iter": 10**6}
SHORT = {"alphas": 12, "eps": 0.02}
SHAPES = pytest.mark.parametrize("shape", [(120, 8), (40, 90)], ids=["tall", "wide"])


def problem(rng, n, p):
    X = (rng.normal(size=(n, p)) + 0.5) * (rng.random((n, p)) < 0.6)
    return X, X[:, :4] @ [2.0, -1.5, 1.0, 0.5] + rng.normal(size=n) + 3


def assert_like(found, expected, rtol=1e-6):
    np.testing.assert_allclose(found.alphas_, expected.alphas_, rtol=1e-10, strict=True)
    np.testing.assert_allclose(found.mse_path_, expected.mse_path_, rtol, strict=True)
    assert found.alpha_ == pytest.approx(expected.alpha_, rel=1e-10)
    assert getattr(found, "l1_ratio_", None) == getattr(expected, "l1_ratio_", None)
    for name in "coef_", "intercept_":
        ours, theirs = getattr(found, name), getattr(expected, name)
        np.testing.assert_allclose(ours, theirs, 0, rtol * np.abs(theirs).max(), strict=True)


@SHAPES
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("twist", ["plain", "weighted", "no_intercept", "positive"])
def test_lasso_cv_is_scikit_learns(shape, store, twist, rng, small_blocks):
    X, y = problem(rng, *shape)
    weight = rng.uniform(0.2, 3, len(y)) if twist == "weighted" else None
    params = SHORT | {"fit_intercept": twist != "no_intercept", "positive": twist == "positive"}
    expected = sk.LassoCV(**params, **TIGHT).fit(X, y, weight)
    assert_like(fr.LassoCV(**params).fit(store(X), y, weight), expected)


@SHAPES
@pytest.mark.parametrize(
    "params",
    [
        SHORT,
        SHORT | {"l1_ratio": [0.2, 0.7, 1]},
        {"l1_ratio": [0.3, 0.9], "alphas": [0.03, 1.0, 0.2]},
        {"l1_ratio": [0.3], "alphas": [0.1]},
    ],
    ids=str,
)
def test_elastic_net_cv_is_scikit_learns(shape, params, rng):
    X, y = problem(rng, *shape)
    expected = sk.ElasticNetCV(**params, **TIGHT).fit(X, y)
    assert_like(fr.ElasticNetCV(**params).fit(X, y), expected)


def bootstrap(n):
    draws = np.random.default_rng(1).integers(0, n, (3, n))
    return [(rows, np.setdiff1d(np.arange(n), rows)) for rows in draws]


@SHAPES
@pytest.mark.parametrize(
    "make_cv",
    [
        lambda n: ms.KFold(4, shuffle=True, random_state=0),
        lambda n: ms.RepeatedKFold(n_splits=4, n_repeats=5, random_state=0),
        lambda n: ms.TimeSeriesSplit(3, test_size=n // 8, gap=2),
        lambda n: ms.LeaveOneOut(),
        bootstrap,
    ],
    ids=["shuffled", "repeated", "time", "leave_one_out", "bootstrap"],
)
def test_any_splitter(shape, make_cv, rng):
    X, y = problem(rng, *shape)
    params = {"alphas": 5, "eps": 0.05, "cv": make_cv(len(y))}
    assert_like(fr.LassoCV(**params).fit(X, y), sk.LassoCV(**params, **TIGHT).fit(X, y))


@SHAPES
def test_folds_standardize_by_their_training_rows(shape, rng):
    X, y = problem(rng, *shape)
    X *= np.geomspace(0.01, 100, shape[1])
    groups, cv = np.arange(len(y)) % 7, ms.GroupKFold(3)
    params = {"standardize": True, "penalty_factor": np.arange(shape[1]) % 50 / 3}
    grid = {"alpha": [1.0, 0.2, 0.05], "l1_ratio": [0.0, 0.6]}
    search = ms.GridSearchCV(fr.ElasticNet(**params), grid, scoring="neg_mean_squared_error", cv=cv)
    search.fit(X, y, groups=groups)
    model = fr.ElasticNetCV(alphas=grid["alpha"], l1_ratio=grid["l1_ratio"], cv=cv, **params)
    model.fit(X, y, groups=groups)
    expected = -search.cv_results_["mean_test_score"].reshape(3, 2).T
    np.testing.assert_allclose(model.mse_path_.mean(axis=2), expected, rtol=1e-5)
    assert {"alpha": model.alpha_, "l1_ratio": model.l1_ratio_} == search.best_params_
    np.testing.assert_allclose(model.predict(X), search.predict(X), atol=1e-5)


@SHAPES
def test_whole_weights_give_the_grid_and_errors_of_repeated_rows(shape, rng):
    X, y = problem(rng, *shape)
    weight, fold = rng.integers(0, 4, len(y)), np.arange(len(y)) % 3
    repeated = fr.LassoCV(cv=ms.PredefinedSplit(fold.repeat(weight)), **SHORT)
    repeated.fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_like(fr.LassoCV(cv=ms.PredefinedSplit(fold), **SHORT).fit(X, y, weight), repeated)


def test_a_timestamp_costs_tall_data_no_digits(rng):
    X, y = problem(rng, 200, 8)
    X[:, 0] = np.round(4 * X[:, 0])
    expected = fr.LassoCV(**SHORT).fit(X, y).mse_path_
    X[:, 0] += 1e14
    np.testing.assert_allclose(fr.LassoCV(**SHORT).fit(X, y).mse_path_, expected, rtol=1e-6)


def diabetes(folder):
    return load_diabetes(return_X_y=True, scaled=False)


def tumours(folder):
    table = pd.read_csv(folder / "khan_srbct.csv").select_dtypes("float")
    return table.iloc[:, 1:], table.iloc[:, 0]


@pytest.mark.parametrize("load", [diabetes, reference.housing, reference.randhie, tumours])
@pytest.mark.parametrize(
    ("name", "params"), [("LassoCV", {}), ("ElasticNetCV", {"l1_ratio": [0.5, 0.9]})]
)
def test_real_data(reference_data, load, name, params):
    X, y = load(reference_data)
    params = params | (SHORT if load is tumours else {})
    expected = getattr(sk, name)(**params, **TIGHT).fit(X, y)
    assert_like(getattr(fr, name)(**params).fit(X, y), expected, rtol=1e-5)


def test_folds_that_stop_short_warn(rng):
    X, y = problem(rng, 40, 90)
    with pytest.warns(ConvergenceWarning) as caught:
        fr.LassoCV(alphas=[1e-3], max_iter=1).fit(X, y)
    assert any("of its 5 fits to the folds" in str(warning.message) for warning in caught)
    assert {warning.filename for warning in caught} == {__file__}


def test_one_target_only(rng):
    X, y = problem(rng, 30, 4)
    with pytest.raises(ValueError, match="each column of y"):
        fr.LassoCV().fit(X, np.column_stack([y, y]))
    with pytest.warns(DataConversionWarning):
        assert_like(fr.LassoCV().fit(X, y[:, None]), fr.LassoCV().fit(X, y))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"l1_ratio": [0.5, 0]}, "l1_ratio=0"),
        ({"l1_ratio": [0.5, 2]}, "`l1_ratio` of ElasticNetCV"),
        ({"alphas": 0}, "alphas"),
        ({"alphas": [1, -1]}, "alphas"),
        ({"eps": 0}, "eps"),
        ({"cv": 1}, "at least 2"),
        ({"cv": 31}, "31 folds"),
        ({"cv": "five"}, "cv must be"),
        ({"solver": "lars"}, "solver"),
        ({"penalty_factor": [1, 2]}, "penalty_factor"),
    ],
)
def test_bad_options_are_named_before_x_is_read(params, message):
    with pytest.raises(ValueError, match=message):
        fr.ElasticNetCV(**params).fit(np.full((30, 4), np.nan), np.ones(30))
